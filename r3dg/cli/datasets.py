"""`extract`, `summary`, `labels` and `export`."""

from pathlib import Path
from typing import Any

import click

from r3dg.cli import options, printing
from r3dg.pipeline.recipe import Recipe
from r3dg.runtime import progress

dataset = click.argument("dataset", type=options.PATH)


@click.command()
@options.inputs
@click.option("-o", "--output", type=options.PATH, required=True, help="The dataset folder to write.")
@click.option("--transcribe", is_flag=True, help="Use Whisper's words even where a table gives text.")
@click.option("--overwrite", is_flag=True, help="Replace a dataset that has another recipe or other rows.")
@options.processing
@options.settings_options(Recipe)
def extract(inputs: tuple[Path, ...], output: Path, **settings: Any) -> None:
    """Turn files, folders or a table of recordings into a dataset.

    Tables may be your own, an MMSA label.csv, MELD's or MUStARD's. The same command resumes an interrupted run.

    \b
      r3dg-pipeline extract recordings/ -o my-dataset
      r3dg-pipeline extract MOSI/label.csv --align word -o mosi-aligned
    """
    from r3dg.datasets import build

    result, tally = build.extract(inputs, output, **options.given(settings)), printing.Tally()
    for recording in result.recordings:
        tally.add(recording)
    progress.log.info("%s holds %d utterances.", output, result.utterances)
    tally.close()


@click.command()
@dataset
@options.as_json
def summary(dataset: Path, as_json: bool) -> None:
    """Show a dataset's size, quality, label balance and suspect rows."""
    from r3dg.datasets.store import Dataset

    (printing.as_json if as_json else printing.outline)(Dataset(dataset).summary())


@click.group()
def labels() -> None:
    """Add labels to a dataset, through a spreadsheet.

    \b
      r3dg-pipeline labels sheet my-dataset -o labels.csv
      r3dg-pipeline labels read my-dataset labels.csv
    """


@labels.command()
@dataset
@click.option("-o", "--output", type=options.PATH, required=True, help="The CSV file to write.")
def sheet(dataset: Path, output: Path) -> None:
    """Write a sheet with a row for each utterance."""
    from r3dg.datasets.labels import write_sheet

    progress.log.info(
        "Wrote %d rows to %s. Fill in label, and speaker if you can.", write_sheet(dataset, output), output
    )


@labels.command()
@dataset
@click.argument("sheet", type=options.PATH)
@click.option("--replace", is_flag=True, help="Let the sheet's labels replace different ones in the dataset.")
def read(dataset: Path, sheet: Path, replace: bool) -> None:
    """Read a filled sheet back. Empty cells change nothing."""
    from r3dg.datasets.labels import read_sheet

    progress.log.info("Read %d labels into %s.", read_sheet(dataset, sheet, replace=replace), dataset)


@click.command()
@dataset
@click.option("-o", "--output", type=options.PATH, required=True, help="The file to write.")
@click.option("--format", type=click.Choice(["mmsa"]), default="mmsa", expose_value=False, show_default=True)
@click.option("--text-model", help="Encoder of `text` and `text_bert`.  [default: google-bert/bert-base-uncased]")
@click.option("--text-length", type=int, help="Tokens of each utterance.  [default: 50]")
@click.option("--max-steps", type=int, help="Longer unaligned sequences are averaged to this.  [default: 100]")
@options.compute
def export(dataset: Path, output: Path, **settings: Any) -> None:
    """Write a dataset as an MMSA pickle, aligned if the dataset is.

    \b
      r3dg-pipeline export my-dataset --format mmsa -o features.pkl
    """
    from r3dg.datasets.export import export as write_pickle

    write_pickle(dataset, output, **options.given(settings))
