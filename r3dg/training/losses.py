"""Targets, and the losses that compare a model's outputs with them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from r3dg.models.config import MODALITIES, ModelConfig, TrainConfig
from r3dg.models.samples import Sample

Classes = tuple[str, ...]  # empty for a score


def targets_of(samples: Sequence[Sample], classes: Classes) -> Tensor:
    """Scores (B,), or each class's share (B, classes)."""
    if not classes:
        return torch.tensor([sample.label for sample in samples])
    shares = [sample.shares or {str(sample.label): 1.0} for sample in samples]
    return torch.tensor([[row.get(name, 0.0) for name in classes] for row in shares])


def task_loss(logits: Tensor, samples: Sequence[Sample], classes: Classes, settings: TrainConfig) -> Tensor:
    """The mean over the samples, whose logits are (B, classes), or (B, 1) for scores."""
    targets = targets_of(samples, classes).to(logits.device)
    if classes:
        return F.cross_entropy(logits, targets, label_smoothing=settings.label_smoothing)
    error = F.l1_loss if settings.loss == "absolute" else F.mse_loss
    return error(logits[:, 0], targets.float())


def _loss_where_known(
    logits: Tensor, samples: Sequence[Sample | None], classes: Classes, settings: TrainConfig
) -> Tensor:
    """The mean over a batch, in which the rows without a sample count as 0."""
    known = {row: sample for row, sample in enumerate(samples) if sample}
    if not known:
        return logits.new_zeros(())
    return task_loss(logits[list(known)], list(known.values()), classes, settings) * len(known) / len(samples)


def reading_loss(readings: Tensor, samples: Sequence[Sample], config: ModelConfig, settings: TrainConfig) -> Tensor:
    """Each reading learns the label of its own part of a composed utterance, or else the utterance's."""
    loss = readings.new_zeros(())
    if len(config.modalities) == 1:
        return loss
    for name in config.read_alone:
        parts = [sample.composed_of.get(name, sample) if sample.has(name) else None for sample in samples]
        loss = loss + _loss_where_known(readings[:, MODALITIES.index(name)], parts, config.classes, settings)
    return loss


def side_tasks_of(samples: Sequence[Sample]) -> dict[str, Classes]:
    """The classes of each `also_` column."""
    labels: dict[str, set[float | str]] = defaultdict(set)
    for sample in samples:
        for task, label in sample.side_labels.items():
            labels[task].add(label)
    return {task: tuple(sorted(label for label in labels[task] if isinstance(label, str))) for task in sorted(labels)}


class Probes(nn.Module):
    """Linear heads on the text's state, for the label and for each side task. They are never stored.

    Through the untrained fusion blocks alone, an adapter settles on a constant score.
    """

    def __init__(self, width: int, classes: Classes, side_tasks: Mapping[str, Classes]) -> None:
        super().__init__()
        self.classes, self.side_tasks = classes, side_tasks
        self.main = nn.Linear(width, len(classes) or 1)
        self.sides = nn.ModuleList(nn.Linear(width, len(own) or 1) for own in side_tasks.values())

    def forward(self, states: Tensor, samples: Sequence[Sample], settings: TrainConfig) -> Tensor:
        """The loss, from states (B, D). Every label of every sample counts the same."""
        loss = task_loss(self.main(states), samples, self.classes, settings)
        for head, (task, classes) in zip(self.sides, self.side_tasks.items(), strict=True):
            labelled = [Sample(label=s.side_labels[task]) if task in s.side_labels else None for s in samples]
            loss = loss + _loss_where_known(head(states), labelled, classes, settings)
        return loss
