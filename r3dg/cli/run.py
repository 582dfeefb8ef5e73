"""`run`."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import click

from r3dg.cli import options
from r3dg.cli.printing import Tally
from r3dg.errors import DataError
from r3dg.formats.layout import Layout
from r3dg.formats.output import FORMATS, Output
from r3dg.pipeline.recipe import Recipe
from r3dg.records import Recording, Utterance


@click.command()
@options.inputs
@click.option("-o", "--output", type=click.Path(readable=False), help="Write here instead of to standard output.")
@click.option("--format", type=click.Choice(FORMATS), help="[default: by the output's suffix, else table]")
@click.option(
    "--model",
    multiple=True,
    help="sentiment, emotion, arousal or a checkpoint; or several, with commas.  "
    "[default: sentiment, or those that scored a table of results]",
)
@click.option("--plain", is_flag=True, help="Leave the columns of JSON, such as words, out of CSV and XLSX.")
@click.option(
    "--transcript",
    type=options.PATH,
    help="Your words (.txt, .vtt, .srt, .csv and more), or a folder with those of each recording.",
)
@options.processing
@options.settings_options(Recipe, shown=("whisper", "other_whisper", "aligner"))
def run(
    inputs: tuple[Path, ...],
    output: str | None,
    format: str | None,
    transcript: Path | None,
    segment: Any,
    model: tuple[str, ...],
    plain: bool,
    **settings: Any,
) -> None:
    """Score every utterance of files, folders or a table of recordings; - is standard input.

    \b
      r3dg-pipeline run clip.mp4
      r3dg-pipeline run interview.mp4 --model sentiment,emotion -o report.html
      r3dg-pipeline run interview.mp4 --transcript corrected.srt
      r3dg-pipeline run recordings/ -o scores.csv
      r3dg-pipeline run scores.csv -o corrected.csv
    """
    from r3dg.api.model_choice import models_that_made
    from r3dg.api.pipeline import Pipeline

    details = (format or Path(output or "").suffix.lower()[1:]) == "html"
    tally = Tally()
    with (
        Pipeline(model or models_that_made(inputs), details=details, **options.given(settings)) as pipeline,
        pipeline.plan(inputs, segment=segment, transcript=transcript) as (jobs, _),
    ):
        read = [*inputs, *(checkpoint.path for checkpoint in pipeline.checkpoints.values())]
        read += filter(None, [settings["face_detector"], settings["voice_model"], settings["vocabulary"]])
        read += filter(None, (path for job in jobs for path in (job.path, job.transcript)))
        target = Output.choose(output, format, [job.video for job in jobs], read, plain=plain)
        layout = Layout.of(pipeline.provenance, (job.added_columns for job in jobs))

        def events() -> Iterator[Utterance | Recording]:
            for event in pipeline.events(jobs):
                if isinstance(event, Recording):
                    tally.add(event)
                yield event

        is_guarded = settings["only"] and target.exists
        target.write(_if_any_row(events(), tally) if is_guarded else events(), layout)
    tally.close()


def _if_any_row(events: Iterator[Utterance | Recording], tally: Tally) -> Iterator[Utterance | Recording]:
    """A mistyped `--only` must not empty earlier results, so nothing is passed on before the first row."""
    held = []
    for event in events:
        held.append(event)
        if isinstance(event, Utterance):
            yield from chain(held, events)
            return
    tally.close()
    raise DataError("--only leaves no row, so the output stays as it was. Check the name.")
