"""`evaluate`: a checkpoint's metrics on labelled data, scored exactly as `run` scores."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from r3dg.api.inputs import Inputs, as_paths
from r3dg.errors import DataError, UsageError
from r3dg.extractors.face.encoder import FEATURES
from r3dg.formats.tables import write_rows
from r3dg.models import metrics
from r3dg.models.checkpoint import Checkpoint
from r3dg.models.config import ModelConfig
from r3dg.models.samples import Sample
from r3dg.models.scorer import Scorer
from r3dg.pipeline.recipe import Recipe
from r3dg.pipeline.scoring import DECIMALS, score_range
from r3dg.runtime import progress
from r3dg.runtime.compute import Compute, Precision
from r3dg.runtime.files import is_stream
from r3dg.runtime.on_demand import OnDemand
from r3dg.runtime.outputs import check_outputs, writing
from r3dg.runtime.settings import check_choice
from r3dg.training.seen import choose, is_fold
from r3dg.training.sources import Example, Labelled, load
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
    ids: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()  # each utterance's speaker, or else its recording
    probabilities: np.ndarray | None = None  # (utterances, classes)

    @classmethod
    def of(cls, logits: np.ndarray, examples: Sequence[Example], classes: tuple[str, ...]) -> "Evaluation":
        labels = [example.sample.label for example in examples]
        ids, texts, groups = zip(*((e.id, e.sample.text, e.group) for e in examples), strict=True)
        if not classes:
            return cls(logits[:, 0].astype(float), np.array(labels, float), ids=ids, texts=texts, groups=groups)
        true = np.array([classes.index(class_name(label)) for label in labels])
        chances = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        return cls(logits.argmax(axis=1), true, classes, ids=ids, texts=texts, groups=groups, probabilities=chances)

    @property
    def measure(self) -> metrics.Metrics:
        if self.classes:
            return partial(metrics.classification, classes=self.classes)
        return metrics.sims if self.scale == "sims" else metrics.sentiment

    @cached_property
    def metrics(self) -> dict[str, "metrics.Estimate"]:
        """Each with its 95% interval. Shares are in 0..1."""
        return metrics.with_intervals(self.measure, self.predicted, self.true, groups=self.groups)

    def save(self, path: str | Path) -> None:
        """A CSV file with each utterance's id, text, label and prediction, and each class's probability."""
        check_predictions_file(Path(path))
        columns: dict[str, Sequence[object]] = {"id": self.ids, "group": self.groups, "text": self.texts}
        for name, values in (("label", self.true), ("prediction", self.predicted)):
            columns[name] = (
                [self.classes[index] for index in values] if self.classes else values.round(DECIMALS).tolist()
            )
        if self.probabilities is not None:
            chances = self.probabilities.astype(float).round(DECIMALS).T.tolist()
            columns |= {f"p_{name}": column for name, column in zip(self.classes, chances, strict=True)}
        with writing(Path(path)) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
            write_rows(file, [list(columns), *zip(*columns.values(), strict=True)])

    def plot(self) -> "Figure":
        """A confusion matrix, or predictions against labels."""
        from r3dg.training import plots

        if self.classes:
            return plots.confusion(metrics.confusion(self.predicted, self.true, len(self.classes)), self.classes)
        return plots.scatter(self.predicted, self.true)


def check_predictions_file(path: Path, inputs: Iterable[Path] = ()) -> None:
    if path.suffix.lower() != ".csv" and not is_stream(path):
        raise UsageError(f"Predictions are written as CSV. Name the file {path.with_suffix('.csv')}.")
    check_outputs([path], inputs)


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
    data = load_for(first, datasets, relabel, label_range)
    shares, trained_on = zip(*(choose(data.examples, model.training, split) for model in checkpoints), strict=True)
    examples = [example for share in shares for example in share]
    if sum(trained_on) and split != "train":
        progress.log.warning(
            "%d of these %d rows come from speakers or recordings that the model trained on.",
            sum(trained_on),
            len(examples),
        )
    if not examples:
        raise DataError(f"The data has no labelled rows in the split {split!r}. Choose another with --split.")
    samples = iter(_controlled([example.sample for example in examples], control))
    logits = [
        predict(model, list(islice(samples, len(share))), compute)
        for model, share in zip(checkpoints, shares, strict=True)
        if share
    ]
    return replace(Evaluation.of(np.concatenate(logits), examples, first.config.classes), scale=scale)


def load_for(
    checkpoint: Checkpoint, datasets: Inputs, relabel: Mapping[str, str] | None, label_range: Sequence[float] | None
) -> Labelled:
    """The data with the labels that this model learned, checked against its scale and its recipe."""
    labels = Labels(checkpoint.training["relabel"] | dict(relabel or {}), label_range)
    data = load(as_paths(datasets), labels, text_features=checkpoint.config.text_model == "features")
    if not (checkpoint.config.classes or label_range):
        _check_scale(data, checkpoint)
    if checkpoint.recipe and data.recipe and checkpoint.config.streams:
        Recipe.from_stored(checkpoint.recipe, checkpoint.path).check_fits(
            data.recipe, f"the model {checkpoint.path.stem}"
        )
    return data


def predict(checkpoint: Checkpoint, samples: Sequence[Sample], compute: Compute) -> np.ndarray:
    """Logits (samples, outputs)."""
    _check(samples, checkpoint.config)
    scorer, logits = Scorer(checkpoint, compute), []
    on_demand, languages = OnDemand(), {sample.language for sample in samples}
    scorers = {language: _loaded(scorer, language, on_demand) for language in languages}
    with progress.bar("Scoring", len(samples)) as bar, ThreadPoolExecutor(compute.lanes) as threads:
        for prediction in threads.map(lambda sample: scorers[sample.language](sample), samples):
            logits.append(prediction.logits)
            bar.advance()
    return np.array(logits)


def _loaded(scorer: Scorer, language: str, on_demand: OnDemand) -> Scorer:
    """The scorer for a language. A few stray rows must not stop an English table on a machine that is offline."""
    chosen = scorer.for_language(language)
    if chosen is not scorer and (problem := on_demand.problem(chosen.config.text_model)):
        progress.log.warning("Rows in the language %r are read as English, so expect errors. %s", language, problem)
        chosen = scorer
    chosen.load()
    return chosen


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
