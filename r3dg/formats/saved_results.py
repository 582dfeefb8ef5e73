"""Reads our own results back, as they were written or as a user has edited them."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from r3dg.errors import DataError, first_line
from r3dg.formats.layout import MADE_BY, MADE_FROM, NOT_MODELS, Layout, read_made_by
from r3dg.formats.origin import Origin
from r3dg.formats.overruled import ROUNDING_TOLERANCE, from_plain_cells, manual_scores, with_manual_scores
from r3dg.formats.tables import TABLE_SUFFIXES, Cells, Row, load_json, read_table
from r3dg.records import (
    ROW_FIELDS,
    SPOKEN_TEXT,
    Box,
    EarlierFace,
    EarlierWords,
    ManualScore,
    Score,
    Utterance,
    Word,
    language_code,
)

RESULT_COLUMNS = ("video", "start", "end", "text")  # a table with these and no `path` is ours
# Results as JSON or Parquet have always had these. A field that was added later has its default in older results.
ORIGINAL_FIELDS = (
    "video",
    "index",
    "start",
    "end",
    "text",
    "language",
    "score",
    "label",
    "probabilities",
    "words",
    "face_coverage",
    "face_box",
    "face_track",
    "flags",
)
FACE_FLAGS = ("no_face", "silent_faces", "speaker_uncertain")
REMOVED = "removed"  # in `flags`: the user took the line out, and another table must not bring it back


class Saved(NamedTuple):
    """A row of a file of results."""

    row: Utterance
    file: Path
    place: str  # its file and line, for messages
    made_by: str


def read_results(path: Path) -> list[Saved]:
    """Reads a file of results as CSV, TSV, XLSX, JSON, JSONL or Parquet."""
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        rows = read_table(path, RESULT_COLUMNS)
        return [
            Saved(_from_cells(row, index, columns), path, f"{path}, line {row.line}", row[MADE_BY])
            for index, (row, columns) in enumerate(zip(rows, user_cells(rows), strict=True))
        ]
    if suffix not in (".json", ".jsonl", ".parquet"):
        raise DataError(f"{path} is neither a dataset's folder nor results as CSV, XLSX, JSON, JSONL or Parquet.")
    try:
        records = _parquet_records(path) if suffix == ".parquet" else load_json(path)
        return [
            Saved(_from_record(record), path, f"{path}, row {number}", record.get(MADE_BY) or "")
            for number, record in enumerate(records, 1)
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{path} does not hold results of `run`: {first_line(error)}.") from error


def is_ours(columns: Collection[str]) -> bool:
    """Tells whether a table with these columns holds our results."""
    return set(RESULT_COLUMNS) <= set(columns) and "path" not in columns


def models_named_in(table: Path) -> dict[str, str]:
    """Returns the short digest of each model that made a table, by name. Any other table than ours names none."""
    try:
        rows = read_table(table, (*RESULT_COLUMNS, MADE_BY))
    except DataError:  # whoever reads it as an input says what is wrong
        return {}
    if not is_ours(rows[0].titles):
        return {}
    digests: dict[str, str] = {}
    for made_by in dict.fromkeys(row[MADE_BY] for row in rows):
        digests |= read_made_by(made_by)
    return {name: digest for name, digest in digests.items() if name and name not in NOT_MODELS}


def flags_of(row: Row) -> tuple[str, ...]:
    """Returns a row's flags, in whatever case and with whatever separators a user has typed them."""
    flags = re.findall(r"\w+", row["flags"].lower())
    return tuple(REMOVED if flag == "remove" else flag for flag in flags)


def earlier_words(row: Row) -> EarlierWords:
    """Returns what an earlier run made of a row's sound. A user may have deleted any of the columns that say so."""
    if not _has_json_scores(row):
        return _earlier_words(row, overruled=())
    model_scores = _stored_scores(row)
    return _earlier_words(row, manual_scores(with_manual_scores(row, model_scores), model_scores, flags_of(row)))


def _earlier_words(row: Row, overruled: tuple[ManualScore, ...]) -> EarlierWords:
    words: tuple[Word, ...] = ()
    with suppress(TypeError):
        words = tuple(Word(**word) for word in _parse_json(row["words"]))
    language = language_code(row["language"]).strip(".") or None
    flags = flags_of(row)
    if "flags" not in row.cells and row[SPOKEN_TEXT] not in ("", row["text"]):
        flags = ("translated",)
    origin = Origin.read(row[MADE_FROM])
    if not origin:
        return EarlierWords(words, language, flags, overruled=overruled)
    return EarlierWords(words, language, flags, origin.text_mark, (origin.start, origin.end), overruled)


def earlier_face(row: Row) -> EarlierFace | None:
    """Returns the face that an earlier run chose for a row, or None if the table does not say."""
    box = _parse_json(row["face_box"])
    flags = tuple(flag for flag in flags_of(row) if flag in FACE_FLAGS)
    if isinstance(box, list) and len(box) == len(Box._fields) and all(isinstance(edge, int) for edge in box):
        return EarlierFace(tuple(box), flags)
    return EarlierFace(None, flags) if "silent_faces" in flags else None


def user_cells(rows: list[Row]) -> list[Cells]:
    """Returns each row's cells in the columns that the user added, or that came from an input table."""
    titles = rows[0].titles
    only_scores = (
        Utterance(video="", index=0, start=0, end=0, text="", language=None, scores=_stored_scores(row)) for row in rows
    )
    ours = Layout.of({}, [], only_scores).our_columns(titles.values()) | {"sentiment", "emotion"}
    # Where no row has a score, the rows do not show the classes, so their columns are known by being empty.
    ours |= {name for name in titles if name.startswith("p_") and not any(row[name] for row in rows)}
    our_names = {name for name, title in titles.items() if title.lower() in ours or name in ours}
    return [row.others(our_names) for row in rows]


def _parse_json(cell: str) -> Any:
    """Returns the value of a cell of JSON, or None if it is not valid.

    A spreadsheet cuts a very long cell short, which loses nothing that cannot be made again.
    """
    with suppress(ValueError):
        return json.loads(cell)
    return None


def _has_json_scores(row: Row) -> bool:
    return bool(_parse_json(row["scores"]))


def _stored_scores(row: Row) -> dict[str, Score]:
    """Returns each model's score from the JSON in `scores` or, in a table without that, from the plain cells."""
    with suppress(TypeError, AttributeError):
        return {model: Score.from_dict(score) for model, score in _parse_json(row["scores"]).items()}
    if row[MADE_BY]:
        return from_plain_cells(row, [name for name in read_made_by(row[MADE_BY]) if name not in NOT_MODELS])
    if "score" in row.cells and not (row["sentiment"] or row["emotion"]):
        return _unnamed_score(row)
    return _bundled_scores(row)


def _unnamed_score(row: Row) -> dict[str, Score]:
    """Reads `score`, `label` and `probabilities`, which are all that a table of version 0.1 has."""
    if not row["score"]:
        return {}
    score = Score(row.number(row["score"]), row["label"] or None, _parse_json(row["probabilities"]))
    return {_default_model_name(score.probabilities): score}


def _default_model_name(probabilities: object) -> str:
    """Returns the name for a model that the results do not name."""
    return "label" if probabilities else "score"


def _bundled_scores(row: Row) -> dict[str, Score]:
    """Reads the columns `sentiment` and `emotion`, in a table that does not say which models made it."""
    probabilities = {
        name.removeprefix("p_"): row.number(cell) or 0.0 for name, cell in row.cells.items() if name.startswith("p_")
    }
    scores = {}
    if row["sentiment"]:
        scores["sentiment"] = Score(row.number(row["sentiment"]))
    if label := row["emotion"]:
        scores["emotion"] = Score(probabilities.get(label, 1.0), label, probabilities or {label: 1.0})
    return scores


def _from_cells(row: Row, index: int, columns: Cells) -> Utterance:
    """Returns the utterance in a row of CSV, TSV or XLSX, with the scores that the user has typed."""
    start, end = row.seconds("start"), row.seconds("end")
    if start is None or end is None or end < start:
        raise row.error("start and end must be filled in, and in order")
    stored_scores = _stored_scores(row)
    if stored_scores and MADE_BY in row.cells and not (row[MADE_BY] or row["text"]):
        raise row.error(f"it has a score, but no text and no {MADE_BY}. If it is a row of totals, delete it")
    if _has_json_scores(row):
        scores = with_manual_scores(row, stored_scores)
        overruled = manual_scores(scores, stored_scores, flags_of(row))
    else:
        _check_repeated_score(row, stored_scores)
        scores, overruled = stored_scores, ()
    earlier = _earlier_words(row, overruled)
    first_score = next(iter(scores.values()), Score())
    return Utterance(
        video=row["video"],
        index=index,
        start=start,
        end=end,
        text=row["text"],
        language=earlier.language,
        **first_score.as_fields(),
        words=earlier.words,
        flags=(*earlier.flags, "overruled") if overruled else earlier.flags,
        speaker=row["speaker"] or None,
        scores=scores,
        columns=dict(columns),
        made_from=row[MADE_FROM],
    )


def _check_repeated_score(row: Row, scores: dict[str, Score]) -> None:
    """Refuses a `score` that differs from the first model's cell. Without the JSON, nothing says which was changed."""
    model, first = next(iter(scores.items()), ("", Score()))
    repeated = row.number(row["score"])
    if first.probabilities or first.score is None or repeated is None:
        return
    if abs(repeated - first.score) > ROUNDING_TOLERANCE:
        raise row.error(f"score and {model} disagree. Make them equal")


def _parquet_records(path: Path) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet

    for record in pyarrow.parquet.read_table(path).to_pylist(maps_as_pydicts="strict"):
        for score in record.get("scores", {}).values():
            if score["probabilities"]:  # pyarrow 20 leaves a map within a map as pairs
                score["probabilities"] = dict(score["probabilities"])
        yield record


def _from_record(record: dict[str, Any]) -> Utterance:
    """Returns the utterance in a record of JSON or Parquet. Raises KeyError if one of `ORIGINAL_FIELDS` is missing."""
    first_score = {name: record[name] for name in ("score", "label", "probabilities")}
    fields = {name: record[name] for name in ROW_FIELDS if name in record or name in ORIGINAL_FIELDS}
    # Results of version 0.1 have one model's score, and do not name the model.
    fields.setdefault("scores", {_default_model_name(first_score["probabilities"]): first_score})
    row = Utterance.from_dict(fields)
    ours = Layout.of({}, [], [row]).our_columns(record)
    columns = {name: cell for name, cell in record.items() if name.lower() not in ours and isinstance(cell, str)}
    return replace(row, columns=columns, made_from=record.get(MADE_FROM) or "")
