"""`train`, `evaluate`, `compare`, `ablate` and `info`."""

import textwrap
from pathlib import Path
from typing import Any

import click

from r3dg.cli import options, printing
from r3dg.models.config import PRESETS, ModelConfig, TrainConfig
from r3dg.runtime.progress import printable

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
    click.option("--text-from", metavar="MODEL", help="Take the text encoder from this checkpoint instead."),
    options.labels,
    options.compute,
    options.settings_options(TrainConfig),
    options.settings_options(ModelConfig),
)
scale = click.option("--scale", type=click.Choice(["mosi", "sims"]), help="Labels in -3..3 or -1..1.  [default: mosi]")
MAIN_METRICS = ("mae", "corr", "non0_acc2", "acc2", "accuracy", "weighted_f1")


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
@scale
@click.option("-o", "--output", type=options.PATH, help="Write each utterance's prediction to this CSV file.")
@click.option("--plot", type=options.PATH, help="Draw a confusion matrix or a scatter plot to this file.")
@options.labels
@options.compute
@options.as_json
def evaluate(
    datasets: tuple[Path, ...],
    models: tuple[str, ...],
    output: Path | None,
    plot: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Measure a model on datasets, MMSA pickles or tables of text, with 95% intervals.

    \b
      r3dg-pipeline evaluate my-dataset --model model.safetensors -o predictions.csv
      r3dg-pipeline evaluate my-dataset --model emotion --plot confusion.png
    """
    from r3dg.training import evaluation

    if plot:
        from r3dg.formats import plots

        plots.check_target(plot, [*datasets, *map(Path, models)])
    if output:
        evaluation.check_predictions_file(output, datasets)
    result = evaluation.evaluate(datasets, models, **options.given(settings))
    if output:
        result.save(output)
    if as_json:
        printing.as_json({"utterances": len(result.true), "metrics": _plain(result.metrics)})
    else:
        rows = [
            (name, f"{value:.4f}", f"{low:.4f} to {high:.4f}") for name, (value, low, high) in result.metrics.items()
        ]
        printing.columns([(f"{len(result.true)} utterances", "value", "95% interval"), *rows])
    if plot:
        plots.save(result.plot(), plot)


def _plain(estimates: dict[str, Any]) -> dict[str, dict[str, float]]:
    return {name: estimate._asdict() for name, estimate in estimates.items()}


@click.command()
@click.argument("datasets", nargs=-1, required=True, type=options.PATH)
@click.option("--model", "models", multiple=True, required=True, help="Repeat it. Differences are from the first.")
@click.option("--baselines", is_flag=True, help="Add the mean or majority, each modality alone and late fusion.")
@click.option("--split", type=click.Choice(["valid", "test"]), help="[default: test]")
@scale
@options.labels
@options.compute
@options.as_json
def compare(datasets: tuple[Path, ...], models: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Measure several models on the same utterances, with paired 95% intervals of their differences.

    \b
      r3dg-pipeline compare my-dataset --model a.safetensors --model b.safetensors
      r3dg-pipeline compare my-dataset --model model.safetensors --baselines
    """
    from r3dg.training import comparison

    result = comparison.compare(datasets, models, **options.given(settings))
    first = next(iter(result.evaluations.values()))
    if as_json:
        by_model = {
            name: {"metrics": _plain(one.metrics), "difference": _plain(result.differences.get(name, {}))}
            for name, one in result.evaluations.items()
        }
        printing.as_json({"utterances": len(first.true), "models": by_model})
        return
    rows = [(f"{len(first.true)} utterances", "metric", "value (95% interval)", "less the first (paired)")]
    for metric in (name for name in MAIN_METRICS if name in first.metrics):
        for name, one in result.evaluations.items():
            value, difference = one.metrics.get(metric), result.differences.get(name, {}).get(metric)
            rows.append(
                (
                    *(name, metric, "{:.3f} ({:.3f} to {:.3f})".format(*value) if value else "-"),
                    "{:+.3f} ({:+.3f} to {:+.3f})".format(*difference) if difference else "",
                )
            )
    printing.columns(rows)


@click.command()
@click.argument("source")
@options.as_json
def info(source: str, as_json: bool) -> None:
    """Show what a checkpoint or dataset is, with a paragraph for a paper's methods.

    \b
      r3dg-pipeline info sentiment
      r3dg-pipeline info my-dataset
    """
    from r3dg.training.info import info as describe

    facts = describe(source)
    if as_json:
        printing.as_json(facts)
        return
    paragraphs = [facts.pop("methods"), *facts.pop("references")]
    printing.outline(facts, most_items=None)
    click.echo("\n" + "\n\n".join(textwrap.fill(printable(paragraph), 110) for paragraph in paragraphs))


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
        names = [name for name in MAIN_METRICS if name in table[0].metrics]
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
