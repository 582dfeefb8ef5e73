"""Output formats: which one is meant, and which files it goes to."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from r3dg.errors import UsageError
from r3dg.formats.corpora import is_media
from r3dg.records import Recording, Utterance
from r3dg.runtime.files import replacing
from r3dg.runtime.settings import check_choice

ROW_FORMATS = ("table", "jsonl", "json", "csv", "parquet")
VIDEO_FORMATS = {"srt": ".srt", "vtt": ".vtt", "textgrid": ".TextGrid", "eaf": ".eaf", "html": ".html"}
FORMATS = (*ROW_FORMATS, *VIDEO_FORMATS)


@dataclass(frozen=True)
class Output:
    format: str
    path: Path | None  # None is standard output
    pages: dict[str, Path] | None = None  # a file for each video, in place of `path`; for HTML, `path` is their index

    @staticmethod
    def format_of(path: Path | None, format: str | None) -> str:
        suffix = path.suffix.lower()[1:] if path else ""
        if format is not None:
            check_choice("format", format, FORMATS)
        return format or (suffix if suffix in FORMATS else "table")

    @classmethod
    def choose(
        cls, path: Path | None, format: str | None, videos: Sequence[Path], keep: Sequence[Path] = ()
    ) -> "Output":
        """Checks all that can be checked before the work. `keep` are further inputs that must not be overwritten."""
        format = cls.format_of(path, format)
        output = cls(format, path)
        if format in VIDEO_FORMATS and (len(videos) > 1 or (path and path.is_dir())):
            is_file = path is not None and path.suffix.lower() == f".{format}"
            if path is None or (is_file and format != "html") or (path.is_file() and not is_file):
                raise UsageError(f"{format} is one file for each video. Name a folder: -o DIR --format {format}")
            folder = path.with_suffix("") if is_file else path
            output = cls(format, path if is_file else path / "index.html", _pages(videos, folder, format))
        elif path is None and format == "parquet":
            raise UsageError("parquet needs a file. Add -o FILE.parquet.")
        elif path and path.is_dir():
            raise UsageError(f"{path} is a folder. Name a file, such as {path / f'scores.{format}'}.")
        inputs = {os.path.realpath(file) for file in (*videos, *keep)}
        for target in (*(output.pages or {}).values(), *([path] if path and not path.is_dir() else [])):
            if os.path.realpath(target) in inputs or is_media(target):
                raise UsageError(f"{target} is an input or a recording, and would be overwritten. Name another file.")
        return output

    def write(self, events: Iterable[Utterance | Recording]) -> None:
        """Takes each file's utterances and then its recording. If every file fails, no file is replaced."""
        if self.format in VIDEO_FORMATS:
            self._write_videos(event for event in events if isinstance(event, Recording))
            return
        useful = (event for event in events if isinstance(event, Utterance) or not event.error)
        first = next(useful, None)
        if first is None and self.path:
            return
        rows = (event for event in chain([first], useful) if isinstance(event, Utterance))
        from r3dg.formats.rows import WRITERS

        if self.path is None:
            WRITERS[self.format](rows, sys.stdout)
            return
        with replacing(self.path) as scratch:
            if self.format == "parquet":
                from r3dg.formats.parquet import ROW_TYPES, write_parquet

                write_parquet(scratch, ROW_TYPES, (row.to_dict() for row in rows))
                return
            # Excel needs the mark to read UTF-8.
            encoding = "utf-8-sig" if self.format == "csv" else "utf-8"
            with scratch.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
                WRITERS[self.format](rows, file)

    def _write_videos(self, recordings: Iterator[Recording]) -> None:
        from r3dg.formats import report

        listed = []
        for recording in recordings:
            target = self.pages[recording.video] if self.pages else self.path
            if not recording.error:
                _put(self._render(recording, (target or Path("page")).parent), target)
            if self.pages and self.path and self.format == "html":
                listed.append(report.index_row(recording, self.pages[recording.video], self.path.parent))
        if listed:
            _put(report.index(listed), self.path)

    def _render(self, recording: Recording, folder: Path) -> str:
        from r3dg.formats import report, subtitles, tiers

        if self.format == "html":
            return report.page(recording, folder)
        if self.format in ("srt", "vtt"):
            return subtitles.render(recording, vtt=self.format == "vtt")
        with TemporaryDirectory() as scratch:  # these libraries write only to files
            file = Path(scratch, "tiers")
            if self.format == "eaf":
                tiers.write_eaf(recording, file, folder)
            else:
                tiers.write_textgrid(recording, file)
            return file.read_text("utf-8")


def _put(text: str, path: Path | None) -> None:
    if path is None:
        sys.stdout.write(text)
    else:
        with replacing(path) as scratch:
            scratch.write_text(text, "utf-8", "backslashreplace")


def _pages(videos: Sequence[Path], folder: Path, format: str) -> dict[str, Path]:
    """Mirrors the videos' folders. A video keeps its suffix where the name alone would be taken twice."""
    full = {str(video): Path(os.path.normpath(video.absolute())) for video in videos}
    root = os.path.commonpath([path.parent for path in full.values()])
    names = {video: path.relative_to(root) for video, path in full.items()}
    taken = Counter(["index", *(str(name.with_suffix("")).lower() for name in names.values())])
    return {
        video: folder
        / f"{name if taken[str(name.with_suffix('')).lower()] > 1 else name.with_suffix('')}{VIDEO_FORMATS[format]}"
        for video, name in names.items()
    }
