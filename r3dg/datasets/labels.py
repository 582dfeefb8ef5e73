"""Labels added after extraction. They are kept apart from the manifest, so extracting again cannot lose them."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from r3dg.errors import DataError
from r3dg.runtime.files import replacing

ADDED, LOCK = "labels.json", ".lock"
REJECTED = "reject"
UNNAMED, TABLE = "earlier sheet", "table"  # annotators who have no name
DRIFT_SECONDS = 0.5  # how far another version or recipe may move an utterance's edges
Label = float | str
Added = dict[str, dict[str, Any]]  # by `label_key`: the cells that sheets have set


def label_key(row: dict[str, Any]) -> str:
    """An utterance is its recording's content and its times. The id only tells copies apart."""
    return f"{row['source']} {row['start']:.1f} {row['end']:.1f} {row['id']}"


def _place(key: str) -> tuple[str, float, float]:
    source, start, end, _ = key.split(" ", 3)
    return source, float(start), float(end)


def followed(added: Added, keys: Sequence[str]) -> Added:
    """With each entry under the key that its utterance has now. One whose utterance is gone keeps its key."""
    free: dict[tuple[str, int], list[str]] = defaultdict(list)  # by recording, and the second in which they start
    for key in keys:
        if key not in added:
            source, start, _ = _place(key)
            free[source, int(start)].append(key)
    moves, current = [], set(keys)
    for old in (key for key in added if key not in current):
        source, start, end = _place(old)
        for new in (key for second in (-1, 0, 1) for key in free.get((source, int(start) + second), [])):
            _, new_start, new_end = _place(new)
            drift = max(abs(start - new_start), abs(end - new_end))
            if drift <= min(DRIFT_SECONDS, (end - start) / 2) + 1e-6:
                moves.append((drift, old, new))
    moved = dict(added)
    for _, old, new in sorted(moves, key=lambda move: move[0]):
        if old in moved and new not in moved:
            moved[new] = moved.pop(old)
    return moved


def write_added(folder: Path, added: Added) -> None:
    with replacing(folder / ADDED) as scratch:
        scratch.write_text(json.dumps(added, indent=1))


def read_added(folder: Path) -> Added:
    try:
        added = json.loads((folder / ADDED).read_bytes()) if (folder / ADDED).exists() else {}
    except ValueError as error:
        raise DataError(f"{folder / ADDED} is damaged. Delete it, and read the label sheet in again.") from error
    # Format 1 knew only given speakers.
    return {key: entry | ({"speaker_given": True} if "speaker" in entry else {}) for key, entry in added.items()}


def numeric_labels(labels: list[Any]) -> bool:
    names = [label for label in labels if isinstance(label, str)]
    if names and any(isinstance(label, float) for label in labels):
        raise DataError(f"Some labels are numbers and some are names, such as {names[0]!r}. Use one kind.")
    return not names


def annotations(entry: dict[str, Any]) -> dict[str, Label]:
    """Each annotator's label for an utterance. Format 1 kept one label, without a name."""
    return dict(entry.get("annotations", {UNNAMED: entry["label"]} if "label" in entry else {}))


def combined(labels: dict[str, Label]) -> dict[str, Any]:
    """An utterance's cells: the mean of numbers, or the commonest class with the votes. Half may reject it."""
    given = [label for label in labels.values() if label != REJECTED]
    cells: dict[str, Any] = {"annotations": labels, "rejected": 2 * len(given) <= len(labels), "votes": None}
    if cells["rejected"]:
        return cells | {"label": None}
    if numeric_labels(given):
        return cells | {"label": fmean(map(float, given))}
    votes = Counter(given)
    return cells | {"label": votes.most_common(1)[0][0], "votes": dict(votes) if len(given) > 1 else None}
