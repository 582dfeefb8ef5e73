"""Reads our own results back, as they were written or as a user has edited them."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from r3dg.errors import DataError, first_line
from r3dg.formats.layout import MADE_BY, MADE_FROM, NO_MODELS, Layout, read_made_by
from r3dg.formats.origin import Origin
from r3dg.formats.overruled import ROUNDING, as_typed, by_hand, of_plain_cells
from r3dg.formats.tables import TABLE_SUFFIXES, Cells, Row, read_table, read_text
from r3dg.records import ROW_FIELDS, SPOKEN_TEXT, Box, Heard, Score, Seen, Utterance, Word, language_code

COLUMNS = ("video", "start", "end", "text")  # a table with these and no `path` is ours
OF_THE_FACE = ("no_face", "silent_faces", "speaker_uncertain")
REMOVED = "removed"  # in `flags`: the user took the line out, and another table must not bring it back


def is_ours(columns: Collection[str]) -> bool:
    return set(COLUMNS) <= set(columns) and "path" not in columns


def _parsed(cell: str) -> Any:
    """A cell of JSON. A spreadsheet cuts a very long one short, which loses nothing that cannot be made again."""
    with suppress(ValueError):
        return json.loads(cell)
    return None


def heard(row: Row) -> Heard:
    """As far as the table still has it: a user may have deleted any of these columns."""
    words: tuple[Word, ...] = ()
    with suppress(TypeError):
        words = tuple(Word(**word) for word in _parsed(row["words"]))
    flags = flags_of(row)
    if "flags" not in row.cells and row[SPOKEN_TEXT] not in ("", row["text"]):
        flags = ("translated",)
    typed = by_hand(row, _scores(row)) if _parsed(row["scores"]) else ()
    found = Heard(words, language_code(row["language"]).strip(".") or None, flags, overruled=typed)
    if origin := Origin.read(row[MADE_FROM]):
        return found._replace(text_mark=origin.text_mark, first_times=(origin.start, origin.end))
    return found


def flags_of(row: Row) -> tuple[str, ...]:
    """However a user has typed them."""
    return tuple(REMOVED if flag == "remove" else flag for flag in re.findall(r"\w+", row["flags"].lower()))


def seen(row: Row) -> Seen | None:
    box, flags = _parsed(row["face_box"]), tuple(flag for flag in row["flags"].split() if flag in OF_THE_FACE)
    if isinstance(box, list) and len(box) == len(Box._fields) and all(isinstance(edge, int) for edge in box):
        return Seen(tuple(box), flags)
    return Seen(None, flags) if "silent_faces" in flags else None


def _scores(row: Row) -> dict[str, Score]:
    """From `scores`; or, in a table without that column or of version 0.1, from the plain cells."""
    with suppress(TypeError, AttributeError):
        return {model: Score.from_dict(score) for model, score in _parsed(row["scores"]).items()}
    if row[MADE_BY]:
        return of_plain_cells(row, [name for name in read_made_by(row[MADE_BY]) if name not in NO_MODELS])
    probabilities = _parsed(row["probabilities"])
    if "score" in row.cells and not (row["sentiment"] or row["emotion"]):
        score = Score(row.number(row["score"]), row["label"] or None, probabilities)
        return {"label" if probabilities else "score": score} if row["score"] else {}
    chances = {name[2:]: row.number(cell) or 0.0 for name, cell in row.cells.items() if name.startswith("p_")}
    scores = {"sentiment": Score(row.number(row["sentiment"]))} if row["sentiment"] else {}
    if label := row["emotion"]:
        scores["emotion"] = Score(chances.get(label, 1.0), label, chances or {label: 1.0})
    return scores


def models_named_in(table: Path) -> dict[str, str]:
    """With their short digests. Empty unless it is a table of our results."""
    try:
        rows = read_table(table, (*COLUMNS, MADE_BY))
    except DataError:  # whoever reads it as an input says what is wrong
        return {}
    lines = dict.fromkeys(row[MADE_BY] for row in rows if row[MADE_BY] and is_ours(row.titles))
    marks = {name: mark for line in lines for name, mark in read_made_by(line).items()}
    return {name: mark for name, mark in marks.items() if name and name not in NO_MODELS}


def passed_on(rows: list[Row]) -> list[Cells]:
    """Each row's cells that are the user's, and no prediction."""
    layout = Layout.of({}, [], (Utterance("", 0, 0, 0, "", None, scores=_scores(row)) for row in rows))
    ours = layout.own_among(rows[0].titles.values()) | {"sentiment", "emotion"}
    ours |= {name for name in rows[0].titles if name.startswith("p_") and not any(row[name] for row in rows)}
    ours = {name for name, title in rows[0].titles.items() if title.lower() in ours or name in ours}
    return [row.others(ours) for row in rows]


class Saved(NamedTuple):
    """A row of a file of results."""

    row: Utterance
    file: Path
    place: str  # where a message finds it
    made_by: str


def read_results(path: Path) -> list[Saved]:
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        rows = read_table(path, COLUMNS)
        return [
            Saved(_from_cells(row, index, columns), path, f"{path}, line {row.line}", row[MADE_BY])
            for index, (row, columns) in enumerate(zip(rows, passed_on(rows), strict=True))
        ]
    if suffix not in (".json", ".jsonl", ".parquet"):
        raise DataError(f"{path} is neither a dataset's folder nor results as CSV, XLSX, JSON, JSONL or Parquet.")
    try:
        return [
            Saved(_from_values(values), path, f"{path}, row {number}", values.get(MADE_BY) or "")
            for number, values in enumerate(_values_in(path), 1)
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{path} does not hold results of `run`: {first_line(error)}.") from error


def _from_cells(row: Row, index: int, columns: Cells) -> Utterance:
    start, end = row.seconds("start"), row.seconds("end")
    if start is None or end is None or end < start:
        raise row.error("start and end must be filled in, and in order")
    scores = _scores(row)
    if scores and MADE_BY in row.cells and not (row[MADE_BY] or row["text"]):
        raise row.error(f"it has a score, but no text and no {MADE_BY}. If it is a row of totals, delete it")
    if _parsed(row["scores"]):
        scores = as_typed(row, scores)
    else:
        _check_score(row, scores)
    earlier = heard(row)
    return Utterance(
        *(row["video"], index, start, end, row["text"], earlier.language),
        **next(iter(scores.values()), Score()).as_fields(),
        words=earlier.words,
        flags=(*earlier.flags, "overruled") if earlier.overruled else earlier.flags,
        speaker=row["speaker"] or None,
        scores=scores,
        columns=dict(columns),
        made_from=row[MADE_FROM],
    )


def _check_score(row: Row, scores: dict[str, Score]) -> None:
    """Without the JSON, nothing says which of two cells was changed."""
    model, first = next(iter(scores.items()), ("", Score()))
    repeated = row.number(row["score"])
    if first.probabilities or first.score is None or repeated is None:
        return
    if abs(repeated - first.score) > ROUNDING:
        raise row.error(f"score and {model} disagree. Make them equal")


def _values_in(path: Path) -> Iterator[dict[str, Any]]:
    if path.suffix.lower() == ".parquet":
        import pyarrow.parquet

        for values in pyarrow.parquet.read_table(path).to_pylist(maps_as_pydicts="strict"):
            for score in values.get("scores", {}).values():  # pyarrow 20 leaves a map within a map as pairs
                score["probabilities"] = score["probabilities"] and dict(score["probabilities"])
            yield values
    elif path.suffix.lower() == ".json":
        yield from json.loads(read_text(path))
    else:
        yield from (json.loads(line) for line in read_text(path).split("\n") if line.strip())


def _from_values(values: dict[str, Any]) -> Utterance:
    only = {name: values[name] for name in ("score", "label", "probabilities")}
    values = {"speaker": None, "scores": {"label" if only["probabilities"] else "score": only}} | values
    row = Utterance.from_dict({name: values[name] for name in ROW_FIELDS})
    ours = Layout.of({}, [], [row]).own_among(values)
    row.columns.update(
        {name: cell for name, cell in values.items() if name.lower() not in ours and isinstance(cell, str)}
    )
    return replace(row, made_from=values.get(MADE_FROM) or "")
