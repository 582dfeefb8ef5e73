"""Loudness within a window: speech that is too quiet to be heard, and the quietest places to cut at."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from r3dg.extractors.timing import SAMPLE_RATE, STEP_SAMPLES, runs, step_count

QUIET = 0.14  # of the loud speech's level: 17 dB below it
DIP_STEPS = 31  # a shorter dip is part of the speech around it
MIN_QUIET_STEPS = 25  # a shorter stretch is mostly the soft end of a sentence
MAX_GAIN = 100


def levelled(samples: np.ndarray, speech: np.ndarray) -> np.ndarray:
    """Raises speech that is much quieter than its neighbours, which Whisper and wav2vec2 would take for background.

    `speech` says which steps may be raised. If none needs it, the same array is returned.
    """
    padded = np.pad(samples, (0, step_count(len(samples)) * STEP_SAMPLES - len(samples)))
    levels = _without_dips(np.sqrt(np.square(padded).reshape(-1, STEP_SAMPLES).mean(axis=1)) + 1e-9)
    loud = np.percentile(levels, 98)
    gains = np.ones(len(levels), np.float32)
    for first, past in runs(speech & (levels < QUIET * loud)):
        if past - first >= MIN_QUIET_STEPS:
            own = levels[first:past]
            gains[first:past] = np.minimum(loud / 2 / np.maximum(own, np.percentile(own, 75)), MAX_GAIN)
    if (gains == 1).all():
        return samples
    centres = (np.arange(len(gains)) + 0.5) * STEP_SAMPLES
    return (samples * np.interp(np.arange(len(samples)), centres, gains)).astype(np.float32)


def _without_dips(levels: np.ndarray) -> np.ndarray:
    """A running maximum and then a running minimum: the gaps between syllables close, and a turn's edge stays."""
    half = DIP_STEPS // 2
    highest = sliding_window_view(np.pad(levels, 2 * half), DIP_STEPS).max(axis=1)
    return sliding_window_view(highest, DIP_STEPS).min(axis=1)


def quietest_middle(samples: np.ndarray) -> int:
    """The centre of the quietest fifth of a second in the middle third."""
    span, third = SAMPLE_RATE // 5, len(samples) // 3
    energy = np.cumsum(np.square(samples[third : 2 * third], dtype=np.float64))
    return third + span // 2 + int((energy[span:] - energy[:-span]).argmin())


def phrases(samples: np.ndarray, longest_seconds: float) -> list[np.ndarray]:
    """The sound in parts of whole steps, halved where it is quietest until they are short enough."""
    if len(samples) <= longest_seconds * SAMPLE_RATE:
        return [samples]
    halves = np.split(samples, [quietest_middle(samples) // STEP_SAMPLES * STEP_SAMPLES])
    return [part for half in halves for part in phrases(half, longest_seconds)]
