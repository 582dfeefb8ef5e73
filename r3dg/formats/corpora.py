"""Tables that describe utterances: the user's own, and the MMSA, MELD and MUStARD layouts."""

import json
import math
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

from r3dg.errors import DataError, MediaError
from r3dg.formats import scored
from r3dg.formats.layout import MADE_FROM
from r3dg.formats.origin import Origin, fingerprint, last_seen, mark
from r3dg.formats.tables import MODES, TABLE_SUFFIXES, Cells, Row, read_labels, read_table, read_text
from r3dg.records import Cut, is_numbered, language_code

MEDIA_SUFFIX = re.compile(
    r"\.(3gp|asf|avi|flv|m2ts|m4v|mkv|mov|mp4|mpe?g|mts|mxf|ogv|ts|vob|webm|wmv|dv|rm|wtv"
    r"|aac|ac3|aiff?|amr|ape|au|caf|flac|m4[ab]|mka|mp[23]|og[ag]|opus|sph|w64|wav|wma|wv)",
    re.IGNORECASE,
)
CORPUS_SUFFIXES = (*TABLE_SUFFIXES, ".json")
OWN, MMSA, MELD, TEXT = (
    ("path",),
    ("video_id", "clip_id"),
    ("dialogue_id", "utterance_id", "utterance"),
    ("text", "label"),
)
READ = ("path", "start", "end", "text", "speaker", "context", "context_path")  # the others pass through `run`
SIDE_TASK = "also_"  # starts the name of a column with further labels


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
    name: str = ""  # what rows call its recording, if not by its path
    side_labels: dict[str, float | str] | None = None  # from its `also_` columns
    language: str | None = None  # of its text
    table: Path | None = None  # if it is a row of our own results
    origin: Origin | None = None

    @property
    def text(self) -> str:
        return (self.cut and self.cut.text) or ""


def is_media(path: Path) -> bool:
    return bool(MEDIA_SUFFIX.fullmatch(path.suffix)) and not path.name.startswith(".")


def read_corpus(path: Path, *, for_training: bool = False) -> list[Entry]:
    """Entries in the table's order. Their files need not exist: training on text alone needs none.

    `for_training` also reads the `language` and `also_` columns, which `run` only passes on.
    """
    _media_in.cache_clear()
    _recording_of.cache_clear()
    if path.suffix.lower() == ".json":
        return _mustard(path)
    rows = read_table(path, OWN, MMSA, MELD, TEXT, scored.COLUMNS)
    columns = set(rows[0].titles)
    if scored.is_ours(columns) and (not set(MMSA) <= columns or "index" in columns):
        files = {row["video"]: origin.file for row in rows if (origin := Origin.read(row[MADE_FROM]))}
        return list(map(partial(_scored, files=files), rows, range(1, len(rows) + 1), scored.passed_on(rows)))
    if set(MELD) <= columns:
        return _meld(path, rows)
    entries, seen = [], set()
    sides = {column: read_labels(rows, column) for column in columns if for_training and column.startswith(SIDE_TASK)}
    for number, (row, label) in enumerate(zip(rows, read_labels(rows), strict=True), 1):
        entry = _mmsa(row) if "path" not in columns and set(MMSA) <= columns else _own(row, number)
        if (entry.video_id, entry.clip_id) in seen:
            raise row.error(f"clip {entry.clip_id} of {entry.video_id} is listed twice. Remove one")
        seen.add((entry.video_id, entry.clip_id))
        context = None
        if row["context"] or row["context_path"]:
            context = Entry("", "", _beside(row, "context_path"), Cut(text=row["context"] or None))
        if (votes := row.votes()) and label is None:
            label = max(votes, key=votes.__getitem__)
        entry = replace(entry, label=label, votes=votes, speaker=row["speaker"] or None, mode=row.mode())
        further = {task: own for task, labels in sides.items() if (own := labels[number - 1]) is not None}
        entry = replace(entry, side_labels=further or None, language=_language(row) if for_training else None)
        entries.append(replace(entry, context=context, line=row.line, columns=row.others(READ)))
    return entries


def read_cut(row: Row) -> Cut:
    cut = Cut(
        row.seconds("start") or 0.0, row.seconds("end"), " ".join(row["text"].split()) or None, row["speaker"] or None
    )
    if cut.end is not None and cut.end < cut.start:
        raise row.error(f"end ({row['end']}) is before start ({row['start']})")
    return cut


def _language(row: Row) -> str | None:
    """As Whisper's code. A cell may also hold a tag such as pt-BR, or an English name."""
    code = language_code(row["language"])
    if len(code) in (0, 2):
        return code or None
    from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

    if code not in LANGUAGES and code not in TO_LANGUAGE_CODE:
        raise row.error(f"language is {row['language']!r}. Use a code such as en, de or zh")
    return TO_LANGUAGE_CODE.get(code, code)


def _beside(row: Row, column: str) -> Path | None:
    return row.path.parent / Path(row[column].replace("\\", "/")).expanduser() if row[column] else None


def _own(row: Row, number: int) -> Entry:
    if "path" in row.cells and not row["path"]:
        raise row.error("path is empty. Fill it in or remove the row")
    is_utterance = any(row[column] for column in ("start", "end", "text", "label", "context", "context_path"))
    is_utterance |= bool(row.votes())
    video = row["video_id"] or row["path"] or str(number)
    return Entry(video, row["clip_id"] or str(number), _beside(row, "path"), read_cut(row) if is_utterance else None)


def _scored(row: Row, number: int, columns: Cells, files: Mapping[str, str]) -> Entry:
    """A row of our own output. Its `label` is a prediction, so the entry has none.

    `files` has each video's fingerprint, for a row that the user has added.
    """
    if not row["video"]:
        raise row.error("video is empty. Fill it in or remove the row")
    if row["end"] and not row["start"]:
        raise row.error("start is empty. Fill it in")
    cut, made_from = replace(read_cut(row), earlier=scored.heard(row)), Origin.read(row[MADE_FROM])
    if made_from and made_from.speaker_mark == mark(cut.speaker):
        has_same_times = (cut.start, cut.end) == (made_from.start, made_from.end)
        cut = replace(cut, seen=scored.seen(row) if has_same_times else None)
    path = _recording_of(row.path, row["video"], made_from.file if made_from else files.get(row["video"]))
    speaker = None if is_numbered(row["speaker"]) else row["speaker"] or None
    entry = Entry(
        row["video"], str(number), path, cut, None, speaker, line=row.line, columns=columns, name=row["video"]
    )
    return replace(entry, origin=made_from, table=row.path)


@lru_cache(maxsize=64)
def _recording_of(table: Path, video: str, file: str | None) -> Path:
    """`video` is as the recording was named to `run`. `file` is the fingerprint that it had, if the row knows it."""
    beside = table.parent / Path(video.replace("\\", "/")).expanduser()
    places = [place for place in (Path(video), beside) if place.is_file()]
    if not file:
        if places and not places[0].samefile(places[-1]):
            raise DataError(f"{video} is both here and beside {table}. Run the command in the right one's folder.")
        return next(iter(places), Path(video))
    for place in filter(None, [*places, last_seen(file)]):
        if not os.access(place, os.R_OK) or fingerprint(place) == file:
            return place
    if places:
        raise DataError(
            f"{places[0]} has changed since {table} was made from it, so the words may not fit the sound. "
            f"Restore it or, if its sound is the same, empty its rows' {MADE_FROM}."
        )
    return Path(video)


def _plain(name: str) -> str:
    """What is left of an id after a spreadsheet has read it as a number."""
    number = re.fullmatch(r"0*(\d+)([.,]0+)?", name)
    return number[1] if number else unicodedata.normalize("NFC", name)


@lru_cache(maxsize=64)
def _media_in(folder: Path) -> dict[str, list[Path]]:
    """Recordings and subfolders, by plain name."""
    found: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()) if folder.is_dir() else []:
        if is_media(path) or path.is_dir():
            found.setdefault(_plain(path.stem if is_media(path) else path.name), []).append(path)
    return found


def _find(row: Row, folder: Path, column: str, suffix: str) -> Path:
    if not row[column]:
        raise row.error(f"{column} is empty. Fill it in or remove the row")
    exact = folder / f"{row[column]}{suffix}"
    matches = [exact] if exact.exists() else _media_in(folder).get(_plain(row[column]), [exact])
    if len(matches) > 1:
        raise row.error(f"{column} {row[column]} could be {matches[0].name} or {matches[1].name}. Write it in full")
    return matches[0]


def _mmsa(row: Row) -> Entry:
    folder = _find(row, row.path.parent / "Raw", "video_id", "")
    clip = _find(row, folder, "clip_id", ".mp4")
    return Entry(folder.name, clip.stem, clip, read_cut(row))


def _meld(path: Path, rows: Sequence[Row]) -> list[Entry]:
    """Ids restart in each split, so the split is part of them. Context is the dialogue's line before."""
    split = next((word for word in re.split(r"\W|_", path.stem.lower()) if word in MODES), None)
    if split is None:
        raise DataError(f"{path} is a MELD table, but its name does not say train, dev or test. Rename it.")
    clips = _meld_clips(path.parent, split)
    entries: list[Entry] = []
    for row, label in zip(rows, read_labels(rows, "emotion"), strict=True):
        dialogue, utterance = f"dia{_plain(row['dialogue_id'])}", f"utt{_plain(row['utterance_id'])}"
        video, name = f"{split}_{dialogue}", f"{dialogue}_{utterance}"
        before = replace(entries[-1], context=None) if entries and entries[-1].video_id == video else None
        clip = _best_cut(clips.get(name, [path.parent / split / f"{name}.mp4"]), row)
        speaker = row["speaker"] or None
        cut = Cut(text=row["utterance"] or None, speaker=speaker)
        entries.append(Entry(video, utterance, clip, cut, label, speaker, MODES[split], before, line=row.line))
    return entries


def _meld_clips(root: Path, split: str) -> dict[str, list[Path]]:
    """By name, from the folders beside the table whose names have the split's, and from those in them."""
    clips: dict[str, list[Path]] = {}
    for folder in sorted(root.iterdir()):
        if folder.is_dir() and split in re.split(r"\W|_", folder.name.lower()):
            for clip in sorted([*folder.glob("*.mp4"), *folder.glob("*/*.mp4")]):
                if name := re.fullmatch(r"(?:final_videos_[a-z]+?)?(dia\d+_utt\d+)", clip.stem):
                    clips.setdefault(name[1], []).append(clip)
    return clips


def _best_cut(clips: Sequence[Path], row: Row) -> Path:
    """Some of MELD's test clips were published twice, cut differently. The table's times say which is meant."""
    if len(clips) == 1 or not (row["starttime"] and row["endtime"]):
        return clips[0]
    from r3dg.extractors.decode.media import probe

    row = replace(row, comma_separated=False)  # its times have a decimal comma
    seconds = (row.seconds("endtime") or 0) - (row.seconds("starttime") or 0)

    def misfit(clip: Path) -> float:
        try:
            return abs(probe(clip).duration - seconds)
        except MediaError:
            return math.inf

    return min(clips, key=misfit)


def _mustard(path: Path) -> list[Entry]:
    try:
        return [
            Entry(
                name,
                name,
                path.parent / "utterances_final" / f"{name}.mp4",
                Cut(text=item["utterance"], speaker=item["speaker"]),
                label="sarcastic" if item["sarcasm"] else "not sarcastic",
                speaker=item["speaker"],
                context=Entry(
                    "", "", path.parent / "context_final" / f"{name}_c.mp4", Cut(text=" ".join(item["context"]))
                ),
            )
            for name, item in json.loads(read_text(path)).items()
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(
            f"{path} is not MUStARD's JSON, whose clips have utterance, speaker, context and sarcasm. "
            "Any other table of recordings or results must be CSV, TSV or XLSX."
        ) from error
