"""`manifest.parquet`, the table of a dataset's utterances."""

from collections.abc import Iterable
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from r3dg.datasets.migration import migrate_manifest_row
from r3dg.datasets.rows import UTTERANCE_COLUMNS, DatasetRow
from r3dg.errors import DataError
from r3dg.formats.parquet import ROW_TYPES, write_parquet
from r3dg.records import Utterance
from r3dg.runtime.files import replacing

MANIFEST = "manifest.parquet"


def write_manifest(folder: Path, rows: Iterable[DatasetRow], *, numeric_labels: bool) -> None:
    columns = {
        "id": pa.string(),
        "video_id": pa.string(),
        "clip_id": pa.string(),
        "path": pa.string(),
        "source": pa.string(),
        **{name: ROW_TYPES[name] for name in UTTERANCE_COLUMNS},
        "alignment_confidence": pa.float64(),
        "label": pa.float64() if numeric_labels else pa.string(),
        "votes": pa.map_(pa.string(), pa.float64()),
        "rejected": pa.bool_(),
        "speaker_given": pa.bool_(),
        "mode": pa.string(),
        "mode_given": pa.bool_(),
        "shard": pa.string(),
        "slot": pa.int64(),
        "context": pa.string(),
        "context_shard": pa.string(),
        "context_slot": pa.int64(),
    }
    with replacing(folder / MANIFEST) as scratch:
        write_parquet(scratch, columns, (row.to_dict() for row in rows))


def read_manifest(folder: Path, *, words: bool = True) -> list[dict[str, Any]]:
    """Returns each row as a dict with every current column, whichever version wrote the file.

    The words are most of a manifest. With `words=False` they are not read, and each row has an empty tuple of them.
    """
    try:
        with pq.ParquetFile(folder / MANIFEST) as file:
            columns = [name for name in file.schema_arrow.names if words or name != "words"]
            table = file.read(columns)
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{folder / MANIFEST} is damaged. Delete it and run `extract` again.") from error

    defaults = _defaults_for_absent_columns(columns)
    rows = [migrate_manifest_row(row) for row in table.to_pylist()]
    for row in rows:
        row.update(defaults)
        row["votes"] = dict(row["votes"]) if row["votes"] else None  # Arrow gives a map as a list of pairs
    return rows


def _defaults_for_absent_columns(columns: list[str]) -> dict[str, Any]:
    """Returns `Utterance`'s default for each field that is not among `columns`, such as one newer than the file."""
    defaults = {}
    for field in fields(Utterance):
        if field.name in UTTERANCE_COLUMNS and field.name not in columns:
            defaults[field.name] = field.default if field.default_factory is MISSING else field.default_factory()
    return defaults
