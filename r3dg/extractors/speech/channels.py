"""Tells whether a recording's channels or tracks hold different sound, as when each person has their own line."""

from collections.abc import Iterable
from itertools import permutations

import numpy as np

from r3dg.extractors.timing import STEP_RATE, STEP_SAMPLES

RANGE_DB = 55  # what lies further below a channel's loud moments counts as silence
UNUSED_SHARE = 1e-6  # a channel with less of the loudest channel's energy is not in use
TALKING_DB = 25  # a channel's own sound lies within this much of its loud moments
MAX_LAG_STEPS = 35  # an echo, or another microphone's signal, may reach the recorder this much later
SHARED_CORRELATION = 0.12  # more than this, beyond chance, means that two channels hear the same thing
CHANCE_DEVIATIONS = 3
# Channels are copies once they have correlated this well for this long, and for most of the sound so far.
COPY_CORRELATION, COPY_SECONDS, COPY_SHARE = 0.9, 5, 0.9


def envelopes(blocks: Iterable[np.ndarray]) -> np.ndarray | None:
    """Returns each channel's energy at each step (steps, channels), or None as soon as they turn out to be copies."""
    parts = []
    leftover = None  # samples that did not fill a step
    total_steps = copied_steps = 0
    for block in blocks:
        if not len(block):
            continue
        samples = block.reshape(len(block), -1)
        if leftover is not None:
            samples = np.concatenate([leftover, samples])
        steps = len(samples) // STEP_SAMPLES
        channels = samples.shape[1]
        samples, leftover = np.split(samples, [steps * STEP_SAMPLES])
        parts.append(np.square(samples).reshape(steps, STEP_SAMPLES, channels).mean(axis=1))
        total_steps += steps
        if channels > 1 and _are_copies(samples):
            copied_steps += steps
            if copied_steps >= max(COPY_SECONDS * STEP_RATE, COPY_SHARE * total_steps):
                return None
    return np.concatenate(parts) if parts else None


def _are_copies(samples: np.ndarray) -> bool:
    """Returns whether every channel of `samples` (samples, channels) follows the first."""
    products = samples.T @ samples
    energies = products.diagonal()
    return bool((np.abs(products[0]) > COPY_CORRELATION * np.sqrt(energies[0] * energies)).all())


def in_use(energies: np.ndarray) -> list[int]:
    """Returns the channels that are not silent, given their energies (steps, channels)."""
    totals = energies.sum(axis=0)
    return np.flatnonzero(totals > UNUSED_SHARE * totals.max()).tolist()


def are_independent(energies: np.ndarray) -> bool:
    """Returns whether no two channels rise and fall together, given their energies (steps, channels).

    Microphones in one room all hear everyone, so theirs do, and so do lines with an echo. Those are better mixed.
    """
    loud_energies = np.percentile(energies, 99, axis=0)
    levels = np.log(energies + loud_energies * 10 ** (-RANGE_DB / 10) + 1e-12)
    changes = levels[2:] - levels[:-2]
    is_talking = np.maximum(energies[2:], energies[:-2]) > loud_energies * 10 ** (-TALKING_DB / 10)
    return not any(
        _follows(changes[:, other], changes[:, source], np.flatnonzero(is_talking[:, source]))
        for source, other in permutations(range(energies.shape[1]), 2)
    )


def _follows(changes: np.ndarray, source_changes: np.ndarray, steps: np.ndarray) -> bool:
    """Returns whether a channel's level changes as the source's does at these steps, at once or a little later.

    Only the steps at which the source talks count, so the echo of someone who says little is found too.
    """
    if not len(steps):
        return False
    leading = source_changes[steps]
    changes = np.pad(changes, (0, MAX_LAG_STEPS))
    least_correlation = SHARED_CORRELATION + CHANCE_DEVIATIONS / np.sqrt(len(steps))
    for lag in range(MAX_LAG_STEPS + 1):
        following = changes[steps + lag]
        if leading @ following > least_correlation * np.linalg.norm(leading) * np.linalg.norm(following):
            return True
    return False
