"""Targets, and the losses that compare a model's outputs with them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from r3dg.models.config import MODALITIES, ModelConfig, TrainConfig
from r3dg.models.samples import Sample

Classes = tuple[str, ...]  # empty for a score

SHARED_SHIFT_WEIGHT = 10  # under --anchor, a shift that all utterances share costs this much more than their own


def targets_of(samples: Sequence[Sample], classes: Classes) -> Tensor:
    """Returns the samples' scores (B,), or their share of each class (B, classes)."""
    if not classes:
        return torch.tensor([sample.label for sample in samples])
    by_sample = [sample.class_shares for sample in samples]
    return torch.tensor([[shares.get(name, 0.0) for name in classes] for shares in by_sample])


def task_loss(logits: Tensor, samples: Sequence[Sample], classes: Classes, settings: TrainConfig) -> Tensor:
    """Returns the mean loss over the samples, whose logits are (B, classes), or (B, 1) for scores."""
    targets = targets_of(samples, classes).to(logits.device)
    if classes:
        return F.cross_entropy(logits, targets, label_smoothing=settings.label_smoothing)
    loss_function = F.l1_loss if settings.loss == "absolute" else F.mse_loss
    return loss_function(logits[:, 0], targets.float())


def _loss_where_known(
    logits: Tensor, samples: Sequence[Sample | None], classes: Classes, settings: TrainConfig
) -> Tensor:
    """Returns the mean loss over a batch, in which a row whose sample is None counts as 0."""
    known = {row: sample for row, sample in enumerate(samples) if sample}
    if not known:
        return logits.new_zeros(())
    mean_of_known = task_loss(logits[list(known)], list(known.values()), classes, settings)
    return mean_of_known * len(known) / len(samples)


def reading_loss(readings: Tensor, samples: Sequence[Sample], config: ModelConfig, settings: TrainConfig) -> Tensor:
    """Returns the loss of the readings (B, 3, outputs), summed over the modalities.

    In a composed utterance, each reading learns the label of its own part. Otherwise it learns the utterance's.
    """
    loss = readings.new_zeros(())
    if len(config.modalities) == 1:  # the reading is the prediction itself
        return loss
    for name in config.read_alone:
        parts = [sample.composed_of.get(name, sample) if sample.has(name) else None for sample in samples]
        loss = loss + _loss_where_known(readings[:, MODALITIES.index(name)], parts, config.classes, settings)
    return loss


def anchor_loss(logits: Tensor, text_only_logits: Tensor) -> Tensor:
    """Returns the penalty of --anchor on the shift that audio and face give to a batch's scores."""
    shift = logits - text_only_logits
    return shift.square().mean() + SHARED_SHIFT_WEIGHT * shift.mean().square()


def side_tasks_of(samples: Sequence[Sample]) -> dict[str, Classes]:
    """Returns the classes of each side task, which is an `also_` column of a table. A task of scores has none."""
    labels: dict[str, set[float | str]] = defaultdict(set)
    for sample in samples:
        for task, label in sample.side_labels.items():
            labels[task].add(label)
    classes = {}
    for task in sorted(labels):
        classes[task] = tuple(sorted(label for label in labels[task] if isinstance(label, str)))
    return classes


class Probes(nn.Module):
    """Linear heads on the text's state, for the label and for each side task. No checkpoint stores them.

    They give the text encoder a direct gradient. Through the untrained fusion blocks alone, an adapter settles on a
    constant score.
    """

    def __init__(self, width: int, classes: Classes, side_tasks: Mapping[str, Classes]) -> None:
        super().__init__()
        self.classes = classes
        self.side_tasks = side_tasks
        self.main = nn.Linear(width, len(classes) or 1)
        self.sides = nn.ModuleList(nn.Linear(width, len(task_classes) or 1) for task_classes in side_tasks.values())

    def forward(self, states: Tensor, samples: Sequence[Sample], settings: TrainConfig) -> Tensor:
        """Returns the heads' loss on the text's states (B, D). Every label of every sample counts the same."""
        loss = task_loss(self.main(states), samples, self.classes, settings)
        for head, (task, classes) in zip(self.sides, self.side_tasks.items(), strict=True):
            labels = [sample.side_labels.get(task) for sample in samples]
            labelled = [None if label is None else Sample(label=label) for label in labels]
            loss = loss + _loss_where_known(head(states), labelled, classes, settings)
        return loss
