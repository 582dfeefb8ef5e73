"""Active speaker detection: which visible person's mouth moves, and moves with the sound."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

MOUTH_RATE = 15.0  # Hz; at the crops' 5 Hz most syllables fall between frames
STILL_ACTIVITY = 0.042  # mean `mouth.activity`: posters and swaying photographs lie below, speakers mostly far above
MIN_FRAMES = 3  # with fewer, neither stillness nor synchrony proves anything
LAG_DISCOUNT = 0.15  # for a match that needs the picture moved by one frame

# `synchrony` is modelled as a normal distribution.
SYNCHRONY_STD = 0.67
CHANCE_SYNCHRONY = 0.75  # its mean for a face that says something else, from taking the best of three lags
SPEAKER_GAIN = 0.1  # for the active speaker, the mean is higher by this times the square root of the frames

SIZE_WEIGHT = 1.0  # of a face's log height, in log odds
CLEAR_LEAD = 1.0  # in log odds


@dataclass(frozen=True)
class Mouths:
    """One window's mouth movements: a row for each face track at each time, ordered by track and then by time."""

    times: np.ndarray  # (rows,) seconds
    track_indices: np.ndarray  # (rows,) index of the track
    motion: np.ndarray  # (rows, 36) from `mouth.motion`
    sound: np.ndarray  # (rows, 60) from `mouth.sound_changes`


def is_still(activity: np.ndarray) -> bool:
    """Returns whether a mouth was measured often enough, and hardly moved."""
    measured = activity[~np.isnan(activity)]
    return len(measured) >= MIN_FRAMES and float(measured.mean()) < STILL_ACTIVITY


def standardised_changes(changes: np.ndarray) -> np.ndarray:
    """Turns (frames, N) into (frames, 2N): each column's changes and then their magnitudes, all on one scale."""
    signed = _soft_standardised(changes)
    return _soft_standardised(np.hstack([signed, np.abs(signed)]))


def _soft_standardised(values: np.ndarray) -> np.ndarray:
    """Standardises each column, and limits outliers such as a passing hand."""
    return np.tanh((values - values.mean(axis=0)) / (2 * values.std(axis=0) + 1e-6))


def synchrony(motion: np.ndarray, sound: np.ndarray, match: np.ndarray) -> float:
    """Returns how well a mouth's motion fits the sound. `match` (72, 120) predicts the sound's changes from motion."""
    if len(motion) < MIN_FRAMES:
        return 0.0
    predicted = standardised_changes(motion) @ match
    heard = standardised_changes(sound)
    fits = []
    for lag in (-1, 0, 1):
        agreement = (np.roll(predicted, lag, axis=0) * heard).sum()
        fits.append(agreement / (1 + LAG_DISCOUNT * abs(lag)))
    return float(max(fits) / np.sqrt(len(motion)))


def lip_log_odds(motion: np.ndarray, sound: np.ndarray, match: np.ndarray) -> float:
    """Returns the log odds that the mouth made the sound. They add up over a speaker's utterances."""
    expected_excess = SPEAKER_GAIN * np.sqrt(len(motion))
    excess = synchrony(motion, sound, match) - CHANCE_SYNCHRONY
    return float(expected_excess * (excess - expected_excess / 2) / SYNCHRONY_STD**2)


def likeliest_person(log_odds: Mapping[int, float], heights: Mapping[int, float]) -> tuple[int, bool]:
    """Returns the likeliest of two or more people, and whether their lead is clear.

    The height of their faces only tips a close call: faces on posters are mostly small.
    """
    scores = {person: log_odds[person] + SIZE_WEIGHT * float(np.log(heights[person])) for person in log_odds}
    best, runner_up = sorted(scores, key=lambda person: -scores[person])[:2]
    lead = min(scores[best] - scores[runner_up], log_odds[best] - log_odds[runner_up])
    return best, lead >= CLEAR_LEAD
