"""The paper's metrics and MMSA's, with bootstrap intervals."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 1000
ENOUGH_GROUPS = 20  # for an interval from resampled groups alone
Metrics = Callable[[np.ndarray, np.ndarray], dict[str, float]]


class Estimate(NamedTuple):
    """A metric's value, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


def confusion(predicted: np.ndarray, true: np.ndarray, classes: int) -> np.ndarray:
    """Returns the confusion matrix, with a row for each true class and a column for each predicted one."""
    return np.bincount(true.astype(int) * classes + predicted, minlength=classes**2).reshape(classes, classes)


def classification(predicted: np.ndarray, true: np.ndarray, classes: Sequence[str]) -> dict[str, float]:
    """Returns accuracy, recall and F1 scores. `predicted` and `true` are indices into `classes`."""
    counts = confusion(predicted, true, len(classes))
    support = counts.sum(axis=1)
    times_predicted = counts.sum(axis=0)
    with np.errstate(invalid="ignore"):
        f1 = 2 * counts.diagonal() / (support + times_predicted)  # NaN for a class that occurs on neither side
        return {
            "accuracy": counts.trace() / support.sum(),
            "weighted_f1": np.nansum(f1 * support) / support.sum(),
            "macro_f1": np.nansum(f1) / np.isfinite(f1).sum(),
            "mean_recall": np.nansum(counts.diagonal() / support) / np.count_nonzero(support),
            **{f"f1_{name}": value for name, value in zip(classes, f1, strict=True)},
        }


def _binary(predicted: np.ndarray, true: np.ndarray, prefix: str = "") -> dict[str, float]:
    scores = classification(predicted, true, ("negative", "positive"))
    return {f"{prefix}acc2": scores["accuracy"], f"{prefix}f1": scores["weighted_f1"]}


def _regression(predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """Returns the mean absolute error and Pearson's correlation, which is NaN if either side is constant."""
    deviations = predicted.std() * true.std()
    covariance = np.mean((predicted - predicted.mean()) * (true - true.mean()))
    correlation = covariance / deviations if deviations else np.nan
    return {"mae": np.abs(predicted - true).mean(), "corr": correlation}


def sentiment(predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """Returns the metrics for labels in −3..3, as MOSI and MOSEI have."""
    scores = _regression(predicted, true)
    scores |= _binary(predicted >= 0, true >= 0, prefix="has0_")
    is_nonzero = true != 0
    scores |= _binary(predicted[is_nonzero] > 0, true[is_nonzero] > 0, prefix="non0_")
    for name, limit in (("acc5", 2), ("acc7", 3)):
        scores[name] = np.mean(predicted.clip(-limit, limit).round() == true.clip(-limit, limit).round())
    return scores


def sims(predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """Returns the metrics for labels in −1..1, as CH-SIMS has."""
    predicted, true = predicted.clip(-1, 1), true.clip(-1, 1)
    scores = _regression(predicted, true) | _binary(predicted > 0, true > 0)
    for name, bin_edges in (("acc3", (-0.1, 0.1)), ("acc5", (-0.7, -0.1, 0.1, 0.7))):
        scores[name] = np.mean(np.searchsorted(bin_edges, predicted) == np.searchsorted(bin_edges, true))
    return scores


def with_intervals(
    metrics: Callable[..., dict[str, float]], *columns: np.ndarray, groups: Sequence[str] = ()
) -> dict[str, Estimate]:
    """Returns `metrics(*columns)`, each with a bootstrap percentile interval. `groups` names each row's group.

    Whole groups are resampled, since a speaker's utterances are not independent. A few groups can agree by luck, so
    then the interval is widened to cover the one from resampled utterances too.
    A metric that the data leaves undefined is left out.
    """
    random = np.random.default_rng(0)
    row_count = len(columns[0])
    group_rows = _rows_by_group(groups, row_count)

    def resample_groups() -> np.ndarray:
        drawn = random.integers(len(group_rows), size=len(group_rows))
        return np.concatenate([group_rows[group] for group in drawn])

    def resample_utterances() -> np.ndarray:
        return random.integers(row_count, size=row_count)

    def bootstrap(resample: Callable[[], np.ndarray]) -> list[dict[str, float]]:
        results = []
        for _ in range(RESAMPLES):
            rows = resample()
            results.append(metrics(*(column[rows] for column in columns)))
        return results

    if len(group_rows) == row_count:
        bootstraps = [bootstrap(resample_utterances)]
    elif len(group_rows) >= ENOUGH_GROUPS:
        bootstraps = [bootstrap(resample_groups)]
    else:
        bootstraps = [bootstrap(resample_groups), bootstrap(resample_utterances)]

    estimates = {}
    for name, value in metrics(*columns).items():
        if not np.isfinite(value):
            continue
        intervals = []
        for results in bootstraps:
            resampled_values = [result[name] for result in results]
            intervals.append(np.nanpercentile([value, *resampled_values], [2.5, 97.5]))
        estimates[name] = Estimate(float(value), float(np.min(intervals)), float(np.max(intervals)))
    return estimates


def _rows_by_group(groups: Sequence[str], row_count: int) -> list[np.ndarray]:
    """Returns the row numbers of each group. Without `groups`, each row is a group of its own."""
    if len(groups):
        _, group_of_row = np.unique(groups, return_inverse=True)
    else:
        group_of_row = np.arange(row_count)
    group_ends = np.cumsum(np.bincount(group_of_row))
    return np.split(np.argsort(group_of_row, kind="stable"), group_ends[:-1])
