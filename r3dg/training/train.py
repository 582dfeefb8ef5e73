"""`train`: from labelled data and options to checkpoints."""

from pathlib import Path
from typing import Any

from r3dg.errors import UsageError
from r3dg.models.checkpoint import Checkpoint
from r3dg.pipeline.inputs import Inputs, as_paths
from r3dg.pipeline.recipe import Recipe
from r3dg.runtime import progress
from r3dg.runtime.compute import Compute, Precision
from r3dg.training.plan import Plan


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

    `options` are `task`, `preset`, `init`, `relabel` and the fields of `ModelConfig` and `TrainConfig`.
    The same call resumes an interrupted run.
    """
    compute, output = Compute.choose(device, precision), Path(output)
    if output.is_dir():
        raise UsageError(f"{output} is a folder. Name a file, such as {output / 'model.safetensors'}.")
    if output.exists() and output.suffix != ".safetensors":
        raise UsageError(f"{output} exists and is no checkpoint. Name a .safetensors file.")
    whole = Plan.make(as_paths(datasets), **options)
    plans = {output: whole}
    if folds is not None:
        whole = whole.with_text_states(compute)
        plans = {output.with_stem(f"{output.stem}.fold{i + 1}"): whole.fold(i, folds) for i in range(max(folds, 1))}
    states = {path: path.with_name(f".{path.name}.{plan.key()}.resume") for path, plan in plans.items()}
    for path, plan in plans.items():
        trained = plan.fit(compute, states[path])
        record = plan.settings.to_dict() | {"epoch": trained.epoch, "validation_losses": trained.losses}
        record["relabel"] = dict(options.get("relabel") or {})
        if not plan.config.classes:
            labels = [float(sample.label or 0) for sample in plan.data.split("train")]
            record["label_range"] = min(labels), max(labels)
        if folds:
            record["held_out"] = sorted({example.group for example in plan.data.examples if example.mode == "test"})
        # A model of words alone can score any recording; one of other tools' features cannot.
        reads_only_words = plan.config.reads_words and not plan.config.streams
        recipe = plan.data.recipe or (Recipe().pinned() if reads_only_words else None)
        Checkpoint(path, trained.model.config, recipe.stored() if recipe else None, record).write(
            trained.model.weights()
        )
        progress.log.info("Wrote %s, from epoch %d.", path, trained.epoch)
    for state in states.values():
        state.unlink()
    return list(plans)
