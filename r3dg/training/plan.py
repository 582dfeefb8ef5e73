"""What to train on and how: data, presets, a starting checkpoint and options, checked against each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from r3dg.api.inputs import Inputs, as_paths
from r3dg.datasets.splits import assign_groups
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
from r3dg.training.sources import FEATURE_FIELDS, LabelledData, load
from r3dg.training.targets import Labels, class_name

if TYPE_CHECKING:
    from r3dg.training.loop import Trained

Task = Literal["auto", "sentiment", "emotion", "humour"]
PRESET_TASKS: dict[str | None, Task] = {"cherma": "emotion", "ur-funny": "humour", "mustard": "humour"}
# A checkpoint's weights mean nothing under other values of these settings.
FIXED_BY_ENCODER = ("text_model", "tuning", "text_pooling", "adapter_rank")
FIXED_BY_INIT = ("width", "heads", "fusion_width")


@dataclass(frozen=True)
class Plan:
    """Checked data and settings, ready to train on."""

    data: LabelledData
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
        """Loads the data and settles the model's and the training's settings.

        Options override the preset, which overrides the `init` checkpoint, which overrides the defaults.
        """
        _check_options(options, task, preset)
        if task == "auto":
            task = PRESET_TASKS.get(preset, "auto")
        task_defaults = {"context": True} if task == "humour" else {}
        preset_options = PRESETS[preset] if preset else {}
        options = task_defaults | preset_options | options
        start = Start(
            init=Checkpoint.open(init) if init else None,
            text_from=Checkpoint.open(text_from) if text_from else None,
        )
        settings = TrainConfig().updated(options)

        labels = Labels(relabel or {}, label_range, settings.votes)
        parts = {"text": as_paths(words), "audio": as_paths(voices), "face": as_paths(faces)}
        text_model = _inherited_config(start, frozen_config=None).updated(options).text_model
        data = load(datasets, labels, parts=parts, weights=weights, text_features=text_model == "features")

        start = _for_language(start, data.language or "en")
        # With its audio and face branches frozen, a model keeps the modalities and widths of `init`.
        frozen_config = start.init.config if start.init and "streams" in settings.freeze else None
        config = _inherited_config(start, frozen_config).updated(options)
        data = _with_face_input(data, config)
        if data.recipe and not start.text and "text_model" not in options:
            config = replace(config, text_model=data.recipe.text_model)
        language_is_fixed = "text_language" in options or frozen_config is not None or config.text_language == "any"
        if data.language and data.language != UNKNOWN_LANGUAGE and not language_is_fixed:
            config = replace(config, text_language=data.language)
        if config.reads_words:
            config = replace(config, text_model=hub.pin(config.text_model))
        classes = _classes(data, task, start.init)
        if classes:
            data = data.with_samples([replace(sample, label=class_name(sample.label)) for sample in data.split("all")])
        config = replace(config, classes=classes)
        config = _fitted_to_data(config, data.split("train") or data.split("all"), frozen_config)

        _check_start(start, config, data)
        if settings.freeze and not start.text:
            raise UsageError("--freeze needs --init. For a text encoder that never learns, use --tuning frozen.")
        if settings.anchor and (classes or "text" not in config.modalities):
            raise UsageError("--anchor needs a regression model that reads text.")
        return cls(data, config, settings, start)

    def fold(self, index: int, count: int) -> "Plan":
        """Returns the plan that tests on one of `count` folds, validates on the next and trains on the rest."""
        groups = [example.group for example in self.data.examples]
        if not 3 <= count <= len(set(groups)):
            raise UsageError(f"--folds must lie between 3 and the data's {len(set(groups))} speakers or videos.")
        equal_shares = dict.fromkeys(range(count), 1.0)
        fold_of_group = assign_groups(groups, equal_shares, fixed={})
        mode_of_fold = dict.fromkeys(range(count), "train") | {index: "test", (index + 1) % count: "valid"}
        examples = [replace(example, mode=mode_of_fold[fold_of_group[example.group]]) for example in self.data.examples]
        return replace(self, data=replace(self.data, examples=examples))

    def fit(self, compute: Compute, state_file: Path | None = None) -> "Trained":
        """Trains the model. With `state_file`, an interrupted training is resumed from it."""
        from r3dg.training.loop import fit

        train = self.data.split("train")
        valid = self.data.split("valid")
        if not (train and valid):
            raise DataError(
                f"The data has {len(train)} training and {len(valid)} validation rows, and needs both. "
                "Set the mode column, or add speakers."
            )
        return fit(train, valid, self.config, self.settings, compute, start=self.start, state_file=state_file)

    def with_text_states(self, compute: Compute) -> "Plan":
        """Runs a frozen text encoder once, and returns the plan with its states, for several trainings to share."""
        from r3dg.training.trainable import Trainable

        model = Trainable(self.config, compute, self.start, self.settings.freeze)
        samples = model.with_text_states(self.data.split("all"))
        return replace(self, data=self.data.with_samples(samples))

    def key(self) -> str:
        """Returns a digest of the data and settings, so that only the same training resumes from a saved state."""
        rows = []
        for example in self.data.examples:
            sample = example.sample
            streams = [sample.stream(name) for name in STREAMS]
            first_values = [steps[0, :8].tolist() for steps in streams if steps is not None]
            targets = (sample.label, sample.shares, sorted(sample.side_labels.items()))
            rows.append((example.mode, sample.text, targets, sample.weight, first_values))
        start_digests = [checkpoint.digest if checkpoint else None for checkpoint in self.start]
        return digest(self.config, self.settings, self.data.recipe, start_digests, rows)


def _check_options(options: Mapping[str, Any], task: Task, preset: str | None) -> None:
    # Only the fields that a user may set have metadata. The others come from the data.
    settable = {field.name for field in (*fields(ModelConfig), *fields(TrainConfig)) if field.metadata}
    if unknown := options.keys() - settable:
        raise UsageError(f"Unknown training option {min(unknown)!r}.")
    check_choice("task", task, Task)
    if preset:
        check_choice("preset", preset, PRESETS)


def _for_language(start: Start, language: str) -> Start:
    """Swaps a bundled model for its multilingual version if the data's language needs that."""
    init = start.init
    if init:
        # A multilingual version lets no voice move a score. A model that learns from the user's voices should.
        swapped = init.for_language(language)
        init = replace(swapped, config=replace(swapped.config, caution=init.config.caution))
    return Start(init=init, text_from=start.text_from.for_language(language) if start.text_from else None)


def _inherited_config(start: Start, frozen_config: ModelConfig | None) -> ModelConfig:
    """Returns the configuration that the starting checkpoints give, before any option changes it.

    A model may gain modalities that `init` lacks, unless `frozen_config` is given.
    """
    if frozen_config:
        config = frozen_config
    elif start.init:
        config = replace(start.init.config, modalities=ModelConfig.modalities)
    else:
        config = ModelConfig()
    if not start.text_from:
        return config
    encoder = start.text_from.config
    if not encoder.reads_words:
        raise UsageError(f"--text-from {start.text_from.path.name}: that model has no text encoder.")
    names = (*FIXED_BY_ENCODER, "text_language")
    return config.updated({name: getattr(encoder, name) for name in names})


def _with_face_input(data: LabelledData, config: ModelConfig) -> LabelledData:
    """Returns the data with its face features turned into expressions, if the model reads those."""
    samples = data.split("all")
    has_faces = "face" in config.modalities and any(sample.face is not None for sample in samples)
    if not has_faces or config.face_input == "features":
        return data
    if not data.recipe or data.recipe.face_weights != "ferplus":
        raise UsageError("--face-input expressions needs a dataset made with --face-weights ferplus.")
    return data.with_samples([with_face_input(sample, config) for sample in samples])


def _classes(data: LabelledData, task: Task, init: Checkpoint | None) -> tuple[str, ...]:
    """Returns the classes that the model is to predict, or none if it is to predict a score."""
    samples = data.split("all")
    labels = {sample.label for sample in samples}
    names = sorted(label for label in labels if isinstance(label, str))
    if task == "auto":
        are_all_names = len(names) == len(labels)
        predicts_score = not (are_all_names or labels <= {0.0, 1.0})
    else:
        predicts_score = task == "sentiment"
    if predicts_score and names:
        raise DataError(f"The label {names[0]!r} is no sentiment score. Use --relabel {names[0]}=NUMBER, or --task.")
    if len(labels) == 1:
        only = class_name(samples[0].label)
        raise DataError(f"Every label is {only}, so there is nothing to learn. Check the label column.")
    if predicts_score:
        return ()

    voted_for = {name for sample in samples for name in sample.shares or ()}
    classes = tuple(sorted({class_name(label) for label in labels} | voted_for))
    if init and set(classes) <= set(init.config.classes):
        classes = init.config.classes
    if len(classes) < 2 or (task == "humour" and len(classes) != 2):
        raise DataError(f"The data has {len(classes)} class(es), which does not suit the task. Check the labels.")
    return classes


def _fitted_to_data(config: ModelConfig, train: Sequence[Sample], frozen_config: ModelConfig | None) -> ModelConfig:
    """Returns the configuration with the data's feature widths, and without any branch that would stay untrained.

    A branch that `frozen_config` has is trained already, so it stays even if the data has nothing for it.
    """
    widths = {}
    for modality in FEATURE_FIELDS:
        width = _feature_width(train, modality)
        if width is None and frozen_config and modality in frozen_config.streams:
            width = getattr(frozen_config, f"{modality}_dim")
        widths[modality] = width or 0
    if "text" in config.modalities and not (config.reads_words or widths["text"]):
        raise DataError("--text-model features needs an MMSA pickle with the key 'text'.")
    modalities = tuple(modality for modality in config.modalities if modality == "text" or widths[modality])
    return replace(
        config, modalities=modalities, text_dim=widths["text"], audio_dim=widths["audio"], face_dim=widths["face"]
    )


def _feature_width(samples: Sequence[Sample], modality: str) -> int | None:
    """Returns the width of one modality's features, or None if no sample has them."""
    streams = (sample.stream(FEATURE_FIELDS[modality]) for sample in samples)
    widths = {steps.shape[1] for steps in streams if steps is not None}
    if len(widths) > 1:
        raise DataError(f"The {modality} features come in widths {sorted(widths)}. Train on data from one recipe.")
    return widths.pop() if widths else None


def _check_start(start: Start, config: ModelConfig, data: LabelledData) -> None:
    """Refuses settings or features under which the starting checkpoints' weights would mean nothing."""
    if start.text:
        _check_same_settings(config, start.text, FIXED_BY_ENCODER)
    if start.init:
        init = start.init
        _check_same_settings(config, init, FIXED_BY_INIT)
        if init.recipe and data.recipe and init.config.streams:
            Recipe.from_stored(init.recipe, init.path).check_fits(data.recipe, init.path.name)


def _check_same_settings(config: ModelConfig, checkpoint: Checkpoint, names: Sequence[str]) -> None:
    for name in names:
        wanted = getattr(config, name)
        stored = getattr(checkpoint.config, name)
        if wanted != stored:
            raise UsageError(f"{option_name(name)} {wanted} conflicts with {checkpoint.path.name}, which has {stored}.")
