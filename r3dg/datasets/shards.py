"""A dataset's tensors.

Each recording's utterances go to shards of their own, named `<key>-<number>.safetensors`. The recording's index,
`<key>.json`, is written last and marks it as done. It holds the utterances and each shard's digest.
"""

import json
import re
from collections.abc import Iterable
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import save

from r3dg.datasets.migration import migrate_shard_index
from r3dg.pipeline.features import Features
from r3dg.records import Utterance
from r3dg.runtime.files import PARTIAL_SUFFIX, content_digest, replacing

FOLDER = "shards"
ROWS_PER_SHARD = 128
SHARD_OR_INDEX = re.compile(r"(?P<key>[0-9a-f]{32})(-\d+\.safetensors|\.json)")


class StoredUtterance(NamedTuple):
    """An utterance in a recording's index, with the place of its features."""

    utterance: Utterance
    shard: str
    slot: int

    def to_dict(self) -> dict[str, Any]:
        return self.utterance.to_dict() | {"shard": self.shard, "slot": self.slot}

    @classmethod
    def from_dict(cls, row: dict[str, Any]) -> "StoredUtterance":
        values = dict(row)
        shard, slot = values.pop("shard"), values.pop("slot")
        return cls(Utterance.from_dict(values), shard, slot)


def key_of(shard: str) -> str:
    """Returns the key of the recording that a shard belongs to."""
    return shard.partition("-")[0]


def write_tensors(dataset: Path, key: str, extracted: Iterable[Features]) -> list[dict[str, Any]]:
    """Writes one recording's shards, and returns the rows for its index."""
    rows = []
    remaining = iter(extracted)
    for number in count():
        shard = f"{key}-{number}.safetensors"
        tensors: dict[str, np.ndarray] = {}
        for slot, features in enumerate(islice(remaining, ROWS_PER_SHARD)):
            for name, tensor in features.tensors.items():
                tensors[f"{slot}.{name}"] = np.ascontiguousarray(tensor)
            rows.append(StoredUtterance(features.utterance, shard, slot).to_dict())
        if not tensors:
            break
        _write(dataset / FOLDER / shard, save(tensors))
    return rows


def write_index(dataset: Path, key: str, index: dict[str, Any]) -> None:
    """Writes a recording's index, adding the digest of each shard that its rows name."""
    shard_names = {row["shard"] for row in index["rows"]}
    digests = {shard: content_digest(dataset / FOLDER / shard) for shard in shard_names}
    content = json.dumps(index | {"digests": digests}, sort_keys=True)
    _write(dataset / FOLDER / f"{key}.json", content.encode())


def read_index(dataset: Path, key: str) -> dict[str, Any] | None:
    """Returns a recording's index, or None if it is missing or damaged."""
    try:
        index = json.loads((dataset / FOLDER / f"{key}.json").read_bytes())
    except (OSError, ValueError):
        return None
    return migrate_shard_index(index) if index and isinstance(index, dict) else None


def is_whole(dataset: Path, shard: str, index: dict[str, Any] | None) -> bool:
    """Whether a shard exists and, if the index has a digest for it, matches that digest."""
    path = dataset / FOLDER / shard
    if not path.is_file():
        return False
    recorded = index["digests"].get(shard) if index else None
    return recorded is None or recorded == content_digest(path)


def remove_others(dataset: Path, keys: set[str]) -> None:
    """Removes what earlier or interrupted runs wrote under other keys, and nothing else."""
    for path in (dataset / FOLDER).glob("*"):
        match = SHARD_OR_INDEX.fullmatch(path.name)
        is_outdated = match is not None and match["key"] not in keys
        if is_outdated or path.suffix == PARTIAL_SUFFIX:
            path.unlink(missing_ok=True)


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)
