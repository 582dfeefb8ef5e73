"""`train`: from labelled data and options to checkpoints."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from r3dg import __version__
from r3dg.api.inputs import Inputs, as_paths
from r3dg.errors import UsageError
from r3dg.models.checkpoint import WEIGHTS_DIR, Checkpoint
from r3dg.pipeline.recipe import MODEL_FIELDS, Recipe
from r3dg.runtime import hub, progress
from r3dg.runtime.compute import Compute, Precision
from r3dg.runtime.outputs import check_outputs, fitted_name
from r3dg.training.plan import Plan
from r3dg.training.seen import record_seen

LEAST_GAIN = 0.95  # of a constant's loss; the best of several epochs gains a little by chance


def train(
    datasets: Inputs,
    output: str | Path,
    *,
    folds: int | None = None,
    device: str = "auto",
    precision: Precision = "auto",
    **options: Any,
) -> list[Path]:
    """Trains R3DG, and returns the checkpoint's path, or with `folds` one path for each fold.

    `options` are `task`, `preset`, `init`, `text_from`, `relabel`, `label_range`, `words`, `voices`, `faces`,
    `weights` and the fields of `ModelConfig` and `TrainConfig`.
    The same call resumes an interrupted run.
    """
    compute, output = Compute.choose(device, precision), Path(output)
    if output.is_dir():
        raise UsageError(f"{output} is a folder. Name a file, such as {output / 'model.safetensors'}.")
    if output.exists() and output.suffix != ".safetensors":
        raise UsageError(f"{output} exists and is no checkpoint. Name a .safetensors file.")
    paths = (
        [output] if folds is None else [output.with_stem(f"{output.stem}.fold{i + 1}") for i in range(max(folds, 1))]
    )
    start = [Checkpoint.open(options[name]).path for name in ("init", "text_from") if options.get(name)]
    check_outputs(paths, [*as_paths(datasets), *start, *WEIGHTS_DIR.iterdir()])
    whole = Plan.make(as_paths(datasets), **options)
    check_outputs(paths, _model_files(whole))
    if folds is not None:
        whole = whole.with_text_states(compute)
    plans = {path: whole if folds is None else whole.fold(index, folds) for index, path in enumerate(paths)}
    states = {
        path: path.with_name(fitted_name(f".{path.name}", f".{plan.key()}.resume")) for path, plan in plans.items()
    }
    for index, (path, plan) in enumerate(plans.items()):
        trained = plan.fit(compute, states[path])
        record = plan.settings.to_dict() | {"epoch": trained.epoch, "validation_losses": trained.losses}
        record["relabel"] = dict(options.get("relabel") or {})
        record["seen"] = record_seen(plan.data.examples, [one.training for one in plan.start if one])
        if not plan.config.classes:
            labels = options.get("label_range") or _learned_scores(plan)
            record["label_range"] = min(labels), max(labels)
        record["data"] = [vars(source) for source in plan.data.sources]
        for name, origin in plan.start._asdict().items():
            record[name] = origin and {"digest": origin.digest, "bundled": origin.bundled and origin.path.stem}
        record |= {"version": __version__, "constant_loss": trained.constant_loss}
        if folds:
            record["fold"] = index + 1, folds
        Checkpoint(path, trained.model.config, _recipe(plan), record).write(trained.model.weights())
        progress.log.info("Wrote %s, from epoch %d.", path, trained.epoch)
        if (loss := trained.losses[trained.epoch - 1]) >= LEAST_GAIN * trained.constant_loss:
            progress.log.warning(
                "This model is no better than always giving the %s: its validation loss is %.3f, against %.3f. "
                "Add data, check the labels, or start from --init.",
                *("classes' shares" if plan.config.classes else "mean", loss, trained.constant_loss),
            )
    for state in states.values():
        state.unlink()
    return paths


def _learned_scores(plan: Plan) -> list[float]:
    if plan.start.init and {"streams", "head"} <= set(plan.settings.freeze):  # so its scale cannot have changed
        return plan.start.init.training["label_range"]
    return [float(sample.label or 0) for sample in plan.data.split("train")]


def _model_files(plan: Plan) -> list[Path]:
    """The local weights that the new checkpoint will need."""
    references = [plan.config.text_model, *(getattr(plan.data.recipe, name, "") for name in MODEL_FIELDS)]
    local = [Path(reference) for reference in references if hub.is_local(reference)]
    return [file for path in local for file in (path.iterdir() if path.is_dir() else [path])]


def _recipe(plan: Plan) -> dict[str, Any] | None:
    """A model of words alone can score any recording; one of other tools' features cannot."""
    if not plan.data.recipe and plan.start.init and "streams" in plan.settings.freeze:
        return plan.start.init.recipe
    reads_only_words = plan.config.reads_words and not plan.config.streams
    recipe = plan.data.recipe or (Recipe() if reads_only_words else None)
    if recipe and recipe.whisper == "none":  # its voices and faces were taken without words, but scoring needs them
        recipe = replace(recipe, whisper=Recipe.whisper, other_whisper=Recipe.other_whisper, aligner=Recipe.aligner)
    return recipe.pinned().stored() if recipe else None
