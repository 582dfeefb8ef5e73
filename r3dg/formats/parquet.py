"""Writes rows as Parquet, one row group at a time."""

from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from itertools import batched
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import pyarrow as pa
import pyarrow.parquet as pq

from r3dg.formats.layout import Layout, as_json
from r3dg.records import ROW_FIELDS, Box, Utterance

GROUP_ROWS = 500
ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_(), Box: pa.list_(pa.int64())}


def _arrow_type(annotation: Any) -> pa.DataType:
    """Returns the column type for a field of `Utterance`, or of a record within it."""
    container, arguments = get_origin(annotation), get_args(annotation)
    if container is UnionType:  # every column may be null
        return _arrow_type(next(argument for argument in arguments if argument is not NoneType))
    if container is tuple:
        return pa.list_(_arrow_type(arguments[0]))
    if container is dict:
        key, value = arguments
        return pa.map_(_arrow_type(key), _arrow_type(value))
    if is_dataclass(annotation):
        return pa.struct({field.name: _arrow_type(field.type) for field in fields(annotation)})
    return ARROW_TYPES[annotation]


ROW_TYPES = {name: _arrow_type(annotation) for name, annotation in ROW_FIELDS.items()}


def write_parquet(
    path: Path, columns: dict[str, pa.DataType], rows: Iterable[dict[str, Any]], metadata: dict[str, str] | None = None
) -> None:
    """Writes the values that each row has for `columns`. Any other values are left out."""
    schema = pa.schema(columns, metadata)
    records = ({name: _storable(row[name]) for name in schema.names} for row in rows)
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        for group in batched(records, GROUP_ROWS):
            writer.write_table(pa.Table.from_pylist(list(group), schema))


def _storable(value: Any) -> Any:
    """Escapes what UTF-8 cannot encode, which a file's name may have."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def write_results(path: Path, rows: Iterable[Utterance], layout: Layout) -> None:
    """Writes a table of results, with their provenance in the file's metadata."""
    types = dict.fromkeys(layout.columns, pa.string()) | ROW_TYPES
    for column, (model, class_name) in layout.model_columns.items():
        if class_name or not layout.models[model]:
            types[column] = pa.float64()
    for column, (model, _) in layout.reading_columns.items():
        if not layout.models[model]:
            types[column] = pa.float64()
    write_parquet(path, types, map(layout.flat, rows), {"r3dg": as_json(layout.provenance)})
