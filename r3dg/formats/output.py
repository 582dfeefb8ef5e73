"""Chooses the output's format and its files, and writes results to them."""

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

# A row format is one table for all videos. A video format is a file for each video, with this suffix.
ROW_FORMATS = ("table", "jsonl", "json", "csv", "parquet", "xlsx")
VIDEO_FORMATS = {"srt": ".srt", "vtt": ".vtt", "textgrid": ".TextGrid", "eaf": ".eaf", "rttm": ".rttm", "html": ".html"}
FORMATS = (*ROW_FORMATS, *VIDEO_FORMATS)
HEAD_BYTES = 1000  # of a page, in which its title stands


@dataclass(frozen=True)
class Output:
    """Where a run's results go, and in which format."""

    format: str
    path: Path | None  # None is standard output
    pages: dict[str, Path] | None = None  # a file for each video, in place of `path`; for HTML, `path` is their index
    plain: bool = False  # see `Layout.plain`

    @property
    def files(self) -> list[Path]:
        """Every file that it may write."""
        files = list(self.pages.values()) if self.pages else []
        if self.path:
            files.append(self.path)
        return files

    @property
    def exists(self) -> bool:
        """Whether it would replace any file."""
        return any(path.is_file() for path in self.files)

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
        """Returns the output that `-o` and `--format` mean, after checking all that can be checked before the work.

        Neither `videos` nor other `inputs` may be overwritten.
        """
        path = None if name is None else Path(name)
        if path and is_media(path) and not path.is_dir():
            raise UsageError(f"{path} is a recording's name, and would be overwritten. Name another file.")
        is_folder = name is not None and _is_folder(name)
        if format is None:
            format = "table" if path is None or is_folder else _format_of(path)
        else:
            check_choice("format", format, FORMATS)
        if plain and format not in ("csv", "xlsx"):
            raise UsageError(f"--plain goes with CSV and XLSX, and not with {format}.")

        may_be_new_folder = path is not None and not path.suffix and not path.exists()
        if format in VIDEO_FORMATS and (len(videos) > 1 or is_folder or may_be_new_folder):
            folder, index = _folder_and_index(path, format, is_folder=is_folder)
            output = cls(format, index, _pages(videos, folder, format))
        elif path is None and format in ("parquet", "xlsx"):
            raise UsageError(f"{format} needs a file. Add -o FILE.{format}.")
        elif path and is_folder:
            raise UsageError(
                f"{path} is a folder. Name a file, such as {path / 'scores.csv'}, "
                f"or a --format with a file for each video: {', '.join(VIDEO_FORMATS)}."
            )
        else:
            output = cls(format, path, plain=plain)
        check_outputs(output.files, [*map(Path, videos), *inputs])
        return output

    def write(self, events: Iterable[Utterance | Recording], layout: Layout) -> None:
        """Writes the events as they arrive: each input's utterances, and then its recording.

        If every input fails, no file is replaced.
        """
        layout = replace(layout, plain=self.plain)
        if self.format in VIDEO_FORMATS:
            self._write_videos((event for event in events if isinstance(event, Recording)), layout)
            return
        successes = (event for event in events if isinstance(event, Utterance) or not event.error)
        first = next(successes, None)
        if first is None and self.path:
            return
        self._write_rows((event for event in chain([first], successes) if isinstance(event, Utterance)), layout)

    def _write_rows(self, rows: Iterator[Utterance], layout: Layout) -> None:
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
                # Excel reads CSV as UTF-8 only if it starts with a byte order mark.
                encoding = "utf-8-sig" if self.format == "csv" else "utf-8"
                with scratch.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
                    WRITERS[self.format](rows, layout, file)

    def _write_videos(self, recordings: Iterator[Recording], layout: Layout) -> None:
        from r3dg.formats import report

        index = self.path if self.pages else None
        index_rows = []
        has_written = False
        for recording in recordings:
            target = self.pages[recording.video] if self.pages else self.path
            if not recording.error:
                folder = target.parent if target else Path()
                text = self._render(recording, layout, folder, index)
                _keep_larger_index(target, 1)
                put(text, target)
                has_written = True
            if index and target:
                index_rows.append(report.index_row(recording, layout, target, index.parent))
        if index and index_rows and (has_written or not index.exists()):
            _keep_larger_index(index, len(index_rows))
            put(report.index(index_rows, layout), index)

    def _render(self, recording: Recording, layout: Layout, folder: Path, index: Path | None) -> str:
        """Returns the content of one video's file. Its links are relative to `folder`."""
        from r3dg.formats import report, subtitles
        from r3dg.formats.tiers import rttm, write_eaf, write_textgrid

        if self.format == "html":
            return report.page(recording, layout, folder, index)
        if self.format in ("srt", "vtt"):
            return subtitles.render(recording, layout, vtt=self.format == "vtt")
        if self.format == "rttm":
            return rttm(recording)
        with TemporaryDirectory() as scratch:  # these libraries write only to files
            file = Path(scratch, "tiers")
            if self.format == "eaf":
                write_eaf(recording, layout, file, folder)
            else:
                write_textgrid(recording, layout, file)
            return file.read_text("utf-8")


def put(text: str, path: Path | None) -> None:
    """Writes text to a file, or to standard output if `path` is None."""
    if path is None:
        sys.stdout.write(text)
    else:
        with writing(path) as scratch:
            scratch.write_text(text, "utf-8", "backslashreplace")


def _format_of(path: Path) -> str:
    """Returns the format that a file's suffix names."""
    suffix = path.suffix.lower().removeprefix(".")
    if is_stream(path) or suffix in ("txt", ""):
        return "table"
    if suffix not in FORMATS:
        raise UsageError(f"Cannot write .{suffix}. The formats, by suffix or by --format, are: {', '.join(FORMATS)}.")
    return suffix


def _folder_and_index(path: Path | None, format: str, *, is_folder: bool) -> tuple[Path, Path | None]:
    """Returns the folder that gets a file for each video and, for HTML, the path of their index."""
    needs_folder = UsageError(f"{format} is one file for each video. Name a folder: -o DIR --format {format}")
    if path is None:
        raise needs_folder
    has_format_suffix = path.suffix.lower() == f".{format}" and not is_folder
    if has_format_suffix and format == "html":  # report.html is the index of the pages in report/
        return path.with_suffix(""), path
    if has_format_suffix or path.is_file():
        raise needs_folder
    index = path / "index.html" if format == "html" else None
    return path, index


def _keep_larger_index(path: Path | None, recordings: int) -> None:
    """Keeps the file at `path` under another name if it is the index of more recordings than will replace it.

    A report of a few corrected recordings must not take the place of their whole folder's index.
    """
    if path and path.is_file():
        with path.open("rb") as file:
            title = re.search(rb"<title>(\d+) recordings</title>", file.read(HEAD_BYTES))
        if title and int(title[1]) > recordings:
            keep_aside(path, "was the index of more recordings")


def _is_folder(name: str | Path) -> bool:
    return os.fspath(name).endswith(("/", os.sep)) or Path(name).is_dir()


def _pages(videos: Sequence[str], folder: Path, format: str) -> dict[str, Path]:
    """Returns each video's file, in subfolders that mirror the videos' own.

    A video keeps its suffix where the name alone would be taken twice, and is numbered if that is not enough.
    """
    absolute = {video: Path(os.path.normpath(Path(video).absolute())) for video in videos}
    root = os.path.commonpath([path.parent for path in absolute.values()])
    relative = {video: path.relative_to(root) for video, path in absolute.items()}
    stem_counts = Counter(_folded(path.with_suffix("")) for path in relative.values())
    stem_counts["index"] += 1
    pages = {}
    taken = set()
    for video, path in relative.items():
        is_shared = stem_counts[_folded(path.with_suffix(""))] > 1
        stem = path.name if is_shared else path.stem
        for number in count(1):
            numbering = f"-{number}" if number > 1 else ""
            page = folder / path.with_name(fitted_name(stem, numbering + VIDEO_FORMATS[format]))
            if _folded(page) not in taken:
                break
        pages[video] = page
        taken.add(_folded(page))
    return pages


def _folded(path: Path) -> str:
    """Returns a path as it compares on a file system that ignores case and how accents are composed."""
    return unicodedata.normalize("NFC", str(path)).casefold()
