"""`extract`: recordings in, a dataset folder out."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from r3dg.api.inputs import Inputs, find_entries, to_jobs
from r3dg.api.settings import SegmentMode, split_settings
from r3dg.datasets import shards
from r3dg.datasets.labels import LOCK, followed, label_key, numeric_labels, read_added, write_added
from r3dg.datasets.splits import fill_modes, groups_of
from r3dg.datasets.store import BRIEF_COLUMNS, HEADER, MANIFEST, Dataset, read_recipe, write_header, write_manifest
from r3dg.datasets.storing import Storing
from r3dg.engine.cache import Cache
from r3dg.engine.jobs import Job, Outcome
from r3dg.engine.pool import Pool
from r3dg.errors import DataError, UsageError
from r3dg.formats.corpora import Entry
from r3dg.pipeline.recipe import Recipe
from r3dg.records import Recording, Word, confidence, is_numbered
from r3dg.runtime import progress
from r3dg.runtime.files import PARTIAL_SUFFIX


@dataclass(frozen=True)
class Extraction:
    folder: Path
    utterances: int
    recordings: tuple[Recording, ...]  # without their utterances, which are in the dataset

    @property
    def failures(self) -> list[Recording]:
        return [recording for recording in self.recordings if recording.error]


def extract(
    inputs: Inputs,
    output: str | Path,
    *,
    segment: SegmentMode = "auto",
    transcribe: bool = False,
    overwrite: bool = False,
    ray_address: str | None = None,
    **settings: Any,
) -> Extraction:
    """Writes a dataset, or finishes or extends one. `settings` are those of `Recipe` and of `Pipeline`.

    `transcribe` uses Whisper's words even where a table gives text. `overwrite` lets the run replace a dataset
    that has another recipe, or rows that the inputs lack. Without it, a dataset's own recipe gives the defaults.
    """
    folder, entries = Path(output), find_entries(inputs, segment)
    if transcribe:
        entries = [_without_text(entry) for entry in entries]
    _check_entries(entries)
    begun = (folder / HEADER).exists()
    if folder.exists() and not begun and (folder.is_file() or any(_foreign(folder))):
        raise DataError(f"{folder} exists and is not a dataset. Name a new folder.")
    extending = (folder / MANIFEST).exists() and not overwrite
    recipe, options, listening = split_settings(settings, read_recipe(folder) if extending else Recipe())
    if listening.translate and any(entry.text for entry in entries):
        raise UsageError("--translate replaces the words, but the table gives text. Add --transcribe.")
    pool = Pool(functools.partial(Storing, folder.absolute(), recipe), options, ray_address)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / LOCK, timeout=0), closing(pool):
            if not (folder / MANIFEST).exists():
                write_header(folder, recipe)
            elif not overwrite:
                _check_nothing_is_lost(folder, recipe, entries, pool.local.cache)
            jobs = to_jobs([*entries, *(entry.context for entry in entries if entry.context)], listening)
            pool.local.check_voice_model(jobs)
            done = dict(zip(jobs, pool.outcomes(jobs), strict=True))
            pool.stop_idle_workers()
            count = _finish(folder, recipe, entries, done, overwrite=overwrite)
    except Timeout as error:
        raise DataError(f"Another run is writing {folder}. Wait for it, or name another folder.") from error
    return Extraction(folder, count, tuple(outcome.recording for outcome in done.values()))


def _foreign(folder: Path) -> Iterator[Path]:
    return (path for path in folder.iterdir() if path.name != LOCK and path.suffix != PARTIAL_SUFFIX)


def _without_text(entry: Entry) -> Entry:
    context = entry.context and (_without_text(entry.context) if entry.context.path else entry.context)
    return replace(entry, cut=entry.cut and replace(entry.cut, text=None), context=context)


def _place(entry: Entry) -> tuple[str, str]:
    """Its video and clip; no clip if it stands for all of the video's utterances."""
    return entry.video_id, entry.clip_id if entry.cut else ""


def _check_entries(entries: Sequence[Entry]) -> None:
    numeric_labels([entry.label for entry in entries])
    seen: dict[tuple[str, str], Entry] = {}
    for entry in entries:
        if (other := seen.setdefault(_place(entry), entry)) is not entry:
            raise DataError(f"{other.path} and {entry.path} share an id. Give them different video_id values.")
    if not any(entry.path and entry.path.exists() for entry in entries):
        raise DataError(
            f"None of the recordings exists, such as {entries[0].path}. A table's paths start at its folder."
        )


def _check_nothing_is_lost(folder: Path, recipe: Recipe, entries: Sequence[Entry], cache: Cache) -> None:
    if read_recipe(folder) != recipe:
        raise DataError(f"{folder} was made with another recipe. Name another folder, or use --overwrite.")
    named, dataset, added = set(map(_place, entries)), Dataset(folder), read_added(folder)

    @functools.cache
    def by_content() -> set[tuple[str, float | None]]:
        """Ids follow a row's place in its table and a path's spelling, so they may have changed."""
        return {
            (cache.content(entry.path), entry.cut.start if entry.cut else None)
            for entry in entries
            if entry.path and entry.path.is_file() and os.access(entry.path, os.R_OK)
        }

    for row in dataset.brief_rows():
        kept = (row["video_id"], row["clip_id"]) in named or (row["source"], row["start"]) in by_content()
        if not kept and (row["label"] is None or label_key(row) in added):  # a table's label needs the table's row
            kept = (row["video_id"], "") in named or (row["source"], None) in by_content()
        if not kept:
            raise DataError(
                f"{folder} holds clip {row['clip_id']} of {row['video_id']}, which these inputs lack. "
                "Name it too, name another folder, or use --overwrite to drop it."
            )


def _finish(
    folder: Path, recipe: Recipe, entries: Sequence[Entry], done: dict[Job, Outcome], *, overwrite: bool
) -> int:
    """Writes the manifest, and only then removes the shards that it no longer names."""
    earlier = Dataset(folder).brief_rows() if (folder / MANIFEST).exists() and not overwrite else []
    # Two passes over the rows, so that their words are never all in memory.
    rows = [{name: row[name] for name in BRIEF_COLUMNS} for row in _rows(folder, entries, done)]
    keys = [label_key(row) for row in rows]
    added = followed(read_added(folder), keys)
    _check_nothing_was_lost(folder, earlier, added.keys() - set(keys), done)
    if overruled := sum(_overrules(added.get(key, {}), row) for key, row in zip(keys, rows, strict=True)):
        progress.log.warning(
            "%d label(s) from sheets overrule the table's. `labels read --replace` changes them.", overruled
        )
    rows = [row | added.get(key, {}) for key, row in zip(keys, rows, strict=True)]
    numeric, modes = numeric_labels([row["label"] for row in rows]), _modes(rows, earlier)

    if read_recipe(folder) != recipe:
        (folder / MANIFEST).unlink()  # a manifest must never stand beside another recipe
    write_header(folder, recipe)
    if added:
        write_added(folder, added)
    whole_rows = zip(_rows(folder, entries, done), keys, modes, strict=True)
    write_manifest(
        folder, (row | added.get(key, {}) | {"mode": mode} for row, key, mode in whole_rows), numeric_labels=numeric
    )
    shards.remove_others(folder, {outcome.key for outcome in done.values()})
    return len(modes)


def _check_nothing_was_lost(
    folder: Path, earlier: Sequence[dict[str, Any]], detached: set[str], done: dict[Job, Outcome]
) -> None:
    """`detached` are the keys of added labels that fit no utterance any more."""
    failures = {
        os.path.realpath(job.path): outcome.recording for job, outcome in done.items() if outcome.recording.error
    }
    for row in earlier:
        if failure := failures and failures.get(os.path.realpath(row["path"])):
            if failure.internal:
                failure.raise_error()
            raise DataError(
                f"{row['path']} is in {folder} but can no longer be read. Restore it, or use --overwrite to drop it."
            )
        if label_key(row) in detached:
            raise DataError(
                f"{row['id']} was labelled in a sheet, and these inputs no longer have its recording and times. "
                "Restore them, or use --overwrite to drop it."
            )
    if detached:
        progress.log.warning("%d added label(s) fit no utterance of this run. They stay in labels.json.", len(detached))


def _overrules(changes: dict[str, Any], row: dict[str, Any]) -> bool:
    return row["label"] is not None and changes.get("label", row["label"]) != row["label"]


def _modes(rows: Sequence[dict[str, Any]], earlier: Sequence[dict[str, Any]]) -> list[str]:
    """A speaker or recording that was trained on must not move to the test split, under any name."""
    groups = groups_of(rows)
    by_source = {row["source"]: row["mode"] for row in earlier if not row["speaker_given"]}
    known = {
        group: by_source[row["source"]] for group, row in zip(groups, rows, strict=True) if row["source"] in by_source
    }
    known |= {row["speaker" if row["speaker_given"] else "video_id"]: row["mode"] for row in earlier}
    return fill_modes([row["mode"] for row in rows], groups, known)


def _rows(folder: Path, entries: Sequence[Entry], done: dict[Job, Outcome]) -> Iterator[dict[str, Any]]:
    listening = next(iter(done)).listening
    places = {
        (job.path, cut): (outcome, index)
        for job, outcome in done.items()
        for index, cut in enumerate(job.cuts or [None])
    }

    @functools.lru_cache(maxsize=16)
    def stored(key: str) -> list[dict[str, Any]]:
        if not (index := shards.read_index(folder, key)):
            raise DataError(f"{folder} lacks what a worker stored. On a cluster, every node must share this folder.")
        return sorted(index["rows"], key=lambda row: row["index"])

    def utterances(entry: Entry) -> list[dict[str, Any]]:
        if entry.path is None or (place := places[entry.path, entry.cut])[0].recording.error:
            return []
        outcome, index = place
        rows = stored(outcome.key)
        return [row | {"source": outcome.content} for row in (rows[index : index + 1] if entry.cut else rows)]

    for entry in entries:
        before = next(iter(utterances(entry.context)), {"text": entry.context.text}) if entry.context else {}
        for row in utterances(entry):
            clip = entry.clip_id if entry.cut else str(row["index"])
            row |= {
                "id": f"{entry.video_id}$_${clip}",
                "video_id": entry.video_id,
                "clip_id": clip,
                "path": str(entry.path),
            }
            is_wanted = listening.wants(entry.speaker or row["speaker"])
            row |= {"label": entry.label, "votes": entry.votes, "rejected": False}
            row |= {"speaker": entry.speaker or _own_name(row["speaker"], entry), "speaker_given": bool(entry.speaker)}
            row |= {"mode": entry.mode, "mode_given": bool(entry.mode)}
            row |= {
                "context": before.get("text"),
                "context_shard": before.get("shard"),
                "context_slot": before.get("slot"),
            }
            row["alignment_confidence"] = confidence([Word(**word) for word in row["words"]])
            if is_wanted:
                yield row
            before = row


def _own_name(speaker: str | None, entry: Entry) -> str | None:
    """S1 is another person in every file."""
    if not (speaker and entry.path and is_numbered(speaker)):
        return speaker
    names_the_file = Path(entry.video_id).name == entry.path.name
    return "/".join([entry.video_id, *([] if names_the_file else [entry.path.stem]), speaker])
