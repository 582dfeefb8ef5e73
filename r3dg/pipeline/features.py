"""An utterance with its feature sequences, as datasets store them and models read them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from r3dg.models.config import STREAMS
from r3dg.models.samples import Sample
from r3dg.records import Utterance, language_of_text

# For each stream: its features (steps, width), which steps are real (steps,), and each step's start and end (steps, 2).
TENSORS = tuple(f"{stream}{part}" for stream in STREAMS for part in ("", "_mask", "_spans"))


@dataclass(frozen=True)
class Features:
    utterance: Utterance
    tensors: dict[str, np.ndarray]
    has_voice: bool = True  # False if its audio features are of silence or noise

    @cached_property
    def language(self) -> str:
        """The language of its text."""
        return language_of_text(self.utterance.text, self.utterance.language, self.utterance.flags)

    @property
    def sample(self) -> Sample:
        return replace(to_sample(self.utterance.text, self.tensors), language=self.language)


def to_sample(text: str, tensors: Mapping[str, np.ndarray]) -> Sample:
    """What a model reads: each stream's real steps, or None for a stream that has none."""

    def real_steps(stream: str) -> np.ndarray | None:
        mask = tensors[f"{stream}_mask"]
        return tensors[stream][mask] if mask.any() else None

    return Sample(text, real_steps("audio"), real_steps("face"))
