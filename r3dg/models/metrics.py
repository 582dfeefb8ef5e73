"""The paper's metrics and MMSA's, with bootstrap intervals."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 1000
MANY_GROUPS = 20
Metrics = Callable[[np.ndarray, np.ndarray], dict[str, float]]


class Estimate(NamedTuple):
    value: float
    low: float  # of the 95% interval
    high: float


def confusion(predicted: np.ndarray, true: np.ndarray, classes: int) -> np.ndarray:
    """Counts, with a row for each true class."""
    return np.bincount(true.astype(int) * classes + predicted, minlength=classes**2).reshape(classes, classes)


def classification(predicted: np.ndarray, true: np.ndarray, classes: Sequence[str]) -> dict[str, float]:
    counts = confusion(predicted, true, len(classes))
    support, claimed = counts.sum(axis=1), counts.sum(axis=0)
    with np.errstate(invalid="ignore"):
        f1 = 2 * counts.diagonal() / (support + claimed)  # NaN for a class that occurs on neither side
        return {
            "accuracy": counts.trace() / support.sum(),
            "weighted_f1": np.nansum(f1 * support) / support.sum(),
            "macro_f1": np.nansum(f1) / np.isfinite(f1).sum(),
            "mean_recall": np.nansum(counts.diagonal() / support) / np.count_nonzero(support),
            **{f"f1_{name}": value for name, value in zip(classes, f1, strict=True)},
        }


def _binary(name: str, predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    scores = classification(predicted, true, ("negative", "positive"))
    return {f"{name}acc2": scores["accuracy"], f"{name}f1": scores["weighted_f1"]}


def _errors(predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    spread = predicted.std() * true.std()
    covariance = np.mean((predicted - predicted.mean()) * (true - true.mean()))
    return {"mae": np.abs(predicted - true).mean(), "corr": covariance / spread if spread else np.nan}


def sentiment(predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """For labels in −3..3, as MOSI and MOSEI have."""
    scores = _errors(predicted, true) | _binary("has0_", predicted >= 0, true >= 0)
    scores |= _binary("non0_", predicted[true != 0] > 0, true[true != 0] > 0)
    for limit in (2, 3):
        scores[f"acc{2 * limit + 1}"] = np.mean(
            predicted.clip(-limit, limit).round() == true.clip(-limit, limit).round()
        )
    return scores


def sims(predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """For labels in −1..1, as CH-SIMS has."""
    predicted, true = predicted.clip(-1, 1), true.clip(-1, 1)
    scores = _errors(predicted, true) | _binary("", predicted > 0, true > 0)
    for edges in ((-0.1, 0.1), (-0.7, -0.1, 0.1, 0.7)):
        scores[f"acc{len(edges) + 1}"] = np.mean(np.searchsorted(edges, predicted) == np.searchsorted(edges, true))
    return scores


def with_intervals(
    metrics: Callable[..., dict[str, float]], *columns: np.ndarray, groups: Sequence[str] = ()
) -> dict[str, Estimate]:
    """Percentile intervals over resampled groups, since a speaker's utterances are not independent.

    A few groups can agree by luck, so then an interval also spans that over resampled utterances.
    A metric that the data leaves undefined is left out.
    """
    random, count = np.random.default_rng(0), len(columns[0])
    units = np.unique(groups, return_inverse=True)[1] if len(groups) else np.arange(count)
    members = np.split(np.argsort(units, kind="stable"), np.cumsum(np.bincount(units))[:-1])

    def by_group() -> np.ndarray:
        return np.concatenate([members[unit] for unit in random.integers(len(members), size=len(members))])

    def by_utterance() -> np.ndarray:
        return random.integers(count, size=count)

    ways = (
        [by_utterance]
        if len(members) == count
        else [by_group]
        if len(members) >= MANY_GROUPS
        else [by_group, by_utterance]
    )
    draws = [
        [metrics(*(column[rows] for column in columns)) for rows in (way() for _ in range(RESAMPLES))] for way in ways
    ]
    estimates = {}
    for name, value in metrics(*columns).items():
        if np.isfinite(value):
            ends = [np.nanpercentile([value, *(draw[name] for draw in some)], [2.5, 97.5]) for some in draws]
            estimates[name] = Estimate(float(value), float(np.min(ends)), float(np.max(ends)))
    return estimates
