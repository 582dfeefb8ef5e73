"""Results from several files as one set of rows: each utterance once, and all scored by the same models."""

from collections.abc import Sequence

from r3dg.errors import DataError
from r3dg.formats.display import clock
from r3dg.formats.layout import NO_MODELS, read_made_by
from r3dg.formats.scored import Saved
from r3dg.records import Utterance
from r3dg.runtime import progress


def joined(saved: Sequence[Saved]) -> list[Utterance]:
    _check_makers(saved)
    once: dict[object, Saved] = {}
    for one in saved:
        row = one.row
        first = once.setdefault((row.video, round(row.start, 2), round(row.end, 2), row.speaker), one)
        if _content(first.row) != _content(row):
            raise DataError(
                f"{row.video} at {clock(row.start)} is in {first.place} and, with another text or score, in "
                f"{one.place}. Keep one of them."
            )
    if len(once) < len(saved):
        progress.log.warning("%d row(s) repeat others, and are counted once.", len(saved) - len(once))
    return [one.row for one in once.values()]


def _content(row: Utterance) -> object:
    return row.text, {model: (score.score, score.label) for model, score in row.scores.items()}


def _check_makers(saved: Sequence[Saved]) -> None:
    """Two models under one name have two scales. Another version or recipe changes less, and is only named."""
    places = {one.made_by: one.place for one in reversed(saved) if one.made_by}  # of each one's first row
    seen: dict[str, tuple[str, str]] = {}
    others = []
    for made_by, place in reversed(places.items()):
        for name, mark in read_made_by(made_by).items():
            first_mark, first_place = seen.setdefault(name, (mark, place))
            if mark == first_mark:
                continue
            if name not in NO_MODELS:
                raise DataError(
                    f"{first_place} and {place} were scored by different models called {name}, so their scores cannot "
                    "be averaged. `run` the tables again, and sum up the result."
                )
            others.append(f"{place} has {name} {mark}, and {first_place} has {first_mark}")
    if others:
        progress.log.warning("The rows were not all made alike: %s.", others[0])
