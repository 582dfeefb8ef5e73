"""A dataset folder: `dataset.json` (format and recipe), `manifest.parquet` (a row per utterance) and shards."""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from r3dg import __version__
from r3dg.datasets import shards
from r3dg.datasets.manifest import MANIFEST, read_manifest
from r3dg.datasets.migration import migrate_header
from r3dg.datasets.rows import DatasetRow
from r3dg.datasets.splits import SPLITS
from r3dg.errors import DataError, first_line
from r3dg.models.samples import Sample
from r3dg.pipeline.features import TENSORS, to_sample
from r3dg.pipeline.recipe import Recipe
from r3dg.records import SERIOUS_FLAGS, language_of_text
from r3dg.runtime.files import digest, replacing

FORMAT_VERSION = 2
HEADER = "dataset.json"


@dataclass(frozen=True)
class Header:
    """The content of `dataset.json`."""

    recipe: Recipe
    format_version: int = FORMAT_VERSION
    version: str = __version__  # of the r3dg-pipeline that wrote it

    @classmethod
    def read(cls, folder: Path) -> "Header":
        try:
            stored = migrate_header(json.loads((folder / HEADER).read_bytes()))
            format_version = stored["format_version"]
            if format_version > FORMAT_VERSION:
                raise DataError(f"{folder} has format {format_version}, from a newer r3dg-pipeline. Upgrade.")
            return cls(Recipe.from_stored(stored["recipe"], folder), format_version, stored["version"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DataError(
                f"{folder} is not a dataset: it has no readable {HEADER}. Make one with `extract`."
            ) from error

    def write(self, folder: Path) -> None:
        stored = {"format_version": self.format_version, "version": self.version, "recipe": self.recipe.stored()}
        with replacing(folder / HEADER) as scratch:
            scratch.write_text(json.dumps(stored, indent=2))


class Dataset:
    """A folder that `extract` wrote. Its tensors are read from memory-mapped shards, a row at a time.

    `rows` has the utterances as plain dicts, and `records` has the same ones as typed records.
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.header = Header.read(self.folder)
        self.recipe = self.header.recipe
        self._checked_shards: set[str] = set()
        if not (self.folder / MANIFEST).exists():
            raise DataError(f"{folder} is unfinished. Run the same `extract` command again.")

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """Each utterance as a dict of the manifest's columns."""
        return read_manifest(self.folder)

    def column(self, name: str) -> list[Any]:
        """Returns one column of the manifest."""
        return [row[name] for row in read_manifest(self.folder, words=name == "words")]

    @cached_property
    def records(self) -> list[DatasetRow]:
        """Each utterance as a typed record."""
        return [DatasetRow.from_dict(row) for row in read_manifest(self.folder)]

    @cached_property
    def records_without_words(self) -> list[DatasetRow]:
        """`records` with each utterance's `words` left empty, which takes far less time and memory."""
        return [DatasetRow.from_dict(row) for row in read_manifest(self.folder, words=False)]

    @cached_property
    def digest(self) -> str:
        """A digest that changes with the recordings, texts, labels, splits or recipe, but not with names or paths."""
        recipe = self.recipe.shareable()
        del recipe["other_whisper"]  # the texts show it, and datasets from before this setting keep their digests
        content = [
            [row.source, row.start, row.end, row.text, row.label, row.votes, row.mode]
            for row in self.records_without_words
            if not row.rejected
        ]
        return digest(recipe, content)

    def tensors(self, row: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Returns the features, masks and spans of one of `rows`."""
        return self.read_slot(row["shard"], row["slot"])

    def read_slot(self, shard: str, slot: int) -> dict[str, np.ndarray]:
        """Returns the features, masks and spans in one slot of a shard. A shard is checked when it is first read."""
        path = self.folder / shards.FOLDER / Path(shard).name
        if path.name not in self._checked_shards:
            index = shards.read_index(self.folder, shards.key_of(path.name))
            if not shards.is_whole(self.folder, path.name, index):
                raise DataError(f"{path} is missing or damaged. Run the same `extract` again.")
            self._checked_shards.add(path.name)
        try:
            with safe_open(path, "numpy") as file:
                return {name: file.get_tensor(f"{slot}.{name}") for name in TENSORS}
        except (OSError, SafetensorError) as error:
            raise DataError(f"Cannot read {path}: {first_line(error)}. Run the same `extract` again.") from error

    def sample(self, row: DatasetRow) -> Sample:
        """Returns an utterance as a model takes it, with its label and its context."""
        context = None
        if row.context_shard and row.context_slot is not None:
            context = to_sample(row.context or "", self.read_slot(row.context_shard, row.context_slot))
        elif row.context:
            context = Sample(row.context)
        sample = to_sample(row.text, self.read_slot(row.shard, row.slot))
        language = language_of_text(row.text, row.utterance.language, row.utterance.flags)
        return replace(sample, context=context, language=language, label=row.label)

    def summary(self) -> dict[str, Any]:
        """Returns the dataset's size, quality and balance of labels, and the rows that have serious flags."""
        rows = self.records_without_words
        confidences = [row.alignment_confidence for row in rows if row.alignment_confidence is not None]
        flag_counts = Counter(flag for row in rows for flag in row.utterance.flags)
        label_counts: dict[str, Counter[str]] = {mode: Counter() for mode in SPLITS}
        suspects = []
        for row in rows:
            label_counts[row.mode][_label_category(row)] += 1
            serious_flags = [flag for flag in row.utterance.flags if flag in SERIOUS_FLAGS]
            if serious_flags:
                suspects.append({"id": row.id, "flags": serious_flags})
        return {
            "utterances": len(rows),
            "recordings": len({row.path for row in rows}),
            "minutes": round(sum(row.end - row.start for row in rows) / 60, 1),
            "face_coverage": _rounded_mean([row.utterance.face_coverage for row in rows]),
            "alignment_confidence": _rounded_mean(confidences),
            "flags": dict(flag_counts.most_common()),
            "labels": {mode: dict(sorted(counts.items(), key=_in_order)) for mode, counts in label_counts.items()},
            "suspects": suspects,
        }


def _label_category(row: DatasetRow) -> str:
    """Returns the name under which the summary counts a row's label."""
    if row.rejected:
        return "rejected"
    if isinstance(row.label, float):
        return f"about {round(row.label)}"
    return row.label or "unlabelled"


def _in_order(category_and_count: tuple[str, int]) -> tuple[float, str]:
    """Sorts rounded scores by their number, and then all else by name."""
    category, _ = category_and_count
    rounded = re.fullmatch(r"about (-?\d+)", category)
    return int(rounded[1]) if rounded else math.inf, category


def _rounded_mean(values: Sequence[float]) -> float | None:
    return round(float(np.mean(values)), 3) if values else None
