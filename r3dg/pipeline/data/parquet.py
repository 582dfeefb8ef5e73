"""Rows as Parquet, a group at a time."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

GROUP_ROWS = 500
_TEXT, _REAL = pa.string(), pa.float64()
ROW_TYPES = {
    "video": _TEXT,
    "index": pa.int64(),
    "start": _REAL,
    "end": _REAL,
    "text": _TEXT,
    "language": _TEXT,
    "score": _REAL,
    "label": _TEXT,
    "probabilities": pa.map_(_TEXT, _REAL),
    "words": pa.list_(
        pa.struct({"word": _TEXT, "start": _REAL, "end": _REAL, "confidence": _REAL, "estimated": pa.bool_()})
    ),
    "face_coverage": _REAL,
    "face_box": pa.list_(pa.int64()),
    "face_track": pa.int64(),
    "flags": pa.list_(_TEXT),
}


def write_parquet(path: Path, columns: dict[str, pa.DataType], rows: Iterable[dict[str, Any]]) -> None:
    def storable(value: Any) -> Any:  # a file's name need not be UTF-8
        return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value

    schema = pa.schema(columns)
    source = ({name: storable(row[name]) for name in schema.names} for row in rows)
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        while group := list(islice(source, GROUP_ROWS)):
            writer.write_table(pa.Table.from_pylist(group, schema))
