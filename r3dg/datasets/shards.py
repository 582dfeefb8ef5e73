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
from r3dg.runtime.files import PARTIAL_SUFFIX, replacing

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
    sizes = {row["shard"]: (dataset / FOLDER / row["shard"]).stat().st_size for row in index["rows"]}
    _write(dataset / FOLDER / f"{key}.json", json.dumps(index | {"sizes": sizes}).encode())


def read_index(dataset: Path, key: str) -> dict[str, Any] | None:
    """None unless the file is done and all its shards are whole."""
    try:
        index = json.loads((dataset / FOLDER / f"{key}.json").read_bytes())
        return index if all((dataset / FOLDER / s).stat().st_size == n for s, n in index["sizes"].items()) else None
    except (OSError, ValueError):
        return None


def remove_others(dataset: Path, keys: set[str]) -> None:
    """Removes what earlier or interrupted runs wrote under other keys, and nothing else."""
    for path in (dataset / FOLDER).glob("*"):
        own = OWN_FILE.fullmatch(path.name)
        if path.suffix == PARTIAL_SUFFIX or (own and own[1] not in keys):
            path.unlink(missing_ok=True)
