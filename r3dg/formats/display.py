"""Turns times, scores and paths into the text that the output formats show."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from r3dg.records import Score, Utterance
from r3dg.runtime.progress import printable


def clock(seconds: float) -> str:
    """Returns a time as m:ss.s, or as h:mm:ss.s from an hour on."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}:{minutes:02}:{tenths / 10:04.1f}"
    return f"{minutes}:{tenths / 10:04.1f}"


def join_filled(separator: str, *texts: str | None) -> str:
    """Joins the texts that are not empty."""
    return separator.join(text for text in texts if text)


def scores_of(utterance: Utterance) -> list[Score]:
    """Returns each model's score or, if the row names no model, the score in its own fields."""
    return list(utterance.scores.values()) or [Score(utterance.score, utterance.label, utterance.probabilities)]


def verdict(score: Score) -> str:
    """Returns a score with its label, such as "+1.85 positive" or "72% happy"."""
    if score.score is None:
        return "no score"
    number = f"{score.score:.0%}" if score.probabilities else f"{score.score:+z.2f}"
    return printable(f"{number} {score.label or ''}".rstrip())


def verdicts(utterance: Utterance) -> str:
    """Returns every model's `verdict` on one line."""
    return ", ".join(verdict(score) for score in scores_of(utterance))


def readings(score: Score, classes: Sequence[str]) -> dict[str, str]:
    """Returns each reading of a score as a class or a number, such as {"words": "+1.9", "face": "-0.2"}."""
    return {
        part: printable(reading.label or "") if classes else f"{reading.score:+z.1f}"
        for part, reading in score.readings.items()
        if reading
    }


def all_readings(utterance: Utterance, models: Mapping[str, Sequence[str]]) -> str:
    """Returns every model's readings, such as "words +1.9 / face -0.2; words happy / face neutral".

    `models` gives each model's classes.
    """
    texts = []
    for model, score in utterance.scores.items():
        by_part = readings(score, models.get(model, ()))
        texts.append(" / ".join(f"{part} {reading}" for part, reading in by_part.items()))
    return join_filled("; ", *texts)


def link(target: str | Path, folder: Path) -> str:
    """Returns a URL that leads from a file in `folder` to `target`, and still does when both move together."""
    target = Path(target).resolve()
    try:
        relative = Path(os.path.relpath(target, folder.resolve()))
        return "./" + quote(os.fsencode(relative.as_posix()))
    except ValueError:  # they are on different drives
        return target.as_uri()
