"""Reads our own results back, as they were written or as a user has edited them."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from r3dg.errors import DataError, first_line
from r3dg.formats.layout import MADE_BY, Layout
from r3dg.formats.overruled import as_typed
from r3dg.formats.tables import TABLE_SUFFIXES, Cells, Row, read_table, read_text
from r3dg.records import ROW_FIELDS, Heard, Score, Utterance, Word

COLUMNS = ("video", "start", "end", "text")  # a table with these and no `path` is ours


def is_ours(columns: Collection[str]) -> bool:
    return set(COLUMNS) <= set(columns) and "path" not in columns


def _parsed(cell: str) -> Any:
    """A cell of JSON. A spreadsheet cuts a very long one short, which loses nothing that cannot be made again."""
    with suppress(ValueError):
        return json.loads(cell)
    return None


def heard(row: Row) -> Heard | None:
    with suppress(TypeError):
        words = tuple(Word(**word) for word in _parsed(row["words"]))
        return Heard(words, row["language"] or None, tuple(row["flags"].split()))
    return None


def _scores(row: Row) -> dict[str, Score]:
    """From `scores`; or, in a file of version 0.1 or one without that column, from the plain ones."""
    with suppress(TypeError, AttributeError):
        return {model: Score.from_dict(score) for model, score in _parsed(row["scores"]).items()}
    probabilities = _parsed(row["probabilities"])
    if "score" in row.cells and not (row["sentiment"] or row["emotion"]):
        score = Score(row.number(row["score"]), row["label"] or None, probabilities)
        return {"label" if probabilities else "score": score} if row["score"] else {}
    chances = {name[2:]: row.number(cell) or 0.0 for name, cell in row.cells.items() if name.startswith("p_")}
    scores = {"sentiment": Score(row.number(row["sentiment"]))} if row["sentiment"] else {}
    if label := row["emotion"]:
        scores["emotion"] = Score(chances.get(label, 1.0), label, chances or {label: 1.0})
    return scores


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
    place: str  # where a message finds it
    made_by: str


def read_results(path: Path) -> list[Saved]:
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        rows = read_table(path, COLUMNS)
        return [
            Saved(_from_cells(row, index, columns), f"{path}, line {row.line}", row[MADE_BY])
            for index, (row, columns) in enumerate(zip(rows, passed_on(rows), strict=True))
        ]
    if suffix not in (".json", ".jsonl", ".parquet"):
        raise DataError(f"{path} is neither a dataset's folder nor results as CSV, XLSX, JSON, JSONL or Parquet.")
    try:
        return [
            Saved(_from_values(values), f"{path}, row {number}", values.get(MADE_BY) or "")
            for number, values in enumerate(_values_in(path), 1)
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{path} does not hold results of `run`: {first_line(error)}.") from error


def _from_cells(row: Row, index: int, columns: Cells) -> Utterance:
    start, end = row.seconds("start"), row.seconds("end")
    if start is None or end is None or end < start:
        raise row.error("start and end must be filled in, and in order")
    scores = as_typed(row, _scores(row))
    earlier = heard(row)
    return Utterance(
        *(row["video"], index, start, end, row["text"], row["language"] or None),
        **next(iter(scores.values()), Score()).as_fields(),
        words=earlier.words if earlier else (),
        flags=tuple(row["flags"].split()),
        speaker=row["speaker"] or None,
        scores=scores,
        columns=dict(columns),
    )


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
    return row
