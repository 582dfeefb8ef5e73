"""`labels.json`: the labels, speakers and splits that sheets added after extraction.

They are kept apart from the manifest, so that extracting again cannot lose them.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from r3dg.datasets.migration import migrate_added_entry
from r3dg.datasets.rows import DatasetRow, Label
from r3dg.errors import DataError
from r3dg.runtime.files import replacing

ADDED_LABELS = "labels.json"
LOCK = ".lock"
REJECTED = "reject"  # the label with which an annotator rejects an utterance
REJECTED_SPELLINGS = (REJECTED, "rejected")
DRIFT_SECONDS = 0.5  # how far another version or recipe may move an utterance's start and end

# What sheets have set for one utterance. An entry has only the keys that were set:
#   label, votes, rejected, speaker, speaker_given, mode   override the manifest's columns of those names
#   annotations                                            each annotator's label
#   superseded, settled_by                                 the labels that a correction replaced, and who made it
#   before_sheets                                          the label, votes and rejected that it had without sheets
AddedEntry = dict[str, Any]
Added = dict[str, AddedEntry]  # by `label_key`


def label_key(row: DatasetRow) -> str:
    """Returns the key of an utterance's added labels: its recording's content and its times.

    The id is part of the key only to tell copies of a recording apart.
    """
    return f"{row.source} {row.start:.1f} {row.end:.1f} {row.id}"


class _Span(NamedTuple):
    """The recording and times in a `label_key`."""

    source: str
    start: float
    end: float

    @classmethod
    def of(cls, key: str) -> "_Span":
        source, start, end, _ = key.split(" ", 3)
        return cls(source, float(start), float(end))


class _Match(NamedTuple):
    """An utterance that an entry with an outdated key may belong to."""

    drift_seconds: float
    old_key: str
    new_key: str


def with_current_keys(added: Added, keys: Sequence[str]) -> Added:
    """Returns the entries, each under the key that its utterance has now, which is one of `keys`.

    The closest matches are made first. An entry whose utterance is gone keeps its key.
    """
    moved = dict(added)
    for match in sorted(_matches(added, keys), key=lambda match: match.drift_seconds):
        if match.old_key in moved and match.new_key not in moved:
            moved[match.new_key] = moved.pop(match.old_key)
    return moved


def _matches(added: Added, keys: Sequence[str]) -> list[_Match]:
    """Pairs each entry whose key is outdated with the utterances without an entry that have nearly its times."""
    unclaimed: dict[tuple[str, int], list[str]] = defaultdict(list)  # by recording, and the second in which they start
    for key in keys:
        if key not in added:
            span = _Span.of(key)
            unclaimed[span.source, int(span.start)].append(key)

    current_keys = set(keys)
    outdated_keys = [key for key in added if key not in current_keys]
    matches = []
    for old_key in outdated_keys:
        old = _Span.of(old_key)
        allowed_drift = min(DRIFT_SECONDS, (old.end - old.start) / 2) + 1e-6
        for second in range(int(old.start) - 1, int(old.start) + 2):
            for new_key in unclaimed.get((old.source, second), []):
                new = _Span.of(new_key)
                drift = max(abs(old.start - new.start), abs(old.end - new.end))
                if drift <= allowed_drift:
                    matches.append(_Match(drift, old_key, new_key))
    return matches


def write_added(folder: Path, added: Added) -> None:
    with replacing(folder / ADDED_LABELS) as scratch:
        scratch.write_text(json.dumps(added, indent=1))


def read_added(folder: Path) -> Added:
    path = folder / ADDED_LABELS
    if not path.exists():
        return {}
    try:
        added = json.loads(path.read_bytes())
    except ValueError as error:
        raise DataError(f"{path} is damaged. Delete it, and read the label sheet in again.") from error
    return {key: migrate_added_entry(entry) for key, entry in added.items()}


def check_label_kinds(labels: Sequence[Label | None]) -> None:
    """Refuses a mix of numbers and class names."""
    names = [label for label in labels if isinstance(label, str)]
    if names and any(isinstance(label, float) for label in labels):
        raise DataError(f"Some labels are numbers and some are names, such as {names[0]!r}. Use one kind.")


def are_numeric(labels: Sequence[Label | None]) -> bool:
    """Whether the labels are numbers, as opposed to class names. A mix of both is refused."""
    check_label_kinds(labels)
    return not any(isinstance(label, str) for label in labels)


def annotations(entry: AddedEntry) -> dict[str, Label]:
    """Returns each annotator's label for an utterance."""
    return dict(entry.get("annotations", {}))


def independent_annotations(entry: AddedEntry) -> dict[str, Label]:
    """Returns each annotator's own judgement: with the labels that a correction replaced, and not the correction."""
    current = {name: label for name, label in annotations(entry).items() if name != entry.get("settled_by")}
    return entry.get("superseded", {}) | current


def combine_annotations(labels: dict[str, Label]) -> AddedEntry:
    """Returns the entry for an utterance with these labels, by annotator.

    Its label is the mean of numbers, or the commonest class. It is rejected if at least half of them rejected it.
    """
    given = [label for label in labels.values() if label != REJECTED]
    rejected = len(given) <= len(labels) / 2
    entry: AddedEntry = {"annotations": labels, "rejected": rejected, "votes": None, "label": None}
    if rejected:
        return entry
    if are_numeric(given):
        entry["label"] = fmean(map(float, given))
        return entry
    votes = Counter(given)
    entry["label"], _ = votes.most_common(1)[0]
    if len(given) > 1:
        entry["votes"] = dict(votes)
    return entry
