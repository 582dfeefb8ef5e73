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
@click.option("-o", "--output", type=click.Path(readable=False), help="Write here instead of to standard output.")
@click.option("--format", type=click.Choice(FORMATS), help="[default: by the output's suffix, else table]")
@click.option("--model", default="sentiment", show_default=True, help="sentiment, emotion or a checkpoint's path.")
@click.option("--transcript", type=options.PATH, help="Your text (.txt), or your text and cuts (.srt, .vtt, .csv).")
@options.processing
@options.settings_options(Recipe, shown=("whisper", "aligner"))
def run(
    inputs: tuple[Path, ...],
    output: str | None,
    format: str | None,
    transcript: Path | None,
    segment: Any,
    **settings: Any,
) -> None:
    """Score every utterance of files, folders or a table of recordings; - is standard input.

    \b
      r3dg-pipeline run clip.mp4
      r3dg-pipeline run interview.mp4 --model emotion -o report.html
      r3dg-pipeline run interview.mp4 --transcript corrected.srt
      r3dg-pipeline run recordings/ -o scores.csv
    """
    from r3dg.pipeline.pipeline import Pipeline

    details = (format or Path(output or "").suffix.lower()[1:]) == "html"
    tally = Tally()
    with (
        Pipeline(details=details, **options.given(settings)) as pipeline,
        pipeline.plan(inputs, segment=segment, transcript=transcript) as (jobs, _),
    ):
        read = [*inputs, pipeline.checkpoint.path, *filter(None, [transcript, settings["face_detector"]])]
        target = Output.choose(output, format, [job.video for job in jobs], read)

        def events() -> Iterator[Utterance | Recording]:
            for event in pipeline.events(jobs):
                if isinstance(event, Recording):
                    tally.add(event)
                yield event

        target.write(events())
    tally.close()
