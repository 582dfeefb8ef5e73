"""Values as people read them, shared by the formats."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from r3dg.records import Score, Utterance
from r3dg.runtime.progress import printable


def clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return f"{f'{hours}:{minutes:02}' if hours else minutes}:{tenths / 10:04.1f}"


def scores_of(utterance: Utterance) -> list[Score]:
    return list(utterance.scores.values()) or [Score(utterance.score, utterance.label, utterance.probabilities)]


def verdict(score: Score) -> str:
    """Such as "+1.85 positive" or "72% happy"."""
    if score.score is None:
        return "no score"
    number = f"{score.score:.0%}" if score.probabilities else f"{score.score:+z.2f}"
    return printable(f"{number} {score.label or ''}".rstrip())


def verdicts(utterance: Utterance) -> str:
    return ", ".join(map(verdict, scores_of(utterance)))


def readings(score: Score, classes: Sequence[str]) -> dict[str, str]:
    """Each reading that it has, as a class or a number, such as {"words": "+1.9", "face": "-0.2"}."""
    return {
        part: printable(reading.label or "") if classes else f"{reading.score:+z.1f}"
        for part, reading in score.readings.items()
        if reading
    }


def all_readings(utterance: Utterance, models: Mapping[str, Sequence[str]]) -> str:
    """Such as "words +1.9 / face -0.2; words happy / face neutral". `models` gives each one's classes."""
    by_model = (readings(score, models.get(model, ())) for model, score in utterance.scores.items())
    return "; ".join(" / ".join(f"{part} {shown}" for part, shown in own.items()) for own in by_model if own)


def link(target: str | Path, folder: Path) -> str:
    """A URL that leads from a file in `folder` to `target`, and still does when both move together."""
    try:
        return "./" + quote(os.fsencode(Path(os.path.relpath(Path(target).resolve(), folder.resolve())).as_posix()))
    except ValueError:  # another drive
        return Path(target).resolve().as_uri()
