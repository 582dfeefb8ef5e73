"""Gives a training utterance another speaker's timbre and microphone, and keeps its emotion.

Emotional speech is recorded in a few studios and calm speech everywhere else, so a model learns the studio unless
each is also heard in the other's voice.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from r3dg.errors import DataError
from r3dg.models.samples import Sample
from r3dg.records import NEUTRAL, polarity_of
from r3dg.training.compose import Lottery


class Timbres:
    def __init__(self, samples: Sequence[Sample]) -> None:
        voiced = [sample for sample in samples if sample.stream("audio") is not None]
        self.of_speaker = _timbres(voiced)
        self.lenders = Lottery([sample for sample in voiced if polarity_of(sample.label) == NEUTRAL] or voiced)

    def swapped(self, sample: Sample, furthest: float, random: np.random.Generator) -> Sample:
        """Its audio features, moved towards a random calm speaker's by up to `furthest` of the way."""
        if sample.audio is None or sample.speaker not in self.of_speaker:
            return sample
        lender = self.lenders.draw(random)
        way = self.of_speaker[lender.speaker] - self.of_speaker[sample.speaker]
        return replace(sample, audio=sample.audio + random.uniform(0, furthest) * way)


def _timbres(samples: Sequence[Sample]) -> dict[object, np.ndarray]:
    """An utterance's mean is taken for its speaker's timbre plus its mood's effect, and both are fitted together."""
    rows: dict[object, list[int]] = {}
    for row, sample in enumerate(samples):
        rows.setdefault(sample.speaker, []).append(row)

    def within_speakers(values: np.ndarray) -> np.ndarray:
        return np.concatenate([values[own] - values[own].mean(axis=0) for own in rows.values()])

    means = np.array([np.mean(sample.audio, axis=0, dtype=np.float64) for sample in samples])  # type: ignore[arg-type]
    names, numbers = np.unique([polarity_of(sample.label) for sample in samples], return_inverse=True)
    moods = np.eye(len(names))[numbers]
    if not within_speakers(moods).any():
        raise DataError("--timbre needs speakers with more than one label. Add a speaker column, or drop the option.")
    effects = np.linalg.lstsq(within_speakers(moods), within_speakers(means), rcond=1e-8)[0]
    plain = means - moods @ effects
    return {speaker: plain[own].mean(axis=0).astype(np.float32) for speaker, own in rows.items()}
