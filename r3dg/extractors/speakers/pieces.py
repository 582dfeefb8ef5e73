"""Divides speech into pieces that are long enough to recognise a speaker by, and likely to hold only one."""

from itertools import pairwise

import numpy as np

from r3dg.extractors.timing import STEP_RATE, Window, runs, step_energies

# In steps of 20 ms.
MAX_PIECE_STEPS = 100
MIN_CUT_PIECE_STEPS = 35  # a cut leaves at least this much on each side
MIN_PIECE_STEPS = 12  # a shorter run of speech tells nothing
PAUSE_STEPS = 7  # the length over which a pause is looked for


def speaker_pieces(window: Window, samples: np.ndarray) -> np.ndarray:
    """Returns the pieces' starts and ends (pieces, 2), in seconds.

    People take over from each other in pauses, so the cuts lie at the quietest moments.
    """
    levels = _smoothed_levels(samples)
    pieces: list[tuple[int, int]] = []
    for first, past in runs(window.voiced_steps):
        if past - first >= MIN_PIECE_STEPS:
            pieces += pairwise([first, *_cuts(levels, first, past), past])
    return window.start + np.reshape(pieces, (-1, 2)) / STEP_RATE


def _smoothed_levels(samples: np.ndarray) -> np.ndarray:
    """Returns, for each step, the sum of the log energies of the steps around it."""
    energies = step_energies(samples)
    log_energies = np.log(energies + 1e-4 * energies.mean() + 1e-12)
    return np.convolve(np.pad(log_energies, PAUSE_STEPS // 2, "edge"), np.ones(PAUSE_STEPS), "valid")


def _cuts(levels: np.ndarray, first: int, past: int) -> list[int]:
    if past - first <= MAX_PIECE_STEPS:
        return []
    earliest = first + MIN_CUT_PIECE_STEPS
    cut = earliest + int(levels[earliest : past - MIN_CUT_PIECE_STEPS].argmin())
    return [*_cuts(levels, first, cut), cut, *_cuts(levels, cut, past)]
