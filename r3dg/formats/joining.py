"""Results from several files as one set of rows: each utterance once, and all scored by the same models."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from r3dg.errors import DataError
from r3dg.formats.display import clock
from r3dg.formats.layout import NO_MODELS, read_made_by
from r3dg.formats.origin import Origin
from r3dg.formats.scored import REMOVED, Saved
from r3dg.records import Utterance
from r3dg.runtime import progress


def joined(saved: Sequence[Saved]) -> list[Utterance]:
    _check_makers(saved)
    # A file may have several rows of one origin: the parts of a split row, or those of a recording's copies.
    versions: dict[object, dict[Path, dict[object, Saved]]] = defaultdict(lambda: defaultdict(dict))
    for one in saved:
        versions[_identity(one.row)][one.file].setdefault((one.row.video, _content(one.row)), one)
    once: list[Saved] = []
    for by_file in versions.values():
        first, *others = (list(own.values()) for own in by_file.values())
        if others and any(REMOVED in one.row.flags for own in (first, *others) for one in own):
            continue
        for other in others:
            if {_content(one.row) for one in other} != {_content(one.row) for one in first}:
                raise DataError(
                    f"{first[0].row.video} at {clock(first[0].row.start)} is in {first[0].place} and, with another "
                    f"text, speaker or score, in {other[0].place}. Leave out the older file."
                )
        once += [one for one in first if REMOVED not in one.row.flags]
    if len(once) < len(saved):
        progress.log.warning("%d row(s) repeat others or were removed, and are left out.", len(saved) - len(once))
    return _named_apart(once)


def _recording(row: Utterance) -> str:
    origin = Origin.read(row.made_from)
    return origin.file if origin else row.video


def _identity(row: Utterance) -> object:
    """Its recording, and the times that it first had."""
    times = Origin.read(row.made_from) or row
    return _recording(row), round(times.start, 2), round(times.end, 2)


def _content(row: Utterance) -> object:
    scores = tuple((model, score.score, score.label) for model, score in row.scores.items())
    return round(row.start, 2), round(row.end, 2), row.text, row.speaker, scores


def _named_apart(saved: Sequence[Saved]) -> list[Utterance]:
    """Different recordings of one name get their results' name too."""
    recordings = {(one.row.video, _recording(one.row)) for one in saved if one.row.made_from}
    counts = Counter(video for video, _ in recordings)
    return [
        replace(one.row, video=f"{one.row.video} in {one.file}") if counts[one.row.video] > 1 else one.row
        for one in saved
    ]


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
