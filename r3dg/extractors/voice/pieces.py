"""Divides speech into pieces that are long enough to know a voice by, and likely to hold only one."""

from itertools import pairwise

import numpy as np

from r3dg.extractors.timing import STEP_RATE, STEP_SAMPLES, Window, runs, step_count

# In steps of 20 ms.
LONGEST, SHORTEST = 100, 35
LEAST = 12  # a blip of less tells nothing
DIP = 7  # the length over which a pause is looked for


def pieces(window: Window, samples: np.ndarray) -> np.ndarray:
    """Starts and ends (pieces, 2) in seconds. People take over in pauses, so the cuts lie at the quietest moments."""
    padded = np.pad(samples, (0, step_count(len(samples)) * STEP_SAMPLES - len(samples)))
    energies = np.square(padded).reshape(-1, STEP_SAMPLES).mean(axis=1)
    levels = np.convolve(
        np.pad(np.log(energies + 1e-4 * energies.mean() + 1e-12), DIP // 2, "edge"), np.ones(DIP), "valid"
    )
    edges = [
        pair
        for first, past in runs(window.voiced_steps)
        if past - first >= LEAST
        for pair in pairwise([first, *_cuts(levels, first, past), past])
    ]
    return window.start + np.reshape(edges, (-1, 2)) / STEP_RATE


def _cuts(levels: np.ndarray, first: int, past: int) -> list[int]:
    if past - first <= LONGEST:
        return []
    cut = first + SHORTEST + int(levels[first + SHORTEST : past - SHORTEST].argmin())
    return [*_cuts(levels, first, cut), cut, *_cuts(levels, cut, past)]
