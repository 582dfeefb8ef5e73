"""Loudness within a window: speech that is too quiet to be heard, and the quietest places to cut at."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from r3dg.extractors.timing import SAMPLE_RATE, STEP_SAMPLES, runs, step_energies

QUIET_SHARE = 0.14  # of the loud speech's level: 17 dB below it
DIP_STEPS = 31  # a shorter dip is part of the speech around it
MIN_QUIET_STEPS = 25  # a shorter stretch is mostly the soft end of a sentence
MAX_GAIN = 100


def levelled(samples: np.ndarray, speech: np.ndarray) -> np.ndarray:
    """Raises speech that is much quieter than its neighbours, which Whisper and wav2vec2 would take for background.

    `speech` says which steps may be raised. If none needs it, the same array is returned.
    """
    levels = _without_dips(np.sqrt(step_energies(samples)) + 1e-9)
    loud_level = np.percentile(levels, 98)
    gains = np.ones(len(levels), np.float32)
    for first, past in runs(speech & (levels < QUIET_SHARE * loud_level)):
        if past - first >= MIN_QUIET_STEPS:
            quiet_levels = levels[first:past]
            floored_levels = np.maximum(quiet_levels, np.percentile(quiet_levels, 75))
            gains[first:past] = np.minimum(loud_level / 2 / floored_levels, MAX_GAIN)
    if (gains == 1).all():
        return samples
    step_centres = (np.arange(len(gains)) + 0.5) * STEP_SAMPLES
    sample_gains = np.interp(np.arange(len(samples)), step_centres, gains)
    return (samples * sample_gains).astype(np.float32)


def _without_dips(levels: np.ndarray) -> np.ndarray:
    """Takes a running maximum and then a running minimum, which fills gaps between syllables but keeps edges sharp."""
    half = DIP_STEPS // 2
    highest = sliding_window_view(np.pad(levels, 2 * half), DIP_STEPS).max(axis=1)
    return sliding_window_view(highest, DIP_STEPS).min(axis=1)


def quietest_middle(samples: np.ndarray) -> int:
    """Returns the sample at the centre of the quietest fifth of a second in the middle third."""
    length = SAMPLE_RATE // 5
    third = len(samples) // 3
    cumulative_energy = np.cumsum(np.square(samples[third : 2 * third], dtype=np.float64))
    energies = cumulative_energy[length:] - cumulative_energy[:-length]
    return third + length // 2 + int(energies.argmin())


def phrases(samples: np.ndarray, longest_seconds: float) -> list[np.ndarray]:
    """Halves the sound where it is quietest, between two steps, until every part is short enough."""
    if len(samples) <= longest_seconds * SAMPLE_RATE:
        return [samples]
    cut = quietest_middle(samples) // STEP_SAMPLES * STEP_SAMPLES
    return phrases(samples[:cut], longest_seconds) + phrases(samples[cut:], longest_seconds)
