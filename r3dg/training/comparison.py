"""`compare`: several models on the same utterances, each with its paired difference from the first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from r3dg.api.inputs import Inputs, as_paths
from r3dg.errors import DataError, UsageError
from r3dg.models.checkpoint import Checkpoint
from r3dg.models.metrics import Estimate, with_intervals
from r3dg.runtime import progress
from r3dg.runtime.compute import Compute, Precision
from r3dg.runtime.settings import check_choice
from r3dg.training.evaluation import Evaluation, Scale, load_for, predict
from r3dg.training.seen import choose
from r3dg.training.sources import Example
from r3dg.training.targets import class_name

HeldOut = Literal["valid", "test"]


@dataclass(frozen=True, eq=False)
class Comparison:
    evaluations: dict[str, Evaluation]  # by name

    @cached_property
    def differences(self) -> dict[str, dict[str, Estimate]]:
        """Each other model's metrics less the first one's. Both are measured on the same resampled speakers."""
        (_, first), *others = self.evaluations.items()

        def difference(own: np.ndarray, reference: np.ndarray, true: np.ndarray) -> dict[str, float]:
            base = first.measure(reference, true)
            return {name: value - base[name] for name, value in first.measure(own, true).items()}

        return {
            name: with_intervals(difference, other.predicted, first.predicted, first.true, groups=first.groups)
            for name, other in others
        }


def compare(
    datasets: Inputs,
    models: Inputs,
    *,
    baselines: bool = False,
    split: HeldOut = "test",
    scale: Scale = "mosi",
    relabel: Mapping[str, str] | None = None,
    label_range: Sequence[float] | None = None,
    device: str = "auto",
    precision: Precision = "auto",
) -> Comparison:
    """Only utterances that are in the split for every model count. `baselines` learn from the first model's splits."""
    check_choice("split", split, HeldOut)
    check_choice("scale", scale, Scale)
    compute, checkpoints = (
        Compute.choose(device, precision),
        {str(path): Checkpoint.open(str(path)) for path in as_paths(models)},
    )
    if not checkpoints or len(checkpoints) + baselines < 2:
        raise UsageError("There is nothing to compare. Name two models, or one and --baselines.")
    first = next(iter(checkpoints.values()))
    for name, checkpoint in checkpoints.items():
        if checkpoint.config.classes != first.config.classes:
            raise UsageError(f"{name} predicts other labels than {first.path.stem}, so they cannot be compared.")
    data = {name: load_for(model, datasets, relabel, label_range).examples for name, model in checkpoints.items()}
    held_out = {name: _by_origin(name, data[name], model, split) for name, model in checkpoints.items()}
    examples = [
        e for origin, e in next(iter(held_out.values())).items() if all(origin in own for own in held_out.values())
    ]
    if not examples:
        raise DataError(f"No labelled row is in the split {split!r} for all these models. Give the data a mode column.")
    if left_out := max(map(len, held_out.values())) - len(examples):
        progress.log.warning("%d row(s) are left out, since they are not in this split for every model.", left_out)

    logits = {
        name: predict(model, [held_out[name][example.origin].sample for example in examples], compute)
        for name, model in checkpoints.items()
    }
    if baselines:
        logits |= _baselines(next(iter(data.values())), examples, first, compute)
    return Comparison(
        {name: replace(Evaluation.of(own, examples, first.config.classes), scale=scale) for name, own in logits.items()}
    )


def _by_origin(name: str, examples: Sequence[Example], checkpoint: Checkpoint, split: str) -> dict[str, Example]:
    chosen, trained_on = choose(examples, checkpoint.training, split)
    if trained_on:
        progress.log.warning("%s trained on the speakers or recordings of %d of its rows.", name, trained_on)
    return {example.origin: example for example in chosen}


def _baselines(
    examples: Sequence[Example], tested: Sequence[Example], checkpoint: Checkpoint, compute: Compute
) -> dict[str, np.ndarray]:
    from r3dg.training.baselines import baselines

    train, valid = ([e.sample for e in choose(examples, checkpoint.training, mode)[0]] for mode in ("train", "valid"))
    if not (train and valid):
        raise DataError(f"Baselines need training and validation rows, and the data has {len(train)} and {len(valid)}.")
    if checkpoint.config.classes:
        train, valid = ([replace(s, label=class_name(s.label)) for s in part] for part in (train, valid))
    return baselines(train, valid, [example.sample for example in tested], checkpoint.config, compute)
