"""`run`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from r3dg.cli import options
from r3dg.cli.printing import Tally
from r3dg.formats.output import FORMATS, Output
from r3dg.pipeline.recipe import Recipe
from r3dg.records import Recording, Utterance


@click.command()
@options.inputs
@click.option("-o", "--output", type=options.PATH, help="Write here instead of to standard output.")
@click.option("--format", type=click.Choice(FORMATS), help="[default: by the output's suffix, else table]")
@click.option("--model", default="sentiment", show_default=True, help="sentiment, emotion or a checkpoint's path.")
@click.option("--transcript", type=options.PATH, help="Your text (.txt), or your text and cuts (.srt, .vtt, .csv).")
@options.processing
@options.settings_options(Recipe, shown=("whisper", "aligner"))
def run(
    inputs: tuple[Path, ...],
    output: Path | None,
    format: str | None,
    transcript: Path | None,
    segment: Any,
    **settings: Any,
) -> None:
    """Score every utterance of files, folders or a table of recordings.

    \b
      r3dg-pipeline run clip.mp4
      r3dg-pipeline run interview.mp4 --model emotion -o report.html
      r3dg-pipeline run interview.mp4 --transcript corrected.srt
      r3dg-pipeline run recordings/ -o scores.csv
    """
    from r3dg.pipeline.pipeline import Pipeline

    details = Output.format_of(output, format) == "html"
    tally = Tally()
    with Pipeline(details=details, **options.given(settings)) as pipeline:
        jobs = pipeline.plan(inputs, segment=segment, transcript=transcript)
        target = Output.choose(output, format, [job.path for job in jobs], [*inputs, *filter(None, [transcript])])

        def events() -> Iterator[Utterance | Recording]:
            for event in pipeline.events(jobs):
                if isinstance(event, Recording):
                    tally.add(event)
                yield event

        target.write(events())
    tally.close()
