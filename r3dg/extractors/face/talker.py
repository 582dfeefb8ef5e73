"""Which of the visible people says an utterance: the one whose mouth moves, and moves with the sound."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

MOUTH_RATE = 15.0  # Hz; at the crops' 5 Hz most syllables fall between frames
STILL = 0.042  # mean `mouth.activity`: posters and swaying photographs lie below, and talkers mostly far above
MIN_ROWS = 3  # with fewer, stillness proves nothing
LAG_DISCOUNT = 0.15  # for a match that needs the picture moved by one frame
# `synchrony` has about this spread. Beyond chance, its mean grows with the root of the frames for the talker.
SPREAD, TALKER_GAIN = 0.67, 0.1
CHANCE_LEAD = 0.75  # of a face that says something else, from taking the best of three lags
SIZE_WEIGHT = 1.0
CLEAR_LEAD = 1.0  # in log odds


@dataclass(frozen=True)
class Mouths:
    """One window's mouth movements: a row for each track at each time, ordered by track and then by time."""

    times: np.ndarray  # (rows,)
    owners: np.ndarray  # (rows,)
    motion: np.ndarray  # (rows, 36)
    sound: np.ndarray  # (rows, 60)


def is_still(activity: np.ndarray) -> bool:
    measured = activity[~np.isnan(activity)]
    return len(measured) >= MIN_ROWS and float(measured.mean()) < STILL


def levelled(rows: np.ndarray) -> np.ndarray:
    """Each column's change and then its size, on one scale, with outliers such as a passing hand held in."""

    def level(values: np.ndarray) -> np.ndarray:
        return np.tanh((values - values.mean(axis=0)) / (2 * values.std(axis=0) + 1e-6))

    changes = level(rows)
    return level(np.hstack([changes, np.abs(changes)]))


def synchrony(motion: np.ndarray, sound: np.ndarray, match: np.ndarray) -> float:
    """Evidence that a mouth made a sound. `match` (72, 120) predicts levelled sound changes from motion."""
    if len(motion) < MIN_ROWS:
        return 0.0
    predicted, heard = levelled(motion) @ match, levelled(sound)
    fits = [(np.roll(predicted, lag, axis=0) * heard).sum() / (1 + LAG_DISCOUNT * abs(lag)) for lag in (-1, 0, 1)]
    return float(max(fits) / np.sqrt(len(motion)))


def lip_odds(motion: np.ndarray, sound: np.ndarray, match: np.ndarray) -> float:
    """Log odds that the mouth made the sound, which add up over a speaker's utterances."""
    expected = TALKER_GAIN * np.sqrt(len(motion))
    return float(expected * (synchrony(motion, sound, match) - CHANCE_LEAD - expected / 2) / SPREAD**2)


def best_match(evidence: Mapping[int, float], heights: Mapping[int, float]) -> tuple[int, bool]:
    """The likeliest person, and whether the lead is clear. Size only tips a close call: posters are mostly small."""
    merit = {person: evidence[person] + SIZE_WEIGHT * float(np.log(heights[person])) for person in evidence}
    first, second = sorted(merit, key=lambda person: -merit[person])[:2]
    return first, min(merit[first] - merit[second], evidence[first] - evidence[second]) >= CLEAR_LEAD
