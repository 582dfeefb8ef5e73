"""Random changes to a training utterance that should not change its label."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from r3dg.errors import UsageError
from r3dg.models.config import STREAMS, TrainConfig
from r3dg.models.samples import Sample
from r3dg.training.timbres import Timbres

SAME_CLASS_SHARE = 0.25  # of borrowed words; the rest are neutral, so words help without being needed


def restyled(text: str) -> str:
    """Typed text as a bare transcript, or a bare transcript as Whisper would type it."""
    if text.isupper() or text.islower():
        return re.sub(r"\bi\b", "I", text.capitalize()).rstrip(".") + "."
    return " ".join(re.sub(r"[^\w\s]", "", text.replace("-", " ")).lower().split())


class Augment:
    def __init__(self, settings: TrainConfig, samples: Sequence[Sample], deviations: dict[str, np.ndarray]) -> None:
        self.settings, self.deviations = settings, deviations
        self.timbres = Timbres(samples) if settings.timbre and "audio" in deviations else None
        self.lenders: dict[object, list[Sample]] = defaultdict(list)
        if settings.borrow_text:
            for sample in samples:
                if not sample.recorded:
                    self.lenders[sample.label].append(sample)
            if not self.lenders["neutral"]:
                raise UsageError("--borrow-text needs a text-only table with rows labelled neutral.")

    def __call__(self, sample: Sample, random: np.random.Generator) -> Sample:
        settings = self.settings
        if settings.borrow_text and sample.recorded:
            same = random.random() < SAME_CLASS_SHARE and self.lenders[sample.label]
            lenders = same or self.lenders["neutral"]
            lender = lenders[random.integers(len(lenders))]
            sample = replace(sample, text=lender.text, text_features=lender.text_features)
        if random.random() < settings.restyle:
            sample = replace(sample, text=restyled(sample.text))
        if random.random() < 2 * settings.modality_dropout and all(sample.stream(s) is not None for s in STREAMS):
            sample = sample.without(STREAMS[random.integers(2)])
        if self.timbres:
            sample = self.timbres.swapped(sample, settings.timbre, random)
        if settings.augment:
            shaken: dict = {name: self.shake(sample.stream(name), name, random) for name in self.deviations}
            sample = replace(sample, **shaken)
        return sample

    def shake(self, rows: np.ndarray | None, name: str, random: np.random.Generator) -> np.ndarray | None:
        """Trims both ends, and adds an offset, as another speaker or room would, and noise."""
        if rows is None:
            return None
        head, tail = random.integers(len(rows) // 5 + 1, size=2)
        rows = rows[head : len(rows) - tail]
        noise = random.standard_normal((len(rows) + 1, rows.shape[1]), np.float32)
        return rows + self.settings.augment * self.deviations[name] * (noise[0] + noise[1:] / 2)
