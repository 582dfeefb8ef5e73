"""Whose labels a sheet holds: the name in its `annotator` column, or else one made from its file's name."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from r3dg.formats.tables import Row
from r3dg.runtime.files import digest, read_note, write_note
from r3dg.runtime.folders import state_dir


class Renaming(NamedTuple):
    old_name: str
    new_name: str


class Annotators:
    """The annotators' names that a dataset knows. Names that differ only in case or spacing are one person's."""

    def __init__(self, dataset: Path, names: Iterable[str]) -> None:
        self.spellings = {_normalised(name): name for name in names}
        self.note_file = state_dir() / "annotators" / digest(str(dataset.resolve()))
        noted: dict[str, str] = json.loads(read_note(self.note_file) or "{}")
        # The names that were made from files, by the sheet's resolved path.
        self.name_of_file = {path: name for path, name in noted.items() if _normalised(name) in self.spellings}

    def remember(self) -> None:
        """Saves the names that were made from files, so that a sheet keeps its name when its labels change."""
        write_note(self.note_file, json.dumps(self.name_of_file))

    def take_renaming(self, lines: Sequence[Row]) -> Renaming | None:
        """If a sheet was read without a name and has one now, forgets the name made for it, and returns both."""
        path = str(lines[0].path.resolve())
        typed_names = {line["annotator"] for line in lines if line["annotator"]}
        if path not in self.name_of_file or len(typed_names) != 1:
            return None
        return Renaming(self.name_of_file.pop(path), self._spelled(typed_names.pop()))

    def names_of_lines(
        self, lines: Sequence[Row], all_sheets: Sequence[Path], repeats_labels_of: Callable[[str], bool]
    ) -> list[str]:
        """Returns the annotator of each line of one sheet. A name that is typed once counts for the whole sheet.

        `all_sheets` are the sheets that are being read together. `repeats_labels_of` says whether this one has all
        the labels that an annotator gave before.
        """
        typed = [self._spelled(line["annotator"]) if line["annotator"] else "" for line in lines]
        if all(typed):
            return typed
        typed_names = set(typed) - {""}
        if len(typed_names) == 1:
            default = typed_names.pop()
        else:
            sheet = lines[0].path
            default = self._name_from_path(sheet, all_sheets, repeats_labels_of)
            self.name_of_file[str(sheet.resolve())] = default
        return [name or default for name in typed]

    def _spelled(self, name: str) -> str:
        """Returns a name as it was first spelled. A new name becomes known."""
        return self.spellings.setdefault(_normalised(name), name)

    def _name_from_path(self, sheet: Path, all_sheets: Sequence[Path], repeats_labels_of: Callable[[str], bool]) -> str:
        """Names the annotator of a/sheet.csv "sheet", or "a/sheet" once there is a b/sheet.csv too.

        A sheet keeps the name that it first got.
        """
        path = sheet.resolve().with_suffix("")
        earlier_name = self.name_of_file.get(str(sheet.resolve())) or self._known_name_with_folders(path)
        if earlier_name:
            return earlier_name

        stem = _normalised(sheet.stem)
        earlier_sheets = [Path(file) for file in self.name_of_file if Path(file).exists()]
        same_stem = [other for other in (*all_sheets, *earlier_sheets) if _normalised(other.stem) == stem]
        namesakes = {other.resolve().with_suffix("") for other in same_stem} - {path}
        had_namesakes = any(_normalised(name).endswith(f"/{stem}") for name in self.spellings.values())
        if not namesakes and not had_namesakes:
            return self._spelled(sheet.stem)
        if stem in self.spellings and repeats_labels_of(self.spellings[stem]):
            return self.spellings[stem]

        depth = 2
        while any(_ends_with(other, path.parts[-depth:]) for other in namesakes):
            depth += 1
        return self._spelled("/".join(path.parts[-depth:]))

    def _known_name_with_folders(self, path: Path) -> str | None:
        """Returns the longest known name, such as "a/sheet", that has a folder and is the end of `path`."""
        for name in sorted(self.spellings.values(), key=len, reverse=True):
            parts = PureWindowsPath(name).parts  # which splits at either kind of slash
            if len(parts) > 1 and _ends_with(path, [part for part in parts if part != ".."]):
                return name
        return None


def _normalised(name: str) -> str:
    return " ".join(name.casefold().split())


def _ends_with(path: Path, parts: Sequence[str]) -> bool:
    last_parts = path.parts[-len(parts) :]
    return [part.strip("/\\") for part in last_parts] == [part.strip("/\\") for part in parts]
