"""Gives a training utterance another speaker's timbre and microphone, and keeps its emotion.

Emotional speech is recorded in a few studios and calm speech everywhere else, so a model learns the studio unless
each kind is also heard with the other's timbre.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from r3dg.errors import DataError
from r3dg.models.samples import Sample
from r3dg.records import NEUTRAL, polarity_of
from r3dg.training.sampling import WeightedSampler


class Timbres:
    """Each speaker's timbre, as a vector among the audio features, estimated from the training samples."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        with_audio = [sample for sample in samples if sample.has("audio")]
        neutral = [sample for sample in with_audio if polarity_of(sample.label) == NEUTRAL]
        self.by_speaker = _estimate_timbres(with_audio)
        self.targets = WeightedSampler(neutral or with_audio)

    def swapped(self, sample: Sample, max_share: float, random: np.random.Generator) -> Sample:
        """Moves a sample's audio features towards a random calm speaker's timbre, by up to `max_share` of the way."""
        if sample.audio is None or sample.speaker not in self.by_speaker:
            return sample
        target = self.targets.draw(random)
        difference = self.by_speaker[target.speaker] - self.by_speaker[sample.speaker]
        return replace(sample, audio=sample.audio + random.uniform(0, max_share) * difference)


def _estimate_timbres(samples: Sequence[Sample]) -> dict[object, np.ndarray]:
    """Returns each speaker's timbre (D,).

    An utterance's mean features are modelled as its speaker's timbre plus an effect of its polarity, and both are
    fitted by least squares. A speaker's plain mean would include whatever emotion they show most.
    """
    rows_by_speaker: dict[object, list[int]] = {}
    for row, sample in enumerate(samples):
        rows_by_speaker.setdefault(sample.speaker, []).append(row)

    def centred_by_speaker(values: np.ndarray) -> np.ndarray:
        return np.concatenate([values[rows] - values[rows].mean(axis=0) for rows in rows_by_speaker.values()])

    means = np.array([np.mean(sample.audio, axis=0, dtype=np.float64) for sample in samples])  # type: ignore[arg-type]
    polarities, polarity_indices = np.unique([polarity_of(sample.label) for sample in samples], return_inverse=True)
    one_hot = np.eye(len(polarities))[polarity_indices]  # (samples, polarities)

    # Centring removes the timbres, and leaves the polarities' effects to be fitted alone.
    centred_one_hot = centred_by_speaker(one_hot)
    if not centred_one_hot.any():
        raise DataError("--timbre needs speakers with more than one label. Add a speaker column, or drop the option.")
    effects = np.linalg.lstsq(centred_one_hot, centred_by_speaker(means), rcond=1e-8)[0]  # (polarities, D)
    timbres = means - one_hot @ effects
    return {speaker: timbres[rows].mean(axis=0).astype(np.float32) for speaker, rows in rows_by_speaker.items()}
