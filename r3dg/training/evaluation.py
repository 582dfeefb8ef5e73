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
from r3dg.extractors.face.encoder import FACE_FEATURES
from r3dg.formats.tables import write_rows
from r3dg.models import metrics
from r3dg.models.checkpoint import Checkpoint
from r3dg.models.config import ModelConfig
from r3dg.models.samples import Sample
from r3dg.models.scorer import Scorer
from r3dg.pipeline.predictions import DECIMALS, score_range
from r3dg.pipeline.recipe import Recipe
from r3dg.runtime import progress
from r3dg.runtime.compute import Compute, Precision
from r3dg.runtime.files import is_stream
from r3dg.runtime.on_demand import OnDemandModels
from r3dg.runtime.outputs import check_outputs, writing
from r3dg.runtime.settings import check_choice
from r3dg.training.seen import select_split
from r3dg.training.sources import Example, LabelledData, load
from r3dg.training.targets import Labels, check_range, class_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Split = Literal["train", "valid", "test", "all"]
Scale = Literal["mosi", "sims"]
Control = Literal["none", "text-only", "shuffled"]


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's predictions for some utterances, beside their labels."""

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
        """Pairs a model's outputs (examples, outputs) with the examples' labels."""
        labels = [example.sample.label for example in examples]
        if classes:
            predicted = logits.argmax(axis=1)
            true = np.array([classes.index(class_name(label)) for label in labels])
            probabilities = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))  # softmax
        else:
            predicted = logits[:, 0].astype(float)
            true = np.array(labels, float)
            probabilities = None
        return cls(
            predicted=predicted,
            true=true,
            classes=classes,
            ids=tuple(example.id for example in examples),
            texts=tuple(example.sample.text for example in examples),
            groups=tuple(example.group for example in examples),
            probabilities=probabilities,
        )

    @property
    def measure(self) -> metrics.Metrics:
        """The function that computes this task's metrics from predictions and labels."""
        if self.classes:
            return partial(metrics.classification, classes=self.classes)
        return metrics.sims if self.scale == "sims" else metrics.sentiment

    @cached_property
    def metrics(self) -> dict[str, "metrics.Estimate"]:
        """Each metric with its 95% interval. Shares, such as accuracy, are in 0..1."""
        return metrics.with_intervals(self.measure, self.predicted, self.true, groups=self.groups)

    def save(self, path: str | Path) -> None:
        """Writes a CSV file with each utterance's id, text, label and prediction, and each class's probability."""
        check_predictions_file(Path(path))
        columns: dict[str, Sequence[object]] = {
            "id": self.ids,
            "group": self.groups,
            "text": self.texts,
            "label": self._as_cells(self.true),
            "prediction": self._as_cells(self.predicted),
        }
        if self.probabilities is not None:
            for name, probabilities in zip(self.classes, self.probabilities.T, strict=True):
                columns[f"p_{name}"] = probabilities.astype(float).round(DECIMALS).tolist()
        rows = zip(*columns.values(), strict=True)
        with writing(Path(path)) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
            write_rows(file, [list(columns), *rows])

    def _as_cells(self, values: np.ndarray) -> Sequence[object]:
        """Returns labels or predictions as class names or as rounded scores."""
        if self.classes:
            return [self.classes[index] for index in values]
        return values.round(DECIMALS).tolist()

    def plot(self) -> "Figure":
        """Draws a confusion matrix or, for scores, the predictions against the labels."""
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
    """Scores one split of labelled data with a model.

    Several models must be the folds of one `train`, and each then scores the speakers that it held out.
    `control` takes the audio and face away ("text-only"), or gives each utterance those of another ("shuffled").
    """
    check_choice("split", split, Split)
    check_choice("control", control, Control)
    check_choice("scale", scale, Scale)
    compute = Compute.choose(device, precision)
    checkpoints = [Checkpoint.open(str(path)) for path in as_paths(model)]
    first = checkpoints[0]
    if len(checkpoints) > 1 and not all(checkpoint.history.is_fold for checkpoint in checkpoints):
        raise UsageError("Several models must be the folds of one `train --folds`. Evaluate others one at a time.")
    data = load_for(first, datasets, relabel, label_range)

    selections = [select_split(data.examples, checkpoint.history, split) for checkpoint in checkpoints]
    examples = [example for selection in selections for example in selection.examples]
    trained_on = sum(selection.trained_on for selection in selections)
    if trained_on and split != "train":
        progress.log.warning(
            "The model trained on the speaker or the recording of %s, out of %d.",
            progress.counted(trained_on, "row"),
            len(examples),
        )
    if not examples:
        raise DataError(f"The data has no labelled rows in the split {split!r}. Choose another with --split.")

    # The control is applied to all the samples together, and each model then takes its own from the front.
    samples = iter(_with_control([example.sample for example in examples], control))
    logits = []
    for checkpoint, selection in zip(checkpoints, selections, strict=True):
        own_samples = list(islice(samples, len(selection.examples)))
        if own_samples:
            logits.append(predict(checkpoint, own_samples, compute))
    return replace(Evaluation.of(np.concatenate(logits), examples, first.config.classes), scale=scale)


def load_for(
    checkpoint: Checkpoint, datasets: Inputs, relabel: Mapping[str, str] | None, label_range: Sequence[float] | None
) -> LabelledData:
    """Loads data with its labels renamed as in the model's training, and checks it against its scale and recipe."""
    labels = Labels(checkpoint.history.relabel | dict(relabel or {}), label_range)
    data = load(as_paths(datasets), labels, text_features=checkpoint.config.text_model == "features")
    if not (checkpoint.config.classes or label_range):
        _check_scale(data, checkpoint)
    if checkpoint.recipe and data.recipe and checkpoint.config.streams:
        model_recipe = Recipe.from_stored(checkpoint.recipe, checkpoint.path)
        model_recipe.check_fits(data.recipe, f"the model {checkpoint.path.stem}")
    return data


def predict(checkpoint: Checkpoint, samples: Sequence[Sample], compute: Compute) -> np.ndarray:
    """Returns the model's outputs (samples, outputs): a score for each sample, or its classes' logits."""
    _check_samples(samples, checkpoint.config)
    scorer = Scorer(checkpoint, compute)
    on_demand = OnDemandModels()
    languages = {sample.language for sample in samples}
    scorers = {language: _load_scorer(scorer, language, on_demand) for language in languages}
    logits = []
    with progress.bar("Scoring", len(samples)) as bar, ThreadPoolExecutor(compute.concurrent_calls) as threads:
        for prediction in threads.map(lambda sample: scorers[sample.language](sample), samples):
            logits.append(prediction.logits)
            bar.advance()
    return np.array(logits)


def _load_scorer(scorer: Scorer, language: str, on_demand: OnDemandModels) -> Scorer:
    """Loads the scorer for a language, or the English one if the multilingual encoder cannot be had.

    A few stray rows in another language must not stop an English table on a machine that is offline.
    """
    chosen = scorer.for_language(language)
    if chosen is not scorer and (problem := on_demand.problem(chosen.config.text_model)):
        progress.log.warning("Rows in the language %r are read as English, so expect errors. %s", language, problem)
        chosen = scorer
    chosen.load()
    return chosen


def _check_scale(data: LabelledData, checkpoint: Checkpoint) -> None:
    """Refuses labels that lie far outside the scores that the model can give."""
    low, high = score_range(checkpoint)
    labels = {example.location: example.sample.label for example in data.examples}
    numbers = {location: label for location, label in labels.items() if isinstance(label, float)}
    check_range(numbers, low, high, "the model's", margin=(high - low) / 8)


def _with_control(samples: list[Sample], control: Control) -> list[Sample]:
    if control == "text-only":
        return [sample.without("audio", "face") for sample in samples]
    if control == "shuffled":
        donors = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))]
        return [_with_streams_of(donor, sample) for sample, donor in zip(samples, donors, strict=True)]
    return samples


def _with_streams_of(donor: Sample, sample: Sample) -> Sample:
    """Returns the sample with the donor's audio and face, in its context too."""
    context = None
    if sample.context or donor.context:
        context = _with_streams_of(donor.context or Sample(), sample.context or Sample())
    return replace(sample, audio=donor.audio, face=donor.face, context=context)


def _check_samples(samples: Sequence[Sample], config: ModelConfig) -> None:
    """Refuses labels and features that do not suit the model."""
    widths = {"audio": config.audio_dim, "face": config.face_dim}
    if config.face_input == "expressions":
        widths["face"] = FACE_FEATURES  # the model makes its expressions from the face encoder's features
    for sample in samples:
        if not _can_predict(config, sample.label):
            known = ", ".join(config.classes) or "numbers"
            raise DataError(f"The label {class_name(sample.label)!r} is not the model's ({known}). Use --relabel.")
        for stream in config.streams:
            steps = sample.stream(stream)
            if steps is not None and steps.shape[1] != widths[stream]:
                raise DataError(
                    f"The {stream} features are {steps.shape[1]} wide and the model's {widths[stream]}. "
                    "Use another model."
                )
    if config.text_model == "features" and "text" in config.modalities and samples[0].text_features is None:
        raise DataError("The model takes precomputed text features. Use an MMSA pickle with the key 'text'.")
    if "text" not in config.modalities and not any(sample.recorded for sample in samples):
        raise DataError("The model reads only audio and faces, and the data has neither. Use a dataset from `extract`.")


def _can_predict(config: ModelConfig, label: float | str | None) -> bool:
    if config.classes:
        return class_name(label) in config.classes
    return not isinstance(label, str)
