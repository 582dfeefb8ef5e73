"""Output formats: which one is meant, and which files it goes to."""

import os
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory

from r3dg.errors import UsageError
from r3dg.formats.corpora import is_media
from r3dg.formats.layout import Layout
from r3dg.records import Recording, Utterance
from r3dg.runtime.files import is_stream
from r3dg.runtime.outputs import check_outputs, fitted_name, keep_aside, writing
from r3dg.runtime.settings import check_choice

ROW_FORMATS = ("table", "jsonl", "json", "csv", "parquet", "xlsx")
VIDEO_FORMATS = {"srt": ".srt", "vtt": ".vtt", "textgrid": ".TextGrid", "eaf": ".eaf", "rttm": ".rttm", "html": ".html"}
FORMATS = (*ROW_FORMATS, *VIDEO_FORMATS)
HEAD_BYTES = 1000  # of a page, in which its title stands


@dataclass(frozen=True)
class Output:
    format: str
    path: Path | None  # None is standard output
    pages: dict[str, Path] | None = None  # a file for each video, in place of `path`; for HTML, `path` is their index
    plain: bool = False

    @property
    def exists(self) -> bool:
        """Whether it would replace any file."""
        return any(path and path.is_file() for path in (self.path, *(self.pages or {}).values()))

    @staticmethod
    def _format_of(name: str | Path | None, format: str | None) -> str:
        if format is not None:
            check_choice("format", format, FORMATS)
            return format
        suffix = "" if name is None or is_stream(Path(name)) or _is_folder(name) else Path(name).suffix.lower()[1:]
        if suffix not in (*FORMATS, "txt", ""):
            raise UsageError(
                f"Cannot write .{suffix}. The formats, by suffix or by --format, are: {', '.join(FORMATS)}."
            )
        return suffix if suffix in FORMATS else "table"

    @classmethod
    def choose(
        cls,
        name: str | Path | None,
        format: str | None,
        videos: Sequence[str],
        inputs: Iterable[Path] = (),
        *,
        plain: bool = False,
    ) -> "Output":
        """Checks all that can be checked before the work. Neither `videos` nor other `inputs` may be overwritten."""
        path, inputs = None if name is None else Path(name), [*map(Path, videos), *inputs]
        if path and is_media(path) and not path.is_dir():
            raise UsageError(f"{path} is a recording's name, and would be overwritten. Name another file.")
        format = cls._format_of(name, format)
        if plain and format not in ("csv", "xlsx"):
            raise UsageError(f"--plain goes with CSV and XLSX, and not with {format}.")
        output = cls(format, path, plain=plain)
        unnamed = path is not None and not path.suffix and not path.exists()
        if format in VIDEO_FORMATS and (len(videos) > 1 or _is_folder(name) or unnamed):
            is_file = path is not None and path.suffix.lower() == f".{format}" and not _is_folder(name)
            if path is None or (is_file and format != "html") or (path.is_file() and not is_file):
                raise UsageError(f"{format} is one file for each video. Name a folder: -o DIR --format {format}")
            index = path if is_file else path / "index.html" if format == "html" else None
            output = cls(format, index, _pages(videos, path.with_suffix("") if is_file else path, format))
        elif path is None and format in ("parquet", "xlsx"):
            raise UsageError(f"{format} needs a file. Add -o FILE.{format}.")
        elif path and _is_folder(name):
            raise UsageError(
                f"{path} is a folder. Name a file, such as {path / 'scores.csv'}, "
                f"or a --format with a file for each video: {', '.join(VIDEO_FORMATS)}."
            )
        check_outputs([*(output.pages or {}).values(), *filter(None, [output.path])], inputs)
        return output

    def write(self, events: Iterable[Utterance | Recording], layout: Layout) -> None:
        """Takes each file's utterances and then its recording. If every file fails, no file is replaced."""
        layout = replace(layout, plain=self.plain)
        if self.format in VIDEO_FORMATS:
            self._write_videos((event for event in events if isinstance(event, Recording)), layout)
            return
        useful = (event for event in events if isinstance(event, Utterance) or not event.error)
        first = next(useful, None)
        if first is None and self.path:
            return
        rows = (event for event in chain([first], useful) if isinstance(event, Utterance))
        from r3dg.formats.rows import WRITERS

        if self.path is None:
            WRITERS[self.format](rows, layout, sys.stdout)
            return
        with writing(self.path) as scratch:
            if self.format == "parquet":
                from r3dg.formats.parquet import write_results

                write_results(scratch, rows, layout)
            elif self.format == "xlsx":
                from r3dg.formats.spreadsheets import write_sheets

                write_sheets(scratch, {"Utterances": chain([layout.columns], map(layout.cells, rows))})
            else:
                encoding = "utf-8-sig" if self.format == "csv" else "utf-8"  # Excel needs the mark to read UTF-8
                with scratch.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
                    WRITERS[self.format](rows, layout, file)

    def _write_videos(self, recordings: Iterator[Recording], layout: Layout) -> None:
        from r3dg.formats import report

        index, listed, any_written = self.path if self.pages else None, [], False
        for recording in recordings:
            target = self.pages[recording.video] if self.pages else self.path
            if not recording.error:
                text = self._render(recording, layout, (target or Path("page")).parent, index)
                _keep_larger_index(target, 1)
                put(text, target)
                any_written = True
            if index and target:
                listed.append(report.index_row(recording, layout, target, index.parent))
        if index and listed and (any_written or not index.exists()):
            _keep_larger_index(index, len(listed))
            put(report.index(listed, layout), index)

    def _render(self, recording: Recording, layout: Layout, folder: Path, index: Path | None) -> str:
        from r3dg.formats import report, subtitles, tiers

        if self.format == "html":
            return report.page(recording, layout, folder, index)
        if self.format in ("srt", "vtt"):
            return subtitles.render(recording, layout, vtt=self.format == "vtt")
        if self.format == "rttm":
            return tiers.rttm(recording)
        with TemporaryDirectory() as scratch:  # these libraries write only to files
            file = Path(scratch, "tiers")
            if self.format == "eaf":
                tiers.write_eaf(recording, layout, file, folder)
            else:
                tiers.write_textgrid(recording, layout, file)
            return file.read_text("utf-8")


def put(text: str, path: Path | None) -> None:
    if path is None:
        sys.stdout.write(text)
    else:
        with writing(path) as scratch:
            scratch.write_text(text, "utf-8", "backslashreplace")


def _keep_larger_index(path: Path | None, recordings: int) -> None:
    """A report of a few corrected recordings must not take the place of their whole folder's index."""
    if path and path.is_file():
        with path.open("rb") as file:
            title = re.search(rb"<title>(\d+) recordings</title>", file.read(HEAD_BYTES))
        if title and int(title[1]) > recordings:
            keep_aside(path, "was the index of more recordings")


def _is_folder(name: str | Path | None) -> bool:
    return name is not None and (os.fspath(name).endswith(("/", os.sep)) or Path(name).is_dir())


def _pages(videos: Sequence[str], folder: Path, format: str) -> dict[str, Path]:
    """Mirrors the videos' folders, with names that differ even where case and accents do not count.

    A video keeps its suffix where the name alone would be taken twice, and is numbered if that is not enough.
    """

    def folded(path: Path) -> str:
        return unicodedata.normalize("NFC", str(path)).casefold()

    full = {video: Path(os.path.normpath(Path(video).absolute())) for video in videos}
    root = os.path.commonpath([path.parent for path in full.values()])
    names = {video: path.relative_to(root) for video, path in full.items()}
    stems = Counter(["index", *(folded(name.with_suffix("")) for name in names.values())])
    pages: dict[str, Path] = {}
    taken = set()
    for video, name in names.items():
        stem = name.name if stems[folded(name.with_suffix(""))] > 1 else name.stem
        for number in count(1):
            ending = (f"-{number}" if number > 1 else "") + VIDEO_FORMATS[format]
            pages[video] = folder / name.with_name(fitted_name(stem, ending))
            if folded(pages[video]) not in taken:
                break
        taken.add(folded(pages[video]))
    return pages
