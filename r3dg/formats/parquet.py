"""Rows as Parquet, a group at a time."""

from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from itertools import islice
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

import pyarrow as pa
import pyarrow.parquet as pq

from r3dg.formats.layout import Layout, as_json
from r3dg.records import ROW_FIELDS, Box, Utterance

GROUP_ROWS = 500
PLAIN_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_(), Box: pa.list_(pa.int64())}


def _arrow_type(annotation: Any) -> pa.DataType:
    container, parts = get_origin(annotation), get_args(annotation)
    if container is UnionType:  # every column may be null
        return _arrow_type(parts[0])
    if container is tuple:
        return pa.list_(_arrow_type(parts[0]))
    if container is dict:
        return pa.map_(*map(_arrow_type, parts))
    if is_dataclass(annotation):
        return pa.struct({field.name: _arrow_type(field.type) for field in fields(annotation)})
    return PLAIN_TYPES[annotation]


ROW_TYPES = {name: _arrow_type(annotation) for name, annotation in ROW_FIELDS.items()}


def write_parquet(
    path: Path, columns: dict[str, pa.DataType], rows: Iterable[dict[str, Any]], metadata: dict[str, str] | None = None
) -> None:
    def storable(value: Any) -> Any:  # a file's name need not be UTF-8
        return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value

    schema = pa.schema(columns, metadata)
    source = ({name: storable(row[name]) for name in schema.names} for row in rows)
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        while group := list(islice(source, GROUP_ROWS)):
            writer.write_table(pa.Table.from_pylist(group, schema))


def write_results(path: Path, rows: Iterable[Utterance], layout: Layout) -> None:
    numbers = [column for column, (model, name) in layout.model_columns.items() if name or not layout.models[model]]
    numbers += [column for column, (model, _) in layout.reading_columns.items() if not layout.models[model]]
    columns = dict.fromkeys(layout.columns, pa.string()) | ROW_TYPES | dict.fromkeys(numbers, pa.float64())
    write_parquet(path, columns, map(layout.flat, rows), {"r3dg": as_json(layout.provenance)})
