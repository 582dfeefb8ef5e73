"""What to train on and how: data, presets, a starting checkpoint and options, checked against each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from r3dg.api.inputs import Inputs, as_paths
from r3dg.datasets.splits import deal
from r3dg.errors import DataError, UsageError
from r3dg.models.checkpoint import Checkpoint, Start
from r3dg.models.config import PRESETS, STREAMS, ModelConfig, TrainConfig
from r3dg.models.expressions import with_face_input
from r3dg.models.samples import Sample
from r3dg.pipeline.recipe import Recipe
from r3dg.records import UNKNOWN_LANGUAGE
from r3dg.runtime import hub
from r3dg.runtime.compute import Compute
from r3dg.runtime.files import digest
from r3dg.runtime.settings import check_choice, option_name
from r3dg.training.sources import Labelled, load
from r3dg.training.targets import Labels, class_name

if TYPE_CHECKING:
    from r3dg.training.loop import Trained

Task = Literal["auto", "sentiment", "emotion", "humour"]
PRESET_TASKS: dict[str | None, Task] = {"cherma": "emotion", "ur-funny": "humour", "mustard": "humour"}
# A checkpoint's weights mean nothing under other values of these.
FIXED_BY_ENCODER = ("text_model", "tuning", "text_pooling", "adapter_rank")
FIXED_BY_INIT = ("width", "heads", "fusion_width")


@dataclass(frozen=True)
class Plan:
    """Checked data and settings, ready to train on."""

    data: Labelled
    config: ModelConfig
    settings: TrainConfig
    start: Start

    @classmethod
    def make(
        cls,
        datasets: Sequence[str | Path],
        *,
        task: Task = "auto",
        preset: str | None = None,
        init: str | Path | None = None,
        text_from: str | Path | None = None,
        relabel: Mapping[str, str] | None = None,
        label_range: Sequence[float] | None = None,
        words: Inputs = (),
        voices: Inputs = (),
        faces: Inputs = (),
        weights: Mapping[str | Path, float] | None = None,
        **options: Any,
    ) -> "Plan":
        """Options override the preset, which overrides the `init` checkpoint, which overrides the defaults."""
        known = {field.name for kind in (ModelConfig, TrainConfig) for field in fields(kind) if field.metadata}
        if unknown := sorted(options.keys() - known):
            raise UsageError(f"Unknown training option {unknown[0]!r}.")
        check_choice("task", task, Task)
        if preset:
            check_choice("preset", preset, PRESETS)
        task = PRESET_TASKS.get(preset, task) if task == "auto" else task
        options = ({"context": True} if task == "humour" else {}) | PRESETS.get(preset or "", {}) | options
        start = Start(*(Checkpoint.open(model) if model else None for model in (init, text_from)))
        settings = TrainConfig().updated(options)

        labels = Labels(relabel or {}, label_range, settings.votes)
        parts = {"text": as_paths(words), "audio": as_paths(voices), "face": as_paths(faces)}
        text_features = _inherited_config(start, None).updated(options).text_model == "features"
        data = load(datasets, labels, parts=parts, weights=weights, text_features=text_features)

        start = Start(*(checkpoint and checkpoint.for_language(data.language or "en") for checkpoint in start))
        kept = start.init.config if start.init and "streams" in settings.freeze else None
        config = _inherited_config(start, kept).updated(options)
        data = _with_face_input(data, config)
        if data.recipe and not start.text and "text_model" not in options:
            config = replace(config, text_model=data.recipe.text_model)
        is_settled = "text_language" in options or kept or config.text_language == "any"
        if data.language and data.language != UNKNOWN_LANGUAGE and not is_settled:
            config = replace(config, text_language=data.language)
        if config.reads_words:
            config = replace(config, text_model=hub.pin(config.text_model))
        data, classes = _with_classes(data, task, start.init)
        config = _fitted(replace(config, classes=classes), data.split("train") or data.split("all"), kept)
        _check_start(start, config, data)
        if settings.freeze and not start.text:
            raise UsageError("--freeze needs --init. For a text encoder that never learns, use --tuning frozen.")
        if settings.anchor and (classes or "text" not in config.modalities):
            raise UsageError("--anchor needs a regression model that reads text.")
        return cls(data, config, settings, start)

    def fold(self, index: int, count: int) -> "Plan":
        """Tests on one of `count` folds of whole groups, validates on the next, and trains on the rest."""
        groups = [example.group for example in self.data.examples]
        if not 3 <= count <= len(set(groups)):
            raise UsageError(f"--folds must lie between 3 and the data's {len(set(groups))} speakers or videos.")
        folds = deal(groups, dict.fromkeys(range(count), 1.0), {})
        modes = {index: "test", (index + 1) % count: "valid"}
        examples = [replace(example, mode=modes.get(folds[example.group], "train")) for example in self.data.examples]
        return replace(self, data=replace(self.data, examples=examples))

    def fit(self, compute: Compute, state_file: Path | None = None) -> "Trained":
        from r3dg.training.loop import fit

        train, valid = self.data.split("train"), self.data.split("valid")
        if not (train and valid):
            raise DataError(
                f"The data has {len(train)} training and {len(valid)} validation rows, and needs both. "
                "Set the mode column, or add speakers."
            )
        return fit(train, valid, self.config, self.settings, compute, start=self.start, state_file=state_file)

    def with_text_states(self, compute: Compute) -> "Plan":
        """Runs a frozen text encoder once, for all the trainings that follow."""
        from r3dg.training.trainable import Trainable

        examples = self.data.examples
        model = Trainable(self.config, compute, self.start, self.settings.freeze)
        samples = model.with_text_states([example.sample for example in examples])
        examples = [replace(example, sample=sample) for example, sample in zip(examples, samples, strict=True)]
        return replace(self, data=replace(self.data, examples=examples))

    def key(self) -> str:
        """Tells an interrupted run's state from that of other data or settings."""
        rows = []
        for example in self.data.examples:
            sample = example.sample
            first_values = [steps[0, :8].tolist() for name in STREAMS if (steps := sample.stream(name)) is not None]
            targets = sample.label, sample.shares, sorted(sample.side_labels.items())
            rows.append((example.mode, sample.text, targets, sample.weight, first_values))
        starts = [checkpoint and checkpoint.digest for checkpoint in self.start]
        return digest(self.config, self.settings, self.data.recipe, starts, rows)


def _inherited_config(start: Start, kept: ModelConfig | None) -> ModelConfig:
    """A model may gain modalities, unless its streams are frozen: then it is `kept` as it is."""
    config = kept or (replace(start.init.config, modalities=ModelConfig.modalities) if start.init else ModelConfig())
    if not start.text_from:
        return config
    encoder = start.text_from.config
    if not encoder.reads_words:
        raise UsageError(f"--text-from {start.text_from.path.name}: that model has no text encoder.")
    names = (*FIXED_BY_ENCODER, "text_language")
    return config.updated({name: getattr(encoder, name) for name in names})


def _with_face_input(data: Labelled, config: ModelConfig) -> Labelled:
    has_faces = "face" in config.modalities and any(sample.face is not None for sample in data.split("all"))
    if not has_faces or config.face_input == "features":
        return data
    if not data.recipe or data.recipe.face_weights != "ferplus":
        raise UsageError("--face-input expressions needs a dataset made with --face-weights ferplus.")
    return replace(data, examples=[replace(e, sample=with_face_input(e.sample, config)) for e in data.examples])


def _with_classes(data: Labelled, task: Task, init: Checkpoint | None) -> tuple[Labelled, tuple[str, ...]]:
    labels = {example.sample.label for example in data.examples}
    names = sorted(label for label in labels if isinstance(label, str))
    if names and (task == "sentiment" or (task == "auto" and len(names) < len(labels))):
        raise DataError(f"The label {names[0]!r} is no sentiment score. Use --relabel {names[0]}=NUMBER, or --task.")
    if len(labels) == 1:
        raise DataError(f"Every label is {class_name(*labels)}, so there is nothing to learn. Check the label column.")
    if task == "sentiment" or (task == "auto" and not names and not labels <= {0.0, 1.0}):
        return data, ()
    voted = {name for example in data.examples for name in example.sample.shares or ()}
    classes = tuple(sorted({class_name(label) for label in labels} | voted))
    if init and set(classes) <= set(init.config.classes):
        classes = init.config.classes
    if len(classes) < 2 or (task == "humour" and len(classes) != 2):
        raise DataError(f"The data has {len(classes)} class(es), which does not suit the task. Check the labels.")
    examples = [replace(e, sample=replace(e.sample, label=class_name(e.sample.label))) for e in data.examples]
    return replace(data, examples=examples), classes


def _fitted(config: ModelConfig, train: Sequence[Sample], kept: ModelConfig | None) -> ModelConfig:
    """With the data's input widths, and without any branch that would stay untrained. Those of `kept` are trained."""
    dims: dict[str, Any] = {}
    for name, field in (("text", "text_features"), ("audio", "audio"), ("face", "face")):
        widths = {rows.shape[1] for sample in train if (rows := sample.stream(field)) is not None}
        if len(widths) > 1:
            raise DataError(f"The {name} features come in widths {sorted(widths)}. Train on data from one recipe.")
        dims[f"{name}_dim"] = next(iter(widths), getattr(kept, f"{name}_dim") if kept and name in kept.streams else 0)
    if "text" in config.modalities and not (config.reads_words or dims["text_dim"]):
        raise DataError("--text-model features needs an MMSA pickle with the key 'text'.")
    modalities = tuple(name for name in config.modalities if name == "text" or dims[f"{name}_dim"])
    return replace(config, modalities=modalities, **dims)


def _check_start(start: Start, config: ModelConfig, data: Labelled) -> None:
    for checkpoint, names in ((start.text, FIXED_BY_ENCODER), (start.init, FIXED_BY_INIT)):
        for name in names:
            if checkpoint and (own := getattr(config, name)) != (theirs := getattr(checkpoint.config, name)):
                raise UsageError(
                    f"{option_name(name)} {own} conflicts with {checkpoint.path.name}, which has {theirs}."
                )
    init = start.init
    if init and init.recipe and data.recipe and init.config.streams:
        Recipe.from_stored(init.recipe, init.path).check_fits(data.recipe, init.path.name)
