"""Values as people read them, shared by the formats."""

import os
from pathlib import Path
from urllib.parse import quote

from r3dg.records import Utterance
from r3dg.runtime.progress import printable


def clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return f"{f'{hours}:{minutes:02}' if hours else minutes}:{tenths / 10:04.1f}"


def verdict(utterance: Utterance) -> str:
    """Such as "+1.85 positive" or "72% happy"."""
    if utterance.score is None:
        return "no score"
    number = f"{utterance.score:.0%}" if utterance.probabilities else f"{utterance.score:+.2f}"
    return printable(f"{number} {utterance.label or ''}".rstrip())


def link(target: str | Path, folder: Path) -> str:
    """A URL that leads from a file in `folder` to `target`, and still does when both move together."""
    try:
        return "./" + quote(os.fsencode(Path(os.path.relpath(Path(target).resolve(), folder.resolve())).as_posix()))
    except ValueError:  # another drive
        return Path(target).resolve().as_uri()
