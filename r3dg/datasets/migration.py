"""The migration of a dataset from format 1 to format 2, with one function for each kind of file in its folder.

A file is migrated as it is read, and no other module knows of format 1. What a file holds decides whether it is
old, and not the header's `format_version`: `extract` and `labels read` each rewrite only some of the files, so one
folder can have both formats. Each function leaves what is already in format 2 as it is.
"""

from typing import Any

UNNAMED_ANNOTATOR = "earlier sheet"


def migrate_header(header: dict[str, Any]) -> dict[str, Any]:
    """Adds the program's version to `dataset.json`. Only 0.1.0 left it out."""
    return {"version": "0.1.0"} | header


def migrate_manifest_row(row: dict[str, Any]) -> dict[str, Any]:
    """Adds each of three columns that an older manifest lacks. Its speakers were all named by the user."""
    missing = {"votes": None, "rejected": False, "speaker_given": row["speaker"] is not None}
    return row | {name: value for name, value in missing.items() if name not in row}


def migrate_added_entry(entry: dict[str, Any]) -> dict[str, Any]:
    """Completes an utterance's entry in `labels.json`, where format 1 kept one label without its annotator."""
    entry = dict(entry)
    if "label" in entry:
        entry.setdefault("annotations", {UNNAMED_ANNOTATOR: entry["label"]})
    if "speaker" in entry:
        entry["speaker_given"] = True
    return entry


def migrate_shard_index(index: dict[str, Any]) -> dict[str, Any]:
    """Gives a recording's index an empty table of digests. Format 1 has none, so its shards go unchecked."""
    return {"digests": {}} | index
