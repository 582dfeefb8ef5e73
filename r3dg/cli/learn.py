"""`train`, `evaluate` and `ablate`."""

from pathlib import Path
from typing import Any

import click

from r3dg.cli import options, printing
from r3dg.models.config import PRESETS, ModelConfig, TrainConfig

training = options.together(
    click.argument("datasets", nargs=-1, type=options.PATH),
    *(
        click.option(f"--{name}", multiple=True, type=options.PATH, help=f"Composed utterances take {name} from it.")
        for name in ("words", "voices", "faces")
    ),
    click.option(
        "--weight",
        "weights",
        multiple=True,
        metavar="SOURCE=N",
        callback=options.weights,
        help="Its rows count N times.",
    ),
    click.option("--task", type=click.Choice(["auto", "sentiment", "emotion", "humour"]), help="auto: by the labels."),
    click.option("--preset", type=click.Choice(list(PRESETS)), help="The paper's settings for a corpus."),
    click.option("--init", metavar="MODEL", help="Start from this checkpoint, or from a bundled one."),
    options.labels,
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
    from r3dg.training.train import train as fit

    fit(datasets, output, **options.given(settings))


@click.command()
@click.argument("datasets", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--model",
    "models",
    multiple=True,
    default=["sentiment"],
    help="A model; repeat it for folds.  [default: sentiment]",
)
@click.option("--split", type=click.Choice(["train", "valid", "test", "all"]), help="[default: test]")
@click.option("--control", type=click.Choice(["text-only", "shuffled"]), help="Remove or shuffle audio and face.")
@click.option("--scale", type=click.Choice(["mosi", "sims"]), help="Labels in -3..3, or in -1..1.  [default: mosi]")
@click.option("--plot", type=options.PATH, help="Draw a confusion matrix or a scatter plot to this file.")
@options.labels
@options.compute
@options.as_json
def evaluate(
    datasets: tuple[Path, ...], models: tuple[str, ...], plot: Path | None, as_json: bool, **settings: Any
) -> None:
    """Measure a model on datasets, MMSA pickles or tables of text, with 95% intervals.

    \b
      r3dg-pipeline evaluate my-dataset --model model.safetensors
      r3dg-pipeline evaluate my-dataset --model emotion --plot confusion.png
    """
    from r3dg.training import evaluation

    if plot:
        from r3dg.formats import plots

        plots.check_target(plot, [*datasets, *map(Path, models)])
    result = evaluation.evaluate(datasets, models, **options.given(settings))
    if as_json:
        printing.as_json(
            {"utterances": len(result.true), "metrics": {k: v._asdict() for k, v in result.metrics.items()}}
        )
    else:
        rows = [
            (name, f"{value:.4f}", f"{low:.4f} to {high:.4f}") for name, (value, low, high) in result.metrics.items()
        ]
        printing.columns([(f"{len(result.true)} utterances", "value", "95% interval"), *rows])
    if plot:
        plots.save(result.plot(), plot)


@click.command()
@click.option("--seeds", type=int, help="Trainings of each variant.  [default: 3]")
@click.option("--only", type=options.Several(click.STRING), help="These variants, such as full,random.")
@click.option("--plot", type=options.PATH, help="Draw how often the first variant selects each window.")
@options.as_json
@training
def ablate(datasets: tuple[Path, ...], plot: Path | None, as_json: bool, **settings: Any) -> None:
    """Train and test the paper's ablations. Other options describe the full model, as for `train`.

    \b
      r3dg-pipeline ablate my-dataset --tuning frozen --plot selections.png
    """
    from r3dg.formats.plots import check_target, save
    from r3dg.training import ablation, plots

    if plot:
        check_target(plot, datasets)
    table = ablation.ablate(datasets, **options.given(settings))
    if as_json:
        printing.as_json([vars(row) for row in table])
    else:
        names = [name for name in ("mae", "corr", "non0_acc2", "accuracy", "weighted_f1") if name in table[0].metrics]
        rows = [
            (
                *(row.name, f"{row.parameters:,}", f"{row.seconds:.1f}", f"{row.validation_loss:.3f}"),
                *("{:.3f} ± {:.3f}".format(*row.metrics[name]) if name in row.metrics else "-" for name in names),
            )
            for row in table
        ]
        printing.columns([("variant", "parameters", "seconds", "validation loss", *names), *rows])
    if plot and table[0].selections:
        save(plots.selections(table[0].selections, table[0].granularities), plot)
