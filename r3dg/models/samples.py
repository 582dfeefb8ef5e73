"""One utterance as a model sees it, and the padded arrays that R3DG takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from r3dg.models.config import STREAMS, ModelConfig
from r3dg.runtime.batching import pad


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """Features are (steps, width), without the steps at which nothing was seen; None if there are none."""

    text: str = ""
    audio: np.ndarray | None = None
    face: np.ndarray | None = None
    text_features: np.ndarray | None = None  # precomputed, or a frozen encoder's state
    context: "Sample | None" = None
    language: str = "en"  # of the text
    label: float | str | None = None
    shares: dict[str, float] | None = None  # a target that is spread over classes; `label` is then for measuring
    side_labels: dict[str, float | str] = field(default_factory=dict)  # by task; they only teach the text encoder
    weight: float = 1.0  # how often it comes up in an epoch
    speaker: object = None  # equal for utterances with one voice, from one source
    part: str | None = None  # the one modality that it has, if training is to compose an utterance around it
    composed_of: "dict[str, Sample]" = field(default_factory=dict)  # by modality, for their own labels

    def stream(self, name: str, *, context: bool = False) -> np.ndarray | None:
        sources = [self.context, self] if context and self.context else [self]
        parts = [rows for source in sources if (rows := getattr(source, name)) is not None and len(rows)]
        return np.concatenate(parts) if len(parts) > 1 else next(iter(parts), None)

    def has(self, modality: str) -> bool:
        return bool(self.text) if modality == "text" else self.stream(modality) is not None

    def without(self, *modalities: str) -> "Sample":
        """A copy that lacks the modalities, in its context too."""
        blank: dict = {name: "" if name == "text" else None for name in modalities}
        if "text" in modalities:
            blank["text_features"] = None
        return replace(self, context=self.context and self.context.without(*modalities), **blank)

    @property
    def recorded(self) -> bool:
        return any(self.stream(name) is not None for name in STREAMS)


def model_inputs(samples: Sequence[Sample], config: ModelConfig, narrowest: type = np.float32) -> list[np.ndarray]:
    """Text, audio and face features (B, T, D), each followed by its lengths (B,). float16 rows widen to `narrowest`."""
    inputs = []
    for name, attribute in (("text", "text_features"), ("audio", "audio"), ("face", "face")):
        width, limit = max(1, getattr(config, f"{name}_dim")), getattr(config, f"{name}_length")
        is_state = name == "text" and config.reads_words
        items, lengths = [], []
        for sample in samples:
            rows = None
            if name in config.modalities:
                rows = sample.stream(attribute, context=config.context and not is_state)
            if rows is None:
                items.append(np.zeros((1, 1, width), narrowest))
                lengths.append(0)
                continue
            # The paper leaves zero rows where BERT has [CLS] and [SEP].
            margin = int(config.reads_words and not config.mask_padding and not is_state)
            room = limit - 2 * margin
            rows = rows[-room:] if config.context else rows[:room]
            if not (config.mask_padding or is_state):
                rows = np.pad(rows, ((margin, limit - margin - len(rows)), (0, 0)))
            items.append(rows[None])
            lengths.append(len(rows))
        dtype = narrowest if all(item.dtype == np.float16 for item in items) else np.float32
        inputs += [pad([item.astype(dtype, copy=False) for item in items]), np.array(lengths)]
    return inputs
