"""Whose labels a sheet holds: the name in its `annotator` column, or else one made from its file's name."""

import json
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from pathlib import Path, PureWindowsPath

from r3dg.formats.tables import Row
from r3dg.runtime.files import digest, read_note, write_note
from r3dg.runtime.folders import state_dir


class Annotators:
    """The names that a dataset knows. One that differs only in case or spacing is the same person."""

    def __init__(self, dataset: Path, names: Iterable[str]) -> None:
        self.known = {_folded(name): name for name in names}
        self.note = state_dir() / "annotators" / digest(str(dataset.resolve()))
        noted: dict[str, str] = json.loads(read_note(self.note) or "{}")
        self.of_files = {path: name for path, name in noted.items() if _folded(name) in self.known}

    def remember(self) -> None:
        """Notes the names that were made from files, so that a sheet keeps its name when its labels change."""
        write_note(self.note, json.dumps(self.of_files))

    def newly_named(self, lines: Sequence[Row]) -> tuple[str, str] | None:
        """The old name and the new one, if a sheet that was read without a name has got one since."""
        path, names = str(lines[0].path.resolve()), {line["annotator"] for line in lines} - {""}
        if path in self.of_files and len(names) == 1:
            return self.of_files.pop(path), self._spelled(names.pop())
        return None

    def of_lines(self, lines: Sequence[Row], beside: Sequence[Path], is_by: Callable[[str], bool]) -> list[str]:
        """Each line's annotator. A name that is typed once counts for the whole sheet.

        `beside` are all the sheets that are being read. `is_by` says whether this one repeats someone's labels.
        """
        typed = [self._spelled(line["annotator"]) if line["annotator"] else None for line in lines]
        names = set(typed) - {None}
        if None not in typed:
            return list(map(str, typed))
        if len(names) == 1:
            usual = str(names.pop())
        else:
            usual = self.of_files[str(lines[0].path.resolve())] = self._by_file(lines[0].path, beside, is_by)
        return [name or usual for name in typed]

    def _spelled(self, name: str) -> str:
        return self.known.setdefault(_folded(name), name)

    def _by_file(self, sheet: Path, beside: Sequence[Path], is_by: Callable[[str], bool]) -> str:
        """a/sheet.csv is "sheet", or "a/sheet" once there is a b/sheet.csv too. It keeps the name that it first got."""
        if noted := self.of_files.get(str(sheet.resolve())):
            return noted
        place = sheet.resolve().with_suffix("")
        for name in sorted(self.known.values(), key=len, reverse=True):
            parts = PureWindowsPath(name).parts
            if len(parts) > 1 and _ends_with(place, [part for part in parts if part != ".."]):
                return name
        beside = [*beside, *filter(Path.exists, map(Path, self.of_files))]
        namesakes = [other.resolve().with_suffix("") for other in beside if _folded(other.stem) == _folded(sheet.stem)]
        others = [other for other in namesakes if other != place]
        plain = self.known.get(_folded(sheet.stem))
        is_taken_apart = any(_folded(name).endswith(f"/{_folded(sheet.stem)}") for name in self.known.values())
        if not (others or is_taken_apart) or (plain and is_by(plain)):
            return self._spelled(sheet.stem)
        depth = next(
            depth for depth in count(2) if not any(_ends_with(other, place.parts[-depth:]) for other in others)
        )
        return self._spelled("/".join(place.parts[-depth:]))


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())


def _ends_with(path: Path, parts: Sequence[str]) -> bool:
    return [part.strip("/\\") for part in path.parts[-len(parts) :]] == [part.strip("/\\") for part in parts]
