"""A dataset folder: `dataset.json` (format and recipe), `manifest.parquet` (a row per utterance) and shards."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors import SafetensorError, safe_open

from r3dg import __version__
from r3dg.datasets import shards
from r3dg.datasets.splits import SPLITS
from r3dg.errors import DataError, first_line
from r3dg.formats.parquet import ROW_TYPES, write_parquet
from r3dg.models.samples import Sample
from r3dg.pipeline.features import TENSORS, to_sample
from r3dg.pipeline.recipe import Recipe
from r3dg.records import SERIOUS_FLAGS, language_of_text
from r3dg.runtime.files import digest, replacing

FORMAT_VERSION = 2
HEADER, MANIFEST = "dataset.json", "manifest.parquet"
BRIEF_COLUMNS = [
    *("id", "video_id", "clip_id", "path", "source", "start", "end"),
    *("label", "speaker", "speaker_given", "mode"),
]
NOT_STORED = ("video", "index", "score", "label", "probabilities", "scores")  # a row's place in a run; predictions


def write_header(folder: Path, recipe: Recipe) -> None:
    with replacing(folder / HEADER) as scratch:
        header = {"format_version": FORMAT_VERSION, "version": __version__, "recipe": recipe.stored()}
        scratch.write_text(json.dumps(header, indent=2))


def read_header(folder: Path) -> dict[str, Any]:
    return json.loads((folder / HEADER).read_bytes())


def read_recipe(folder: Path) -> Recipe:
    try:
        header = read_header(folder)
        if (version := header["format_version"]) > FORMAT_VERSION:
            raise DataError(f"{folder} has format {version}, from a newer r3dg-pipeline. Upgrade.")
        return Recipe.from_stored(header["recipe"], folder)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DataError(f"{folder} is not a dataset: it has no readable {HEADER}. Make one with `extract`.") from error


def write_manifest(folder: Path, rows: Iterable[dict[str, Any]], *, numeric_labels: bool) -> None:
    text, number = pa.string(), pa.int64()
    columns = {"id": text, "video_id": text, "clip_id": text, "path": text, "source": text}
    columns |= {name: kind for name, kind in ROW_TYPES.items() if name not in NOT_STORED}
    columns |= {"alignment_confidence": pa.float64()}
    columns |= {"label": pa.float64() if numeric_labels else text, "votes": pa.map_(text, pa.float64())}
    columns |= {"rejected": pa.bool_(), "speaker_given": pa.bool_()}
    columns |= {"mode": text, "mode_given": pa.bool_()}
    columns |= {"shard": text, "slot": number, "context": text, "context_shard": text, "context_slot": number}
    with replacing(folder / MANIFEST) as scratch:
        write_parquet(scratch, columns, rows)


def _migrated(row: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had no votes and no rejections, and only the speakers that the user gave."""
    row["votes"] = dict(row.get("votes") or ()) or None
    return {"rejected": False, "speaker_given": row["speaker"] is not None} | row


class Dataset:
    """Reads tensors from memory-mapped shards, a row at a time."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.recipe = read_recipe(self.folder)
        self._checked: set[str] = set()
        if not (self.folder / MANIFEST).exists():
            raise DataError(f"{folder} is unfinished. Run the same `extract` command again.")

    def column(self, name: str) -> list[Any]:
        return self._table([name])[name].to_pylist()

    def brief_rows(self) -> list[dict[str, Any]]:
        """What identifies and labels each utterance."""
        return list(map(_migrated, self._table(BRIEF_COLUMNS).to_pylist()))

    def _table(self, columns: list[str] | None = None) -> pa.Table:
        try:
            with pq.ParquetFile(self.folder / MANIFEST) as file:
                return file.read(columns)
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"{self.folder / MANIFEST} is damaged. Delete it and run `extract` again.") from error

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        return list(map(_migrated, self._table().to_pylist()))

    @cached_property
    def kept_rows(self) -> list[dict[str, Any]]:
        """Without those that the annotators rejected."""
        return [row for row in self.rows if not row["rejected"]]

    @cached_property
    def digest(self) -> str:
        """Changes with the recordings, texts, labels, splits or recipe, and not with names or places."""
        content = ("source", "start", "end", "text", "label", "votes", "mode")
        recipe = self.recipe.shareable()
        del recipe["other_whisper"]  # the texts show it, and datasets from before this setting keep their digests
        return digest(recipe, [[row[name] for name in content] for row in self.kept_rows])

    def tensors(self, row: dict[str, Any], prefix: str = "") -> dict[str, np.ndarray]:
        """A row's features, masks and spans; with the prefix "context_", those of its context."""
        path = self.folder / shards.FOLDER / Path(row[f"{prefix}shard"]).name
        if path.name not in self._checked:
            if not shards.is_whole(self.folder, path.name, shards.read_index(self.folder, path.name.partition("-")[0])):
                raise DataError(f"{path} is missing or damaged. Run the same `extract` again.")
            self._checked.add(path.name)
        try:
            with safe_open(path, "numpy") as file:
                return {name: file.get_tensor(f"{row[f'{prefix}slot']}.{name}") for name in TENSORS}
        except (OSError, SafetensorError) as error:
            raise DataError(f"Cannot read {path}: {first_line(error)}. Run the same `extract` again.") from error

    def sample(self, row: dict[str, Any]) -> Sample:
        context = Sample(row["context"]) if row["context"] else None
        if row["context_shard"]:
            context = to_sample(row["context"] or "", self.tensors(row, "context_"))
        language = language_of_text(row["text"], row["language"], row["flags"])
        return replace(
            to_sample(row["text"], self.tensors(row)), context=context, language=language, label=row["label"]
        )

    def summary(self) -> dict[str, Any]:
        """Size, quality and label balance."""
        rows = self.rows
        confidences = [row["alignment_confidence"] for row in rows if row["alignment_confidence"] is not None]
        balance: dict[str, Counter[str]] = {mode: Counter() for mode in SPLITS}
        for row in rows:
            label = "rejected" if row["rejected"] else row["label"]
            balance[row["mode"]][f"about {round(label)}" if isinstance(label, float) else label or "unlabelled"] += 1
        suspects = ({"id": r["id"], "flags": [flag for flag in r["flags"] if flag in SERIOUS_FLAGS]} for r in rows)
        return {
            "utterances": len(rows),
            "recordings": len({row["path"] for row in rows}),
            "minutes": round(sum(row["end"] - row["start"] for row in rows) / 60, 1),
            "face_coverage": round(float(np.mean([row["face_coverage"] for row in rows])), 3) if rows else None,
            "alignment_confidence": round(float(np.mean(confidences)), 3) if confidences else None,
            "flags": dict(Counter(flag for row in rows for flag in row["flags"]).most_common()),
            "labels": {mode: dict(sorted(counts.items())) for mode, counts in balance.items()},
            "suspects": [suspect for suspect in suspects if suspect["flags"]],
        }
