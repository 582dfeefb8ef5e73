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
from r3dg.models.samples import Sample
from r3dg.runtime import progress
from r3dg.runtime.compute import Compute, Precision
from r3dg.runtime.settings import check_choice
from r3dg.training.evaluation import Evaluation, Scale, load_for, predict
from r3dg.training.seen import select_split
from r3dg.training.sources import Example
from r3dg.training.targets import class_name

HeldOut = Literal["valid", "test"]


@dataclass(frozen=True, eq=False)
class Comparison:
    """Several models' evaluations on the same utterances."""

    evaluations: dict[str, Evaluation]  # by the model's name

    @cached_property
    def differences(self) -> dict[str, dict[str, Estimate]]:
        """Each later model's metrics minus the first one's. Both are measured on the same resampled speakers."""
        first_name, *other_names = self.evaluations
        first = self.evaluations[first_name]

        def difference(predicted: np.ndarray, first_predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
            reference = first.measure(first_predicted, true)
            return {metric: value - reference[metric] for metric, value in first.measure(predicted, true).items()}

        differences = {}
        for name in other_names:
            predicted = self.evaluations[name].predicted
            differences[name] = with_intervals(difference, predicted, first.predicted, first.true, groups=first.groups)
        return differences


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
    """Scores the utterances that are in the split for every one of the models.

    `baselines` adds simple models, which learn from the first model's training and validation splits.
    """
    check_choice("split", split, HeldOut)
    check_choice("scale", scale, Scale)
    compute = Compute.choose(device, precision)
    checkpoints = {str(path): Checkpoint.open(str(path)) for path in as_paths(models)}
    if not checkpoints or (len(checkpoints) == 1 and not baselines):
        raise UsageError("There is nothing to compare. Name two models, or one and --baselines.")
    first_name, first = next(iter(checkpoints.items()))
    for name, checkpoint in checkpoints.items():
        if checkpoint.config.classes != first.config.classes:
            raise UsageError(f"{name} predicts other labels than {first.path.stem}, so they cannot be compared.")

    # Each model reads the data in its own way, so a row's location is what matches it between them.
    data = {name: load_for(model, datasets, relabel, label_range).examples for name, model in checkpoints.items()}
    held_out = {name: _held_out_by_location(name, data[name], model, split) for name, model in checkpoints.items()}
    locations = [location for location in held_out[first_name] if all(location in rows for rows in held_out.values())]
    if not locations:
        raise DataError(f"No labelled row is in the split {split!r} for all these models. Give the data a mode column.")
    if left_out := max(len(rows) for rows in held_out.values()) - len(locations):
        progress.log.warning(
            "Leaving out %s that not every model has in this split.", progress.counted(left_out, "row")
        )

    examples = [held_out[first_name][location] for location in locations]
    logits = {}
    for name, checkpoint in checkpoints.items():
        logits[name] = predict(checkpoint, [held_out[name][location].sample for location in locations], compute)
    if baselines:
        logits |= _baseline_logits(data[first_name], examples, first, compute)
    evaluations = {name: Evaluation.of(outputs, examples, first.config.classes) for name, outputs in logits.items()}
    return Comparison({name: replace(evaluation, scale=scale) for name, evaluation in evaluations.items()})


def _held_out_by_location(
    name: str, examples: Sequence[Example], checkpoint: Checkpoint, split: str
) -> dict[str, Example]:
    selection = select_split(examples, checkpoint.history, split)
    if selection.trained_on:
        progress.log.warning("%s trained on the speakers or recordings of %d of its rows.", name, selection.trained_on)
    return {example.location: example for example in selection.examples}


def _baseline_logits(
    examples: Sequence[Example], tested: Sequence[Example], checkpoint: Checkpoint, compute: Compute
) -> dict[str, np.ndarray]:
    """Returns each baseline's outputs for `tested`, after fitting it to the checkpoint's splits of `examples`."""
    from r3dg.training.baselines import baselines

    def samples_of(split: str) -> list[Sample]:
        samples = [example.sample for example in select_split(examples, checkpoint.history, split).examples]
        if checkpoint.config.classes:
            return [replace(sample, label=class_name(sample.label)) for sample in samples]
        return samples

    train = samples_of("train")
    valid = samples_of("valid")
    if not (train and valid):
        raise DataError(f"Baselines need training and validation rows, and the data has {len(train)} and {len(valid)}.")
    return baselines(train, valid, [example.sample for example in tested], checkpoint.config, compute)
