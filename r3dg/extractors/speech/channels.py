"""Tells whether a recording's channels or tracks hold different sound, as when each person has their own line."""

from collections.abc import Iterable

import numpy as np

from r3dg.extractors.speech import echo
from r3dg.extractors.timing import STEP_RATE, STEP_SAMPLES, Runs, runs

UNUSED_SHARE = 1e-6  # a channel with less of the loudest channel's energy is not in use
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


def echoes_if_separate(energies: np.ndarray, *, with_bleed: bool) -> list[Runs] | None:
    """Returns each channel's runs of steps that hold only another's echo, given their energies (steps, channels).

    Returns None if two channels hear the same even without those, as microphones in one room do.
    """
    is_echo = echo.echo_steps(energies, with_bleed=with_bleed)
    if any(echo.copies(np.where(is_echo, 0, energies))):
        return None
    return [runs(channel) for channel in is_echo.T]
