"""`train`: from labelled data and options to checkpoints."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from r3dg.api.inputs import Inputs, as_paths
from r3dg.errors import UsageError
from r3dg.models.checkpoint import WEIGHTS_DIR, Checkpoint
from r3dg.models.history import Parent, TrainingHistory
from r3dg.pipeline.recipe import MODEL_FIELDS, Recipe
from r3dg.runtime import hub, progress
from r3dg.runtime.compute import Compute, Precision
from r3dg.runtime.outputs import check_outputs, fitted_name
from r3dg.training.plan import Plan
from r3dg.training.seen import record_seen

if TYPE_CHECKING:
    from r3dg.training.loop import Trained

# A model has learned something only if its loss is below this share of a constant prediction's loss.
# It is less than 1 because the best of several epochs gains a little by chance.
USEFUL_LOSS_SHARE = 0.95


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
    compute = Compute.choose(device, precision)
    paths = _checkpoint_paths(Path(output), folds)
    start_files = [Checkpoint.open(options[name]).path for name in ("init", "text_from") if options.get(name)]
    check_outputs(paths, [*as_paths(datasets), *start_files, *WEIGHTS_DIR.iterdir()])
    whole_plan = Plan.make(as_paths(datasets), **options)
    check_outputs(paths, _local_model_files(whole_plan))
    if folds is None:
        plans = [whole_plan]
    else:
        whole_plan = whole_plan.with_text_states(compute)
        plans = [whole_plan.fold(index, folds) for index in range(len(paths))]

    state_files = [_state_file(path, plan) for path, plan in zip(paths, plans, strict=True)]
    for number, (path, plan, state_file) in enumerate(zip(paths, plans, state_files, strict=True), 1):
        trained = plan.fit(compute, state_file)
        history = _history(plan, trained, options, fold=(number, folds) if folds else None)
        Checkpoint(path, trained.model.config, _stored_recipe(plan), history).write(trained.model.weights())
        progress.log.info("Wrote %s, from epoch %d.", path, trained.epoch)
        if history.validation_loss >= USEFUL_LOSS_SHARE * trained.constant_loss:
            advice = "Add data, or check the labels."
            if not plan.start.init:
                advice = "Add data, check the labels, or start from --init."
            progress.log.warning(
                "This model is no better than always giving the %s: its validation loss is %.3f, against %.3f. %s",
                "classes' shares" if plan.config.classes else "mean",
                history.validation_loss,
                trained.constant_loss,
                advice,
            )
    # They are removed only now, so that a run that is interrupted in a later fold need not repeat the earlier ones.
    for state_file in state_files:
        state_file.unlink()
    return paths


def _checkpoint_paths(output: Path, folds: int | None) -> list[Path]:
    if output.is_dir():
        raise UsageError(f"{output} is a folder. Name a file, such as {output / 'model.safetensors'}.")
    if output.exists() and output.suffix != ".safetensors":
        raise UsageError(f"{output} exists and is no checkpoint. Name a .safetensors file.")
    if folds is None:
        return [output]
    count = max(folds, 1)  # too few folds are refused by `Plan.fold`, which must be reached
    return [output.with_stem(f"{output.stem}.fold{number}") for number in range(1, count + 1)]


def _state_file(checkpoint_path: Path, plan: Plan) -> Path:
    """Returns the hidden file from which an interrupted training of this plan resumes."""
    return checkpoint_path.with_name(fitted_name(f".{checkpoint_path.name}", f".{plan.key()}.resume"))


def _history(plan: Plan, trained: "Trained", options: dict[str, Any], fold: tuple[int, int] | None) -> TrainingHistory:
    parent_histories = [checkpoint.history for checkpoint in plan.start if checkpoint]
    return TrainingHistory(
        settings=plan.settings.to_dict(),
        epoch=trained.epoch,
        validation_losses=tuple(trained.losses),
        relabel=dict(options.get("relabel") or {}),
        seen=record_seen(plan.data.examples, parent_histories),
        label_range=_label_range(plan, options.get("label_range")),
        data=tuple(plan.data.sources),
        init=_as_parent(plan.start.init),
        text_from=_as_parent(plan.start.text_from),
        constant_loss=trained.constant_loss,
        fold=fold,
    )


def _as_parent(checkpoint: Checkpoint | None) -> Parent | None:
    if checkpoint is None:
        return None
    return Parent(checkpoint.digest, checkpoint.path.stem if checkpoint.bundled else None)


def _label_range(plan: Plan, given: Sequence[float] | None) -> tuple[float, float] | None:
    """Returns the lowest and highest score that the model has learned, or None for a classifier."""
    if plan.config.classes:
        return None
    if given:
        return min(given), max(given)
    inherited = plan.start.init.history.label_range if plan.start.init else None
    if inherited and {"streams", "head"} <= set(plan.settings.freeze):  # so its scale cannot have changed
        return inherited
    scores = [float(sample.label or 0) for sample in plan.data.split("train")]
    return min(scores), max(scores)


def _local_model_files(plan: Plan) -> list[Path]:
    """Returns the files of the local models that the new checkpoint will need, and so must not overwrite."""
    references = [plan.config.text_model]
    if plan.data.recipe:
        references += [getattr(plan.data.recipe, name) for name in MODEL_FIELDS]
    files: list[Path] = []
    for reference in references:
        if hub.is_local(reference):
            path = Path(reference)
            files += path.iterdir() if path.is_dir() else [path]
    return files


def _stored_recipe(plan: Plan) -> dict[str, Any] | None:
    """Returns the recipe with which the model will score recordings, or None if it cannot score any."""
    recipe = plan.data.recipe
    if recipe is None:
        if plan.start.init and "streams" in plan.settings.freeze:
            return plan.start.init.recipe
        if plan.config.streams or not plan.config.reads_words:
            return None  # it learned from another tool's features
        recipe = Recipe()  # a model of words alone can score any recording
    if recipe.whisper == "none":  # its audio and faces were extracted without words, but scoring needs them
        recipe = replace(recipe, whisper=Recipe.whisper, other_whisper=Recipe.other_whisper, aligner=Recipe.aligner)
    return recipe.pinned().stored()
