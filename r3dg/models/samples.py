"""One utterance as a model sees it, and the padded arrays that R3DG takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from r3dg.models.config import MODALITIES, STREAMS, ModelConfig
from r3dg.runtime.batching import pad

FEATURE_FIELDS = {"text": "text_features", "audio": "audio", "face": "face"}  # the field of `Sample`, by modality


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """An utterance's text and features, and what training needs to know about it.

    Features are (steps, width), without the steps at which nothing was seen. They are None if no step is left.
    """

    text: str = ""
    audio: np.ndarray | None = None
    face: np.ndarray | None = None
    text_features: np.ndarray | None = None  # precomputed, or a frozen encoder's state
    context: "Sample | None" = None  # what was said just before
    language: str = "en"  # of the text
    label: float | str | None = None
    shares: dict[str, float] | None = None  # a target that is spread over classes; `label` is then for measuring
    side_labels: dict[str, float | str] = field(default_factory=dict)  # by task; they only teach the text encoder
    weight: float = 1.0  # how often it comes up in an epoch
    speaker: object = None  # equal for the utterances of one speaker in one source
    part: str | None = None  # the one modality that it has, if training is to compose an utterance around it
    composed_of: "dict[str, Sample]" = field(default_factory=dict)  # a composed utterance's parts, with their labels

    def stream(self, name: str, *, context: bool = False) -> np.ndarray | None:
        """Returns the features in the field `name`, or None if it has no rows. `context` puts the context's first."""
        arrays = [getattr(self, name)]
        if context and self.context:
            arrays.insert(0, getattr(self.context, name))
        arrays = [rows for rows in arrays if rows is not None and len(rows)]
        if not arrays:
            return None
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    def has(self, modality: str) -> bool:
        if modality == "text":
            return bool(self.text)
        return self.stream(modality) is not None

    def without(self, *modalities: str) -> "Sample":
        """Returns a copy that lacks the modalities, in its context too."""
        changes: dict = {FEATURE_FIELDS[modality]: None for modality in modalities}
        if "text" in modalities:
            changes["text"] = ""
        if self.context:
            changes["context"] = self.context.without(*modalities)
        return replace(self, **changes)

    @property
    def class_shares(self) -> dict[str, float]:
        """Its target in a classification: `shares`, or else all of it for the class `label`."""
        return self.shares or {str(self.label): 1.0}

    @property
    def recorded(self) -> bool:
        """Whether it has audio or a face, and is not text alone."""
        return any(self.has(name) for name in STREAMS)


def model_inputs(samples: Sequence[Sample], config: ModelConfig, narrowest: type = np.float32) -> list[np.ndarray]:
    """Returns R3DG's six inputs: text, audio and face features (B, T, D), each followed by its lengths (B,).

    Features are float32, except that those which are all float16 get the type `narrowest`.
    """
    inputs = []
    for modality in MODALITIES:
        width = max(1, getattr(config, f"{modality}_dim"))
        sequences, lengths = [], []
        for sample in samples:
            rows = _input_rows(sample, modality, config)
            if rows is None:
                sequences.append(np.zeros((1, width), narrowest))
                lengths.append(0)
            else:
                sequences.append(rows)
                lengths.append(len(rows))
        dtype = narrowest if all(rows.dtype == np.float16 for rows in sequences) else np.float32
        features = pad([rows[None].astype(dtype, copy=False) for rows in sequences])
        inputs += [features, np.array(lengths)]
    return inputs


def _input_rows(sample: Sample, modality: str, config: ModelConfig) -> np.ndarray | None:
    """Returns one modality's features (steps, D), cut to the model's length, or None if either lacks the modality."""
    if modality not in config.modalities:
        return None
    # The text encoder's state is a single row, which already covers the context.
    is_text_state = modality == "text" and config.reads_words
    rows = sample.stream(FEATURE_FIELDS[modality], context=config.context and not is_text_state)
    if rows is None:
        return None

    length = getattr(config, f"{modality}_length")
    has_fixed_length = not config.mask_padding and not is_text_state
    # The paper leaves a zero row at each end, where BERT has [CLS] and [SEP].
    margin = 1 if has_fixed_length and config.reads_words else 0
    max_rows = length - 2 * margin
    rows = rows[-max_rows:] if config.context else rows[:max_rows]  # the oldest context is dropped first
    if has_fixed_length:
        rows = np.pad(rows, ((margin, length - margin - len(rows)), (0, 0)))
    return rows
