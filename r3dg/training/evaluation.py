"""`evaluate`: a checkpoint's metrics on labelled data, scored exactly as `run` scores."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from r3dg.errors import DataError, UsageError
from r3dg.extractors.face.encoder import FEATURES
from r3dg.models import metrics
from r3dg.models.checkpoint import Checkpoint
from r3dg.models.config import ModelConfig
from r3dg.models.samples import Sample
from r3dg.models.scorer import Scorer
from r3dg.pipeline.inputs import Inputs, as_paths
from r3dg.pipeline.recipe import Recipe
from r3dg.pipeline.verdict import score_range
from r3dg.runtime import progress
from r3dg.runtime.compute import Compute, Precision
from r3dg.runtime.settings import check_choice
from r3dg.training.seen import choose, is_fold
from r3dg.training.sources import Labelled, load
from r3dg.training.targets import Labels, check_range, class_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Split = Literal["train", "valid", "test", "all"]
Scale = Literal["mosi", "sims"]
Control = Literal["none", "text-only", "shuffled"]


@dataclass(frozen=True, eq=False)
class Evaluation:
    predicted: np.ndarray  # scores, or indices into `classes`
    true: np.ndarray
    classes: tuple[str, ...] = ()
    scale: Scale = "mosi"

    @classmethod
    def of(cls, logits: np.ndarray, samples: Sequence[Sample], classes: tuple[str, ...]) -> "Evaluation":
        if not classes:
            return cls(logits[:, 0].astype(float), np.array([sample.label for sample in samples], float))
        return cls(logits.argmax(axis=1), np.array([classes.index(class_name(s.label)) for s in samples]), classes)

    @property
    def measure(self) -> metrics.Metrics:
        if self.classes:
            return partial(metrics.classification, classes=self.classes)
        return metrics.sims if self.scale == "sims" else metrics.sentiment

    @cached_property
    def metrics(self) -> dict[str, "metrics.Estimate"]:
        """Each with its 95% interval. Shares are in 0..1."""
        return metrics.with_intervals(self.measure, self.predicted, self.true)

    def plot(self) -> "Figure":
        """A confusion matrix, or predictions against labels."""
        from r3dg.training import plots

        if self.classes:
            return plots.confusion(metrics.confusion(self.predicted, self.true, len(self.classes)), self.classes)
        return plots.scatter(self.predicted, self.true)


def evaluate(
    datasets: Inputs,
    model: Inputs = "sentiment",
    *,
    split: Split = "test",
    control: Control = "none",
    scale: Scale = "mosi",
    relabel: Mapping[str, str] | None = None,
    label_range: Sequence[float] | None = None,
    device: str = "auto",
    precision: Precision = "auto",
) -> Evaluation:
    """Several models must be the folds of one `train`: each scores the speakers that it held out.

    `control` takes audio and face away, or gives each utterance those of another.
    """
    check_choice("split", split, Split)
    check_choice("control", control, Control)
    check_choice("scale", scale, Scale)
    compute, checkpoints = Compute.choose(device, precision), [Checkpoint.open(str(path)) for path in as_paths(model)]
    first = checkpoints[0]
    if len(checkpoints) > 1 and not all(is_fold(checkpoint.training) for checkpoint in checkpoints):
        raise UsageError("Several models must be the folds of one `train --folds`. Evaluate others one at a time.")
    labels = Labels(first.training["relabel"] | dict(relabel or {}), label_range)
    data = load(as_paths(datasets), labels, text_features=first.config.text_model == "features")
    if not (first.config.classes or label_range):
        _check_scale(data, first)
    if first.recipe and data.recipe and first.config.streams:
        Recipe.from_stored(first.recipe, first.path).check_fits(data.recipe, f"the model {first.path.stem}")

    shares, trained_on = zip(*(choose(data.examples, model.training, split) for model in checkpoints), strict=True)
    samples = _controlled([example.sample for share in shares for example in share], control)
    if sum(trained_on) and split != "train":
        progress.log.warning(
            "%d of these %d rows come from speakers or recordings that the model trained on.",
            sum(trained_on),
            len(samples),
        )
    if not samples:
        raise DataError(f"The data has no labelled rows in the split {split!r}. Choose another with --split.")
    _check(samples, first.config)
    logits: list[np.ndarray] = []
    with progress.bar("Scoring", len(samples)) as bar, ThreadPoolExecutor(compute.lanes) as threads:
        for checkpoint, share in zip(checkpoints, shares, strict=True):
            for prediction in threads.map(Scorer(checkpoint, compute), samples[len(logits) : len(logits) + len(share)]):
                logits.append(prediction.logits)
                bar.advance()
    return replace(Evaluation.of(np.array(logits), samples, first.config.classes), scale=scale)


def _check_scale(data: Labelled, checkpoint: Checkpoint) -> None:
    low, high = score_range(checkpoint)
    numbers = {e.origin: e.sample.label for e in data.examples if isinstance(e.sample.label, float)}
    check_range(numbers, low, high, "the model's", margin=(high - low) / 8)


def _controlled(samples: list[Sample], control: Control) -> list[Sample]:
    if control == "text-only":
        return [sample.without("audio", "face") for sample in samples]
    if control == "shuffled":
        donors = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))]
        return [_with_streams_of(other, own) for own, other in zip(samples, donors, strict=True)]
    return samples


def _with_streams_of(donor: Sample, own: Sample) -> Sample:
    context = None
    if own.context or donor.context:
        context = _with_streams_of(donor.context or Sample(), own.context or Sample())
    return replace(own, audio=donor.audio, face=donor.face, context=context)


def _check(samples: Sequence[Sample], config: ModelConfig) -> None:
    for sample in samples:
        if class_name(sample.label) not in config.classes if config.classes else isinstance(sample.label, str):
            known = ", ".join(config.classes) or "numbers"
            raise DataError(f"The label {class_name(sample.label)!r} is not the model's ({known}). Use --relabel.")
        for name in config.streams:
            width = (
                FEATURES if name == "face" and config.face_input == "expressions" else getattr(config, f"{name}_dim")
            )
            if (rows := sample.stream(name)) is not None and rows.shape[1] != width:
                raise DataError(
                    f"The {name} features are {rows.shape[1]} wide and the model's {width}. Use another model."
                )
    if config.text_model == "features" and "text" in config.modalities and samples[0].text_features is None:
        raise DataError("The model takes precomputed text features. Use an MMSA pickle with the key 'text'.")
    if "text" not in config.modalities and not any(sample.recorded for sample in samples):
        raise DataError("The model reads only audio and faces, and the data has neither. Use a dataset from `extract`.")
