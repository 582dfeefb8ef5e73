"""Whether a recording's channels or tracks hold different sound, as when each person has a line of their own."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np

from r3dg.extractors.timing import STEP_RATE, STEP_SAMPLES

RANGE_DB = 45  # what lies further below a channel's loud moments counts as silence
UNUSED = 1e-6  # of the loudest channel's energy
LAG_STEPS = 10  # one microphone may reach the recorder this much later than another
SHARED = 0.12  # more correlation, beyond chance, means that both hear the same thing
COPY_SECONDS, COPY = 5, 0.9  # this much sound with this correlation between all channels settles it


def envelopes(blocks: Iterable[np.ndarray]) -> np.ndarray | None:
    """Each channel's energy at each step (steps, channels). None as soon as they turn out to be copies."""
    parts, held, copied_steps = [], None, 0
    for block in filter(len, blocks):
        block = block.reshape(len(block), -1)
        held = block if held is None else np.concatenate([held, block])
        whole, held = np.split(held, [len(held) // STEP_SAMPLES * STEP_SAMPLES])
        parts.append(np.square(whole).reshape(-1, STEP_SAMPLES, whole.shape[1]).mean(axis=1))
        if whole.shape[1] > 1 and _are_copies(whole):
            copied_steps += len(parts[-1])
            if copied_steps >= max(COPY_SECONDS * STEP_RATE, 0.9 * sum(map(len, parts))):
                return None
    return np.concatenate(parts) if parts else None


def _are_copies(channels: np.ndarray) -> bool:
    products = channels.T @ channels
    energies = products.diagonal()
    return bool((np.abs(products[0]) > COPY * np.sqrt(energies[0] * energies)).all())


def in_use(energies: np.ndarray) -> list[int]:
    totals = energies.sum(axis=0)
    return np.flatnonzero(totals > UNUSED * totals.max()).tolist()


def are_independent(energies: np.ndarray) -> bool:
    """Microphones in one room all hear everyone, so their levels rise and fall together. Those are better mixed."""
    floors = np.percentile(energies, 99, axis=0) * 10 ** (-RANGE_DB / 10) + 1e-12
    levels = np.log(energies + floors)
    changes = levels[2:] - levels[:-2]
    changes /= np.linalg.norm(changes, axis=0) + 1e-9
    chance = 3 / np.sqrt(max(len(changes), 1))
    return all(
        np.roll(first, lag) @ second < SHARED + chance
        for first, second in combinations(changes.T, 2)
        for lag in range(-LAG_STEPS, LAG_STEPS + 1)
    )
