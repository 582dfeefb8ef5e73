"""Random changes to a training utterance that should not change its label."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from r3dg.errors import UsageError
from r3dg.models.config import STREAMS, TrainConfig
from r3dg.models.samples import Sample
from r3dg.records import NEUTRAL
from r3dg.training.timbres import Timbres

SAME_CLASS_SHARE = 0.25  # of borrowed texts; the rest are neutral, so that words help without being needed


def restyled(text: str) -> str:
    """Returns punctuated text as a bare transcript, or a bare transcript as Whisper would write it."""
    if text.isupper() or text.islower():
        sentence = re.sub(r"\bi\b", "I", text.capitalize())
        return sentence.rstrip(".") + "."
    without_punctuation = re.sub(r"[^\w\s]", "", text.replace("-", " "))
    return " ".join(without_punctuation.lower().split())


class Augmenter:
    """Applies the augmentations that `settings` turn on. `deviations` holds each stream's deviation (D,)."""

    def __init__(self, settings: TrainConfig, samples: Sequence[Sample], deviations: dict[str, np.ndarray]) -> None:
        self.settings = settings
        self.deviations = deviations
        self.timbres = Timbres(samples) if settings.timbre and "audio" in deviations else None
        self.texts_by_label: dict[object, list[Sample]] = defaultdict(list)  # the samples that are text alone
        if settings.borrow_text:
            for sample in samples:
                if not sample.recorded:
                    self.texts_by_label[sample.label].append(sample)
            if not self.texts_by_label[NEUTRAL]:
                raise UsageError("--borrow-text needs a text-only table with rows labelled neutral.")

    def __call__(self, sample: Sample, random: np.random.Generator) -> Sample:
        settings = self.settings
        if settings.borrow_text and sample.recorded:
            sample = self._with_borrowed_text(sample, random)
        if random.random() < settings.restyle:
            sample = replace(sample, text=restyled(sample.text))
        # The chance is that of each of the two streams, and a sample never loses its only one.
        if random.random() < 2 * settings.modality_dropout and all(sample.has(name) for name in STREAMS):
            sample = sample.without(STREAMS[random.integers(2)])
        if self.timbres:
            sample = self.timbres.swapped(sample, settings.timbre, random)
        if settings.augment:
            changes: dict = {name: self._perturbed(sample, name, random) for name in self.deviations}
            sample = replace(sample, **changes)
        return sample

    def _with_borrowed_text(self, sample: Sample, random: np.random.Generator) -> Sample:
        """Replaces a recording's text with a random one, which is neutral or has the recording's label."""
        texts = self.texts_by_label[NEUTRAL]
        if random.random() < SAME_CLASS_SHARE and self.texts_by_label[sample.label]:
            texts = self.texts_by_label[sample.label]
        borrowed = texts[random.integers(len(texts))]
        return replace(sample, text=borrowed.text, text_features=borrowed.text_features)

    def _perturbed(self, sample: Sample, stream: str, random: np.random.Generator) -> np.ndarray | None:
        """Returns a stream's features with up to a fifth cut from each end, and with an offset and noise added.

        The offset is the same at every step, as that of another speaker or room would be.
        """
        rows = sample.stream(stream)
        if rows is None:
            return None
        cut_at_start, cut_at_end = random.integers(len(rows) // 5 + 1, size=2)
        rows = rows[cut_at_start : len(rows) - cut_at_end]
        draws = random.standard_normal((len(rows) + 1, rows.shape[1]), np.float32)
        offset, noise = draws[0], draws[1:] / 2
        return rows + self.settings.augment * self.deviations[stream] * (offset + noise)
