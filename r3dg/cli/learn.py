"""The commands that make and measure models: `train`, `evaluate`, `compare`, `ablate` and `info`."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from r3dg.cli import options, printing
from r3dg.models.config import PRESETS, ModelConfig, TrainConfig
from r3dg.runtime import progress
from r3dg.runtime.progress import printable

if TYPE_CHECKING:
    from r3dg.models.metrics import Estimate
    from r3dg.training.ablation import Ablation
    from r3dg.training.comparison import Comparison

training_options = options.together(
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
scale_option = click.option(
    "--scale", type=click.Choice(["mosi", "sims"]), help="Labels in -3..3 or -1..1.  [default: mosi]"
)
MAIN_METRICS = ("mae", "corr", "non0_acc2", "acc2", "accuracy", "weighted_f1")  # those that tables show
PARAGRAPH_WIDTH = 110


@click.command()
@click.option("-o", "--output", type=options.PATH, required=True, help="The checkpoint to write.")
@click.option("--folds", type=int, help="Train one model for each of this many folds of speakers.")
@training_options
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
@scale_option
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
        printing.as_json({"utterances": len(result.true), "metrics": _as_dicts(result.metrics)})
    else:
        rows = [(progress.counted(len(result.true), "utterance"), "value", "95% interval")]
        for metric, estimate in result.metrics.items():
            rows.append((metric, f"{estimate.value:.4f}", f"{estimate.low:.4f} to {estimate.high:.4f}"))
        printing.columns(rows)
    if plot:
        plots.save(result.plot(), plot)


def _as_dicts(estimates: dict[str, "Estimate"]) -> dict[str, dict[str, float]]:
    return {name: estimate._asdict() for name, estimate in estimates.items()}


@click.command()
@click.argument("datasets", nargs=-1, required=True, type=options.PATH)
@click.option("--model", "models", multiple=True, required=True, help="Repeat it. Differences are from the first.")
@click.option("--baselines", is_flag=True, help="Add the mean or majority, each modality alone and late fusion.")
@click.option("--split", type=click.Choice(["valid", "test"]), help="[default: test]")
@scale_option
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
    if as_json:
        printing.as_json(_comparison_as_dict(result))
    else:
        printing.columns(_comparison_table(result))


def _comparison_as_dict(result: "Comparison") -> dict[str, Any]:
    first = next(iter(result.evaluations.values()))
    models = {
        name: {"metrics": _as_dicts(evaluation.metrics), "difference": _as_dicts(result.differences.get(name, {}))}
        for name, evaluation in result.evaluations.items()
    }
    return {"utterances": len(first.true), "models": models}


def _comparison_table(result: "Comparison") -> list[tuple[str, ...]]:
    first = next(iter(result.evaluations.values()))
    metrics = [metric for metric in MAIN_METRICS if metric in first.metrics]
    rows: list[tuple[str, ...]] = [
        (progress.counted(len(first.true), "utterance"), "metric", "value (95% interval)", "less the first (paired)")
    ]
    for metric in metrics:
        for name, evaluation in result.evaluations.items():
            value = evaluation.metrics.get(metric)
            difference = result.differences.get(name, {}).get(metric)
            value_cell = _with_interval(value, ".3f") if value else "-"
            difference_cell = _with_interval(difference, "+.3f") if difference else ""
            rows.append((name, metric, value_cell, difference_cell))
    return rows


def _with_interval(estimate: "Estimate", number_format: str) -> str:
    return f"{estimate.value:{number_format}} ({estimate.low:{number_format}} to {estimate.high:{number_format}})"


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
    for paragraph in paragraphs:
        click.echo("\n" + textwrap.fill(printable(paragraph), PARAGRAPH_WIDTH))


@click.command()
@click.option("--seeds", type=int, help="Trainings of each variant.  [default: 3]")
@click.option("--only", type=options.Several(click.STRING), help="These variants, such as full,random.")
@click.option("--plot", type=options.PATH, help="Draw how often the first variant selects each span.")
@options.as_json
@training_options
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
        printing.columns(_ablation_table(table))
    if plot and table[0].selections:
        save(plots.selections(table[0].selections, table[0].granularities), plot)


def _ablation_table(variants: list["Ablation"]) -> list[list[str]]:
    metrics = [metric for metric in MAIN_METRICS if metric in variants[0].metrics]
    rows = [["variant", "parameters", "seconds", "validation loss", *metrics]]
    for variant in variants:
        row = [variant.name, f"{variant.parameters:,}", f"{variant.seconds:.1f}", f"{variant.validation_loss:.3f}"]
        for metric in metrics:
            if metric in variant.metrics:
                mean, deviation = variant.metrics[metric]
                row.append(f"{mean:.3f} ± {deviation:.3f}")
            else:
                row.append("-")
        rows.append(row)
    return rows
