"""`train`, `evaluate` and `ablate`."""

from pathlib import Path
from typing import Any

import click

from r3dg.cli import options
from r3dg.models.config import PRESETS, ModelConfig, TrainConfig

training = options.together(
    click.argument("datasets", nargs=-1, required=True, type=options.PATH),
    click.option("--task", type=click.Choice(["auto", "sentiment", "emotion", "humour"]), help="auto: by the labels."),
    click.option("--preset", type=click.Choice(list(PRESETS)), help="The paper's settings for a corpus."),
    click.option("--init", metavar="MODEL", help="Start from this checkpoint, or from a bundled one."),
    options.relabel,
    options.compute,
    options.settings_options(TrainConfig),
    options.settings_options(ModelConfig),
)


@click.command()
@click.option("-o", "--output", type=options.PATH, required=True, help="The checkpoint to write.")
@click.option("--folds", type=int, help="Train one model for each of this many folds of speakers.")
@training
def train(datasets: tuple[Path, ...], output: Path, **settings: Any) -> None:
    """Train R3DG on datasets, MMSA pickles or tables of text.

    The epoch with the lowest validation loss is kept. The same command resumes an interrupted run.

    \b
      r3dg-pipeline train my-dataset -o model.safetensors
      r3dg-pipeline train my-dataset --init sentiment --freeze text -o model.safetensors
      r3dg-pipeline train aligned_50.pkl --preset mosi-aligned -o mosi.safetensors
    """
    from r3dg.pipeline import learning

    learning.train(datasets, output, **options.given(settings))
