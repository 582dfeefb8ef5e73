"""Scores summed up by recording, speaker and stretch of time. Each utterance counts by its length."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from r3dg.errors import UsageError
from r3dg.formats.layout import Layout
from r3dg.records import Score, Utterance, is_numbered

LEAST_UNITS = 3  # for an interval
SCALE_LIMIT = 3.0  # an interval ends with the scale
DECIMALS = 3
SHOWN_CLASSES = 3
Line = dict[str, Any]


class Share(NamedTuple):
    """An utterance's part in a group."""

    row: Utterance
    seconds: float


def grouped(rows: Sequence[Utterance], by: Sequence[str], every: float | None) -> Iterator[tuple[Line, list[Share]]]:
    """Each group's own columns, with its utterances. One that spans two stretches counts in both, by its time there."""
    several = len({row.video for row in rows}) > 1
    groups: dict[tuple, dict[int, list[Share]]] = defaultdict(lambda: defaultdict(list))
    titles = {title.casefold(): title for row in rows for title in row.columns}
    if rows and (unknown := [name for name in by if name.casefold() not in ("video", "speaker", "language", *titles)]):
        raise UsageError(
            f"--by {unknown[0]} is no column. Use video, speaker, language{''.join(f', {t}' for t in titles)}."
        )
    if every and (taken := {"from", "to"} & set(by)):
        raise UsageError(f"--by {min(taken)} cannot go with --every, which has a column of that name. Rename yours.")
    for row in rows:
        speaker = row.speaker
        if several and "video" not in by and speaker and is_numbered(speaker):
            speaker = f"{speaker} in {row.video}"
        own = {"video": row.video, "speaker": speaker, "language": row.language}
        key = tuple(own[name] if name in own else row.columns.get(titles[name.casefold()]) for name in by)
        if not every:
            groups[key][0].append(Share(row, row.end - row.start))
            continue
        for stretch in range(int(row.start // every), math.ceil(row.end / every)):
            seconds = min(row.end, (stretch + 1) * every) - max(row.start, stretch * every)
            groups[key][stretch].append(Share(row, seconds))
    for key, stretches in groups.items():
        for stretch, shares in sorted(stretches.items()):
            times = {"from": stretch * every, "to": (stretch + 1) * every} if every else {}
            yield dict(zip(by, key, strict=True)) | times, shares


def figures(shares: Sequence[Share], layout: Layout) -> Line:
    line: Line = {"utterances": len(shares), "seconds": sum(share.seconds for share in shares)}
    for model, classes in layout.models.items():
        scored = [(share, score) for share in shares if (score := _score(share.row, model)) and share.seconds > 0]
        by_label = Counter[str | None]()
        for share, score in scored:
            by_label[score.label] += share.seconds  # type: ignore[assignment]
        if classes:
            line[model] = by_label.most_common(1)[0][0] if scored else None
        else:
            values = [score.score or 0 for _, score in scored]
            mean, margin = _mean([share for share, _ in scored], values)
            line |= {model: mean, f"{model}_low": None, f"{model}_high": None}
            if mean is not None and margin is not None:
                limit = max(SCALE_LIMIT, *map(abs, values))
                line |= {f"{model}_low": max(mean - margin, -limit), f"{model}_high": min(mean + margin, limit)}
        for label in layout.labels(model):
            line[f"{model}_{label}"] = by_label[label] / by_label.total() if scored and None not in by_label else None
    return {name: round(value, DECIMALS) if isinstance(value, float) else value for name, value in line.items()}


def in_words(line: Line, model: str, classes: Sequence[str]) -> str:
    """One model's `figures`: the mean with its interval, or the commonest classes."""
    if line[model] is None:
        return "no score"
    if classes:
        shares = sorted(((line[f"{model}_{name}"], name) for name in classes), reverse=True)[:SHOWN_CLASSES]
        return ", ".join(f"{share:.0%} {name}" for share, name in shares if share)
    low, high = line[f"{model}_low"], line[f"{model}_high"]
    return f"{line[model]:+z.2f}" + ("" if low is None else f" ({low:+z.2f} to {high:+z.2f})")


def _score(row: Utterance, model: str) -> Score | None:
    score = row.scores.get(model)
    return score if score and score.score is not None else None


def _mean(shares: Sequence[Share], values: Sequence[float]) -> tuple[float | None, float | None]:
    """The weighted mean, and its 95% margin: between recordings if there are enough, or else between utterances."""
    if not shares:
        return None, None
    weights = np.array([share.seconds for share in shares], float)
    weights /= weights.sum()
    mean = float(weights @ values)
    videos, units = np.unique([share.row.video for share in shares], return_inverse=True)
    units = units if len(videos) >= LEAST_UNITS else np.arange(len(shares))
    if units.max() + 1 < LEAST_UNITS:
        return mean, None
    freedom = max(1 / np.square(np.bincount(units, weights)).sum() - 1, 1)  # unequal weights are worth fewer units
    variance = np.square(np.bincount(units, weights * (np.array(values) - mean))).sum() * (freedom + 1) / freedom
    return mean, float(students_t(freedom) * np.sqrt(variance))


def students_t(freedom: float) -> float:
    """Its 97.5th percentile, within 1%."""
    exact = {math.inf: 1.960, 30: 2.042, 10: 2.228, 5: 2.571, 3: 3.182, 2: 4.303, 1.5: 6.017, 1: 12.706}
    return float(np.exp(np.interp(1 / freedom, [1 / degrees for degrees in exact], np.log(list(exact.values())))))
