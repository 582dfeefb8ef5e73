"""Reads tables that describe utterances: the user's own, and the MMSA, MELD and MUStARD layouts."""

import math
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from r3dg.errors import DataError, MediaError
from r3dg.formats.layout import MADE_FROM
from r3dg.formats.origin import Origin, fingerprint, last_seen, mark
from r3dg.formats.saved_results import RESULT_COLUMNS, earlier_face, earlier_words, is_ours, user_cells
from r3dg.formats.tables import MODES, TABLE_SUFFIXES, Cells, Row, load_json, read_labels, read_table
from r3dg.records import Cut, is_numbered, language_code

MEDIA_SUFFIX = re.compile(
    r"\.(3gp|asf|avi|flv|m2ts|m4v|mkv|mov|mp4|mpe?g|mts|mxf|ogv|ts|vob|webm|wmv|dv|rm|wtv"
    r"|aac|ac3|aiff?|amr|ape|au|caf|flac|m4[ab]|mka|mp[23]|og[ag]|opus|sph|w64|wav|wma|wv)",
    re.IGNORECASE,
)
CORPUS_SUFFIXES = (*TABLE_SUFFIXES, ".json")
# The columns by which each kind of table is recognised.
USER_COLUMNS = ("path",)
MMSA_COLUMNS = ("video_id", "clip_id")
MELD_COLUMNS = ("dialogue_id", "utterance_id", "utterance")
TEXT_COLUMNS = ("text", "label")
# `run` uses these columns, and copies the others to its results.
USED_COLUMNS = ("path", "start", "end", "text", "speaker", "context", "context_path")
# A row with any of these is one utterance. A row with none stands for its whole file.
UTTERANCE_COLUMNS = ("start", "end", "text", "label", "context", "context_path")
SIDE_TASK_PREFIX = "also_"  # starts the name of a column with further labels


@dataclass(frozen=True, slots=True)
class Entry:
    """A row of a corpus. Without a cut it stands for all the utterances of its file."""

    video_id: str
    clip_id: str
    path: Path | None
    cut: Cut | None = None
    label: float | str | None = None
    speaker: str | None = None
    mode: str | None = None
    context: "Entry | None" = None
    votes: dict[str, float] | None = None
    line: int = 0  # in its table
    columns: Cells = ()  # the table's other cells
    name: str = ""  # what the results call its recording, if not by its path
    side_labels: dict[str, float | str] | None = None  # from its `also_` columns
    language: str | None = None  # of its text
    table: Path | None = None  # the table that it is from, if that holds our own results
    origin: Origin | None = None

    @property
    def text(self) -> str:
        if self.cut is None:
            return ""
        return self.cut.text or ""


def is_media(path: Path) -> bool:
    """Tells whether a name is that of a recording, and not of a hidden file."""
    return bool(MEDIA_SUFFIX.fullmatch(path.suffix)) and not path.name.startswith(".")


def read_corpus(path: Path, *, for_training: bool = False) -> list[Entry]:
    """Returns the entries in the table's order. Their files need not exist: training on text alone needs none.

    `for_training` also reads the `language` and `also_` columns, which `run` only passes on.
    """
    _media_in.cache_clear()
    _find_recording.cache_clear()
    if path.suffix.lower() == ".json":
        return _mustard_entries(path)
    rows = read_table(path, USER_COLUMNS, MMSA_COLUMNS, MELD_COLUMNS, TEXT_COLUMNS, RESULT_COLUMNS)
    columns = set(rows[0].titles)
    has_mmsa_ids = set(MMSA_COLUMNS) <= columns
    # The results of an MMSA table keep its ids, and are told from it by their `index`.
    if is_ours(columns) and (not has_mmsa_ids or "index" in columns):
        return _result_entries(rows)
    if set(MELD_COLUMNS) <= columns:
        return _meld_entries(path, rows)
    return _labelled_entries(rows, is_mmsa=has_mmsa_ids and "path" not in columns, for_training=for_training)


def read_cut(row: Row) -> Cut:
    """Returns a row's times, text and speaker."""
    start = row.seconds("start") or 0.0
    end = row.seconds("end")
    if end is not None and end < start:
        raise row.error(f"end ({row['end']}) is before start ({row['start']})")
    text = " ".join(row["text"].split())
    return Cut(start, end, text or None, row["speaker"] or None)


def _labelled_entries(rows: Sequence[Row], *, is_mmsa: bool, for_training: bool) -> list[Entry]:
    """Returns the entries of a user's own table or of an MMSA table, which differ only in how they name the files."""
    side_tasks = [column for column in rows[0].titles if for_training and column.startswith(SIDE_TASK_PREFIX)]
    labels_by_task = {task: read_labels(rows, task) for task in side_tasks}
    entries = []
    ids = set()
    for index, (row, label) in enumerate(zip(rows, read_labels(rows), strict=True)):
        entry = _mmsa_entry(row) if is_mmsa else _user_entry(row, index + 1)
        if (entry.video_id, entry.clip_id) in ids:
            raise row.error(f"clip {entry.clip_id} of {entry.video_id} is listed twice. Remove one")
        ids.add((entry.video_id, entry.clip_id))
        votes = row.votes()
        if votes and label is None:
            label = max(votes, key=votes.__getitem__)
        side_labels = {}
        for task, labels in labels_by_task.items():
            if (side_label := labels[index]) is not None:
                side_labels[task] = side_label
        entry = replace(
            entry,
            label=label,
            votes=votes,
            speaker=row["speaker"] or None,
            mode=row.mode(),
            side_labels=side_labels or None,
            language=_language(row) if for_training else None,
            context=_context(row),
            line=row.line,
            columns=row.others(USED_COLUMNS),
        )
        entries.append(entry)
    return entries


def _context(row: Row) -> Entry | None:
    if not (row["context"] or row["context_path"]):
        return None
    return Entry("", "", _path_in(row, "context_path"), Cut(text=row["context"] or None))


def _language(row: Row) -> str | None:
    """Returns a row's language as Whisper's code. A cell may also hold a tag such as pt-BR, or an English name."""
    code = language_code(row["language"])
    if len(code) in (0, 2):
        return code or None
    from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

    if code not in LANGUAGES and code not in TO_LANGUAGE_CODE:
        raise row.error(f"language is {row['language']!r}. Use a code such as en, de or zh")
    return TO_LANGUAGE_CODE.get(code, code)


def _beside(table: Path, name: str) -> Path:
    """Returns the path that a name means if it is relative to the table. It may have been typed on Windows."""
    return table.parent / Path(name.replace("\\", "/")).expanduser()


def _path_in(row: Row, column: str) -> Path | None:
    return _beside(row.path, row[column]) if row[column] else None


def _user_entry(row: Row, number: int) -> Entry:
    if "path" in row.cells and not row["path"]:
        raise row.error("path is empty. Fill it in or remove the row")
    votes = row.votes()
    is_utterance = votes or any(row[column] for column in UTTERANCE_COLUMNS)
    return Entry(
        video_id=row["video_id"] or row["path"] or str(number),
        clip_id=row["clip_id"] or str(number),
        path=_path_in(row, "path"),
        cut=read_cut(row) if is_utterance else None,
    )


def _result_entries(rows: list[Row]) -> list[Entry]:
    """Returns the entries of a table of our own results."""
    fingerprints = {}
    for row in rows:
        if origin := Origin.read(row[MADE_FROM]):
            fingerprints[row["video"]] = origin.file
    return [
        _result_entry(row, number, columns, fingerprints)
        for number, (row, columns) in enumerate(zip(rows, user_cells(rows), strict=True), 1)
    ]


def _result_entry(row: Row, number: int, columns: Cells, fingerprints: Mapping[str, str]) -> Entry:
    """Returns the entry for a row of our own results. The row's `label` is a prediction, so the entry has none.

    `fingerprints` has each video's, for a row that the user has added.
    """
    video = row["video"]
    if not video:
        raise row.error("video is empty. Fill it in or remove the row")
    if row["end"] and not row["start"]:
        raise row.error("start is empty. Fill it in")
    cut = replace(read_cut(row), earlier=earlier_words(row))
    origin = Origin.read(row[MADE_FROM])
    if origin:
        has_same_speaker = origin.speaker_mark == mark(cut.speaker)
        has_same_times = (cut.start, cut.end) == (origin.start, origin.end)
        if has_same_speaker and has_same_times:
            cut = replace(cut, earlier_face=earlier_face(row))
    return Entry(
        video_id=video,
        clip_id=str(number),
        path=_find_recording(row.path, video, origin.file if origin else fingerprints.get(video)),
        cut=cut,
        speaker=None if is_numbered(row["speaker"]) else cut.speaker,
        line=row.line,
        columns=columns,
        name=video,
        table=row.path,
        origin=origin,
    )


@lru_cache(maxsize=64)
def _find_recording(table: Path, video: str, known_fingerprint: str | None) -> Path:
    """Looks for the recording of a row of results: here, beside the table, and where it was last seen.

    `video` is the name that `run` was given. If nothing is found, that is returned.
    """
    places = [place for place in (Path(video), _beside(table, video)) if place.is_file()]
    if not known_fingerprint:
        if places and not places[0].samefile(places[-1]):
            raise DataError(f"{video} is both here and beside {table}. Run the command in the right one's folder.")
        return places[0] if places else Path(video)
    for place in [*places, last_seen(known_fingerprint)]:
        if place is None:
            continue
        # A file that cannot be read is reported when it is opened.
        if not os.access(place, os.R_OK) or fingerprint(place) == known_fingerprint:
            return place
    if places:
        raise DataError(
            f"{places[0]} has changed since {table} was made from it, so the words may not fit the sound. "
            f"Restore it or, if its sound is the same, empty its rows' {MADE_FROM}."
        )
    return Path(video)


def _plain_id(name: str) -> str:
    """Returns what is left of an id after a spreadsheet has read it as a number: 007 and 7.0 are both 7."""
    number = re.fullmatch(r"0*(\d+)([.,]0+)?", name)
    return number[1] if number else unicodedata.normalize("NFC", name)


@lru_cache(maxsize=64)
def _media_in(folder: Path) -> dict[str, list[Path]]:
    """Returns a folder's recordings and subfolders, by the `_plain_id` of their names."""
    if not folder.is_dir():
        return {}
    found: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        if is_media(path):
            found.setdefault(_plain_id(path.stem), []).append(path)
        elif path.is_dir():
            found.setdefault(_plain_id(path.name), []).append(path)
    return found


def _find_by_id(row: Row, folder: Path, column: str, suffix: str) -> Path:
    """Returns the file or subfolder that a cell names, even if a spreadsheet has rewritten the id."""
    if not row[column]:
        raise row.error(f"{column} is empty. Fill it in or remove the row")
    exact = folder / f"{row[column]}{suffix}"
    if exact.exists():
        return exact
    matches = _media_in(folder).get(_plain_id(row[column]), [exact])
    if len(matches) > 1:
        raise row.error(f"{column} {row[column]} could be {matches[0].name} or {matches[1].name}. Write it in full")
    return matches[0]


def _mmsa_entry(row: Row) -> Entry:
    folder = _find_by_id(row, row.path.parent / "Raw", "video_id", "")
    clip = _find_by_id(row, folder, "clip_id", ".mp4")
    return Entry(folder.name, clip.stem, clip, read_cut(row))


def _meld_entries(path: Path, rows: Sequence[Row]) -> list[Entry]:
    """Returns the entries of a MELD table. Each one's context is the line before it in its dialogue."""
    split = next((word for word in _name_words(path.stem) if word in MODES), None)
    if split is None:
        raise DataError(f"{path} is a MELD table, but its name does not say train, dev or test. Rename it.")
    clips = _meld_clips(path.parent, split)
    entries: list[Entry] = []
    for row, label in zip(rows, read_labels(rows, "emotion"), strict=True):
        dialogue = f"dia{_plain_id(row['dialogue_id'])}"
        utterance = f"utt{_plain_id(row['utterance_id'])}"
        video_id = f"{split}_{dialogue}"  # the ids restart in each split
        name = f"{dialogue}_{utterance}"
        context = None
        if entries and entries[-1].video_id == video_id:
            context = replace(entries[-1], context=None)
        speaker = row["speaker"] or None
        entry = Entry(
            video_id=video_id,
            clip_id=utterance,
            path=_best_fitting_clip(clips.get(name, [path.parent / split / f"{name}.mp4"]), row),
            cut=Cut(text=row["utterance"] or None, speaker=speaker),
            label=label,
            speaker=speaker,
            mode=MODES[split],
            context=context,
            line=row.line,
        )
        entries.append(entry)
    return entries


def _name_words(name: str) -> list[str]:
    return re.split(r"\W|_", name.lower())


def _meld_clips(root: Path, split: str) -> dict[str, list[Path]]:
    """Returns a split's clips by name. They lie in a folder that is named after the split, or one level below it."""
    clips: dict[str, list[Path]] = {}
    for folder in sorted(root.iterdir()):
        if folder.is_dir() and split in _name_words(folder.name):
            for clip in sorted([*folder.glob("*.mp4"), *folder.glob("*/*.mp4")]):
                if name := re.fullmatch(r"(?:final_videos_[a-z]+?)?(dia\d+_utt\d+)", clip.stem):
                    clips.setdefault(name[1], []).append(clip)
    return clips


def _best_fitting_clip(clips: Sequence[Path], row: Row) -> Path:
    """Returns the clip whose duration fits the row's times. Some test clips were published twice, cut differently."""
    if len(clips) == 1 or not (row["starttime"] and row["endtime"]):
        return clips[0]
    from r3dg.extractors.decode.media import probe

    row = replace(row, comma_separated=False)  # its times have a decimal comma
    seconds = (row.seconds("endtime") or 0) - (row.seconds("starttime") or 0)

    def error_seconds(clip: Path) -> float:
        try:
            return abs(probe(clip).duration - seconds)
        except MediaError:
            return math.inf

    return min(clips, key=error_seconds)


def _mustard_entries(path: Path) -> list[Entry]:
    try:
        return [_mustard_entry(path.parent, name, item) for name, item in load_json(path).items()]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(
            f"{path} is not MUStARD's JSON, whose clips have utterance, speaker, context and sarcasm. "
            "Any other table of recordings or results must be CSV, TSV or XLSX."
        ) from error


def _mustard_entry(root: Path, name: str, item: dict[str, Any]) -> Entry:
    context = Entry("", "", root / "context_final" / f"{name}_c.mp4", Cut(text=" ".join(item["context"])))
    return Entry(
        video_id=name,
        clip_id=name,
        path=root / "utterances_final" / f"{name}.mp4",
        cut=Cut(text=item["utterance"], speaker=item["speaker"]),
        label="sarcastic" if item["sarcasm"] else "not sarcastic",
        speaker=item["speaker"],
        context=context,
    )
