"""Sums up scores by recording, speaker and stretch of time. Each utterance is weighted by its duration."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from r3dg.errors import UsageError
from r3dg.formats.layout import Layout
from r3dg.records import Score, Utterance, is_numbered

MIN_CLUSTERS = 3  # recordings, or else utterances, that a confidence interval needs
SCALE_LIMIT = 3.0  # the scale runs from minus this to plus this, and an interval ends with it
DECIMALS = 3
SHOWN_CLASSES = 3
# The 97.5th percentile of Student's t, by degrees of freedom.
T_PERCENTILES = {math.inf: 1.960, 30: 2.042, 10: 2.228, 5: 2.571, 3: 3.182, 2: 4.303, 1.5: 6.017, 1: 12.706}
Line = dict[str, Any]  # a row of a summary, or one of its quotes, by column


class WeightedRow(NamedTuple):
    """An utterance, and how many of its seconds fall into a group."""

    row: Utterance
    seconds: float


def grouped(
    rows: Sequence[Utterance], by: Sequence[str], every: float | None
) -> Iterator[tuple[Line, list[WeightedRow]]]:
    """Groups the rows by the columns in `by` and, if `every` is given, by stretches of that many seconds.

    Yields each group's identifying columns and its utterances.
    """
    input_titles = {title.casefold(): title for row in rows for title in row.columns}
    if rows:
        _check_columns_exist(by, input_titles)
    taken = {"from", "to"} & set(by)
    if every and taken:
        raise UsageError(f"--by {min(taken)} cannot go with --every, which has a column of that name. Rename yours.")
    mixes_recordings = "video" not in by and len({row.video for row in rows}) > 1

    groups: dict[tuple, dict[int, list[WeightedRow]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        speaker = row.speaker
        if mixes_recordings and speaker and is_numbered(speaker):  # S1 is another person in each recording
            speaker = f"{speaker} in {row.video}"
        fields = {"video": row.video, "speaker": speaker, "language": row.language}
        key = tuple(fields[name] if name in fields else row.columns.get(input_titles[name.casefold()]) for name in by)
        for stretch, seconds in _seconds_by_stretch(row, every):
            groups[key][stretch].append(WeightedRow(row, seconds))

    for key, stretches in groups.items():
        for stretch, members in sorted(stretches.items()):
            columns: Line = dict(zip(by, key, strict=True))
            if every:
                columns |= {"from": stretch * every, "to": (stretch + 1) * every}
            yield columns, members


def _check_columns_exist(by: Sequence[str], input_titles: Iterable[str]) -> None:
    known = ["video", "speaker", "language", *input_titles]
    for name in by:
        if name.casefold() not in known:
            raise UsageError(f"--by {name} is no column. Use {', '.join(known)}.")


def _seconds_by_stretch(row: Utterance, every: float | None) -> Iterator[tuple[int, float]]:
    """Yields the number of each stretch that an utterance lies in, and its seconds there."""
    if not every:
        yield 0, row.end - row.start
        return
    for stretch in range(int(row.start // every), math.ceil(row.end / every)):
        yield stretch, min(row.end, (stretch + 1) * every) - max(row.start, stretch * every)


def figures(members: Sequence[WeightedRow], layout: Layout) -> Line:
    """Returns a group's size and, for each model, its mean or commonest class and each label's share of the time."""
    line: Line = {"utterances": len(members), "seconds": sum(member.seconds for member in members)}
    for model in layout.models:
        line |= _model_figures(members, model, layout)
    return {name: round(value, DECIMALS) if isinstance(value, float) else value for name, value in line.items()}


def _model_figures(members: Sequence[WeightedRow], model: str, layout: Layout) -> Line:
    scored = [member for member in members if has_score(member.row, model) and member.seconds > 0]
    seconds_by_label: dict[str | None, float] = defaultdict(float)
    for member in scored:
        seconds_by_label[member.row.scores[model].label] += member.seconds

    line: Line = {}
    if layout.models[model]:
        line[model] = max(seconds_by_label, key=lambda label: seconds_by_label[label], default=None)
    else:
        line[model], line[f"{model}_low"], line[f"{model}_high"] = _mean_with_interval(scored, model)
    has_labels = scored and None not in seconds_by_label
    total_seconds = sum(seconds_by_label.values())
    for label in layout.labels(model):
        line[f"{model}_{label}"] = seconds_by_label.get(label, 0) / total_seconds if has_labels else None
    return line


def has_score(row: Utterance, model: str) -> bool:
    return row.scores.get(model, Score()).score is not None


def describe_figures(line: Line, model: str, classes: Sequence[str]) -> str:
    """Returns one model's `figures` as text: the mean with its interval, or the commonest classes."""
    if line[model] is None:
        return "no score"
    if classes:
        fractions = sorted(((line[f"{model}_{name}"], name) for name in classes), reverse=True)
        return ", ".join(f"{fraction:.0%} {name}" for fraction, name in fractions[:SHOWN_CLASSES] if fraction)
    mean, low, high = line[model], line[f"{model}_low"], line[f"{model}_high"]
    if low is None:
        return f"{mean:+z.2f}"
    return f"{mean:+z.2f} ({low:+z.2f} to {high:+z.2f})"


def _mean_with_interval(members: Sequence[WeightedRow], model: str) -> tuple[float | None, float | None, float | None]:
    """Returns the weighted mean of a model's scores, and the two ends of its 95% confidence interval."""
    if not members:
        return None, None, None
    scores = [member.row.scores[model].score or 0 for member in members]
    weights = np.array([member.seconds for member in members], float)
    weights /= weights.sum()
    mean = float(weights @ scores)
    margin = _margin(np.array(scores) - mean, weights, [member.row.video for member in members])
    if margin is None:
        return mean, None, None
    limit = max(SCALE_LIMIT, *map(abs, scores))
    return mean, max(mean - margin, -limit), min(mean + margin, limit)


def _margin(residuals: np.ndarray, weights: np.ndarray, videos: Sequence[str]) -> float | None:
    """Returns the 95% margin of a weighted mean, or None if there is too little data. The weights add up to 1.

    The variance is taken between recordings if there are enough of them, or else between utterances.
    """
    recordings, clusters = np.unique(videos, return_inverse=True)
    if len(recordings) < MIN_CLUSTERS:
        if len(residuals) < MIN_CLUSTERS:
            return None
        clusters = np.arange(len(residuals))
    cluster_weights = np.bincount(clusters, weights)
    cluster_residuals = np.bincount(clusters, weights * residuals)
    effective_clusters = 1 / np.square(cluster_weights).sum()  # fewer than there are, if their weights are unequal
    degrees = max(effective_clusters - 1, 1)
    variance = np.square(cluster_residuals).sum() * (degrees + 1) / degrees
    return float(students_t(degrees) * np.sqrt(variance))


def students_t(degrees_of_freedom: float) -> float:
    """Returns the 97.5th percentile of Student's t, to within 1%."""
    inverse_degrees = [1 / degrees for degrees in T_PERCENTILES]
    log_percentiles = np.log(list(T_PERCENTILES.values()))
    return float(np.exp(np.interp(1 / degrees_of_freedom, inverse_degrees, log_percentiles)))
