"""The command `run`, which scores recordings."""

from collections.abc import Iterable, Iterator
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

Event = Utterance | Recording  # a run yields a file's utterances, and then its recording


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

    format_name = format or Path(output or "").suffix.lower().removeprefix(".")
    details = format_name == "html"  # only the report shows them
    tally = Tally()
    with (
        Pipeline(model or models_that_made(inputs), details=details, **options.given(settings)) as pipeline,
        pipeline.plan(inputs, segment=segment, transcript=transcript) as (jobs, _),
    ):
        # The output must not overwrite any file that this run reads.
        files_read = list(inputs)
        files_read += [checkpoint.path for checkpoint in pipeline.checkpoints.values()]
        files_read += [settings[name] for name in ("face_detector", "voice_model", "vocabulary") if settings[name]]
        for job in jobs:
            files_read.append(job.path)
            if job.transcript:
                files_read.append(job.transcript)
        target = Output.choose(output, format, [job.video for job in jobs], files_read, plain=plain)
        layout = Layout.of(pipeline.provenance, (job.added_columns for job in jobs))

        events = _tallied(pipeline.events(jobs), tally)
        if settings["only"] and target.exists:
            events = _held_until_first_row(events, tally)
        target.write(events, layout)
    tally.close()


def _tallied(events: Iterable[Event], tally: Tally) -> Iterator[Event]:
    """Passes the events on, and adds each recording to the tally."""
    for event in events:
        if isinstance(event, Recording):
            tally.add(event)
        yield event


def _held_until_first_row(events: Iterator[Event], tally: Tally) -> Iterator[Event]:
    """Passes nothing on before the first utterance, so that a mistyped `--only` cannot empty earlier results."""
    held = []
    for event in events:
        held.append(event)
        if isinstance(event, Utterance):
            yield from held
            yield from events
            return
    tally.close()
    raise DataError("--only leaves no row, so the output stays as it was. Check the name.")
