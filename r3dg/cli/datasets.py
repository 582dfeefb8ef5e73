"""The commands that make and use datasets: `extract`, `labels` and `export`."""

from pathlib import Path
from typing import Any

import click

from r3dg.cli import options, printing
from r3dg.pipeline.recipe import Recipe
from r3dg.runtime import progress

dataset_argument = click.argument("dataset", type=options.PATH)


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

    result = build.extract(inputs, output, **options.given(settings))
    tally = printing.Tally()
    for recording in result.recordings:
        tally.add(recording)
    progress.log.info("%s holds %s.", output, progress.counted(result.utterances, "utterance"))
    tally.close()


@click.group()
def labels() -> None:
    """Add labels to a dataset, in a browser or a spreadsheet.

    \b
      r3dg-pipeline labels page my-dataset -o page.html
      r3dg-pipeline labels sheet my-dataset -o labels.csv
      r3dg-pipeline labels read my-dataset ana.csv ben.csv
    """


@labels.command()
@dataset_argument
@click.option("-o", "--output", type=options.PATH, required=True, help="The HTML file to write.")
@click.option(
    "--labels", "choices", type=options.Several(click.STRING), help="[default: the dataset's classes, or -3 to 3]"
)
def page(dataset: Path, output: Path, choices: tuple[str, ...] | None) -> None:
    """Write a page that plays each utterance, takes its label from one key, and saves a sheet."""
    from r3dg.datasets.labelling import write_page

    count = write_page(dataset, output, labels=choices or ())
    progress.log.info("Wrote %s to %s. Open it in a browser.", progress.counted(count, "utterance"), output)


@labels.command()
@dataset_argument
@click.option("-o", "--output", type=options.PATH, required=True, help="The CSV file to write.")
@click.option("--blank", is_flag=True, help="Hide the labels so far, for another annotator.")
@click.option("--annotator", metavar="NAME", default="", help="Who is to fill it in.  [default: the file's name]")
def sheet(dataset: Path, output: Path, blank: bool, annotator: str) -> None:
    """Write a sheet with a row for each utterance."""
    from r3dg.datasets.sheets import write_sheet

    count = write_sheet(dataset, output, blank=blank, annotator=annotator)
    progress.log.info("Wrote %s to %s. Fill in label, and speaker if you can.", progress.counted(count, "row"), output)


@labels.command()
@dataset_argument
@click.argument("sheets", nargs=-1, required=True, type=options.PATH)
@click.option("--replace", is_flag=True, help="Let a sheet correct labels that the dataset has, or remove them.")
@click.option("--with-table", is_flag=True, help="Count the labels that came with the dataset as one more annotator's.")
@click.option("--label-range", type=options.Several(click.FLOAT), metavar="LOW,HIGH", help="Refuse other numbers.")
@options.as_json
def read(dataset: Path, sheets: tuple[Path, ...], as_json: bool, **settings: Any) -> None:
    """Read filled sheets back, and show how far their annotators agree."""
    from r3dg.datasets.agreement import agreement
    from r3dg.datasets.sheets import read_sheet

    count = read_sheet(dataset, sheets, **settings)
    progress.log.info("Read %s into %s.", progress.counted(count, "label"), dataset)
    result = agreement(dataset)
    if as_json:
        printing.as_json(vars(result))
    elif len(result.annotators) > 1:
        alpha = None if result.alpha is None else f"{result.alpha:.3f} (Krippendorff's)"
        printing.outline(vars(result) | {"alpha": alpha})


@click.command()
@dataset_argument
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
