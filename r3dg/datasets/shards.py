"""A dataset's tensors. Each file's utterances go to their own shards, and an index written last marks it done."""

import json
import re
from collections.abc import Iterable
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from r3dg.pipeline.features import Features
from r3dg.runtime.files import PARTIAL_SUFFIX, content_digest, replacing

FOLDER = "shards"
SHARD_ROWS = 128
OWN_FILE = re.compile(r"([0-9a-f]{32})(-\d+\.safetensors|\.json)")


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_tensors(dataset: Path, key: str, extracted: Iterable[Features]) -> list[dict[str, Any]]:
    """Returns the utterances' rows, each with its `shard` and its `slot` there."""
    rows, source = [], iter(extracted)
    for number in count():
        shard, tensors = f"{key}-{number}.safetensors", dict[str, np.ndarray]()
        for slot, features in enumerate(islice(source, SHARD_ROWS)):
            tensors |= {f"{slot}.{name}": np.ascontiguousarray(value) for name, value in features.tensors.items()}
            rows.append(features.utterance.to_dict() | {"shard": shard, "slot": slot})
        if not tensors:
            break
        _write(dataset / FOLDER / shard, save(tensors))
    return rows


def write_index(dataset: Path, key: str, index: dict[str, Any]) -> None:
    digests = {shard: content_digest(dataset / FOLDER / shard) for shard in {row["shard"] for row in index["rows"]}}
    _write(dataset / FOLDER / f"{key}.json", json.dumps(index | {"digests": digests}, sort_keys=True).encode())


def read_index(dataset: Path, key: str) -> dict[str, Any] | None:
    try:
        return json.loads((dataset / FOLDER / f"{key}.json").read_bytes())
    except (OSError, ValueError):
        return None


def is_whole(dataset: Path, shard: str, index: dict[str, Any] | None) -> bool:
    """Whether a shard is as its index recorded it. Format 1 recorded no digests."""
    path, recorded = dataset / FOLDER / shard, (index or {}).get("digests", {}).get(shard)
    return path.is_file() and (recorded is None or recorded == content_digest(path))


def remove_others(dataset: Path, keys: set[str]) -> None:
    """Removes what earlier or interrupted runs wrote under other keys, and nothing else."""
    for path in (dataset / FOLDER).glob("*"):
        own = OWN_FILE.fullmatch(path.name)
        if path.suffix == PARTIAL_SUFFIX or (own and own[1] not in keys):
            path.unlink(missing_ok=True)
