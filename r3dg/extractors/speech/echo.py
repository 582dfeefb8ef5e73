"""Finds where a channel holds only the echo of another: a quieter copy of its sound, at once or a little later.

It works on energies (steps, channels), as `channels.envelopes` gives them.
"""

from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

RANGE_DB = 55  # what lies further below a channel's loud moments counts as silence
TALKING_DB = 25  # a channel's own sound lies within this much of its loud moments
LOUD_DB = 8  # and an echo's gain is measured within this much
MAX_LAG_STEPS = 60  # an echo, or another microphone's signal, may reach the recorder this much later
SHARED_CORRELATION = 0.12  # more than this, beyond chance, means that two channels hear the same thing
CHANCE_DEVIATIONS = 3.5
MAX_CHANGE = 3  # of the log energy, so that one sudden start out of silence cannot make a correlation

ECHO_DB = 8  # an echo is at least this much quieter; a louder copy cannot be told from the channel's own speech
MIN_ECHO_STEPS = 2  # and this much later; a copy that comes sooner is ordinary stereo, or was mixed in on purpose
MARGIN_DB = 6  # a channel's own speech exceeds the echo by this much
EARLY_STEPS, RINGING_STEPS = 2, 10  # by which an echo may come before its lag, and last after it
MIN_OWN_STEPS = 3  # of a channel's own speech, within `NEAR_STEPS` on either side, for a step to be kept
NEAR_STEPS = 12


class Copy(NamedTuple):
    """One channel's sound, as another channel hears it."""

    source: int
    channel: int
    lag_steps: int
    gain: float  # of the energy
    shares_loud_parts: bool  # False if they share only a background, such as the film under a commentary

    @property
    def may_be_echo(self) -> bool:
        return self.shares_loud_parts and self.gain <= _ratio(-ECHO_DB)


def copies(energies: np.ndarray) -> Iterator[Copy]:
    """Yields a copy wherever one channel's level rises and falls with another's.

    Only the steps at which the source talks count, so the echo of someone who says little is found too.
    """
    loud_energies = np.percentile(energies, 99, axis=0)
    padded = np.pad(energies, ((0, MAX_LAG_STEPS + 2), (0, 0)), "edge")
    levels = np.log(padded + loud_energies * _ratio(-RANGE_DB) + 1e-12)
    changes = (levels[2:] - levels[:-2]).clip(-MAX_CHANGE, MAX_CHANGE)
    is_talking = np.maximum(energies[2:], energies[:-2]) > loud_energies * _ratio(-TALKING_DB)
    for source, channel in permutations(range(energies.shape[1]), 2):
        steps = np.flatnonzero(is_talking[:, source])
        if not len(steps):
            continue
        leading = changes[steps, source]
        correlations = [_cosine(leading, changes[steps + lag, channel]) for lag in range(MAX_LAG_STEPS + 1)]
        lag = int(np.argmax(correlations))
        if correlations[lag] > SHARED_CORRELATION + CHANCE_DEVIATIONS / np.sqrt(len(steps)):
            loud_steps = np.flatnonzero(energies[:, source] > loud_energies[source] * _ratio(-LOUD_DB))
            gains = padded[loud_steps + lag, channel] / energies[loud_steps, source]
            loud_correlation = _cosine(changes[loud_steps, source], changes[loud_steps + lag, channel])
            yield Copy(source, channel, lag, float(np.median(gains)), loud_correlation > SHARED_CORRELATION)


def echo_steps(energies: np.ndarray, *, with_bleed: bool) -> np.ndarray:
    """Returns whether each channel holds nothing but an echo at each step (steps, channels).

    `with_bleed` also counts what two microphones in one room pick up of each other's speakers, which has no lag.
    """
    quiet_copies = {(copy.source, copy.channel): copy for copy in copies(energies) if copy.may_be_echo}
    echo_energies = np.zeros_like(energies)
    for copy in quiet_copies.values():
        is_mutual = (copy.channel, copy.source) in quiet_copies
        if copy.lag_steps >= MIN_ECHO_STEPS or (with_bleed and is_mutual):
            delayed = np.pad(energies[:, copy.source], (copy.lag_steps, 0))[: len(energies)]
            echo_energies[:, copy.channel] += copy.gain * _around(delayed, RINGING_STEPS, EARLY_STEPS).max(axis=1)

    is_echo = np.zeros(energies.shape, bool)
    for channel in np.flatnonzero(echo_energies.any(axis=0)):
        own, echo = energies[:, channel], echo_energies[:, channel]
        silence = np.percentile(own, 99) * _ratio(-TALKING_DB)
        is_own_speech = own > np.maximum(echo * _ratio(MARGIN_DB), silence)
        is_near_own_speech = _around(is_own_speech, NEAR_STEPS, NEAR_STEPS).sum(axis=1) >= MIN_OWN_STEPS
        is_echo[:, channel] = (own < echo * _ratio(MARGIN_DB)) & ~is_near_own_speech
    return is_echo


def _around(values: np.ndarray, before: int, after: int) -> np.ndarray:
    """Returns, for each step, the values from `before` steps earlier to `after` steps later."""
    return sliding_window_view(np.pad(values, (before, after)), before + 1 + after)


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))


def _ratio(decibels: float) -> float:
    return 10 ** (decibels / 10)
