"""`extract`: recordings in, a dataset folder out."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from r3dg.api.inputs import Inputs, find_entries, to_jobs
from r3dg.api.settings import SegmentMode, split_settings
from r3dg.datasets import shards
from r3dg.datasets.labels import (
    LOCK,
    Added,
    are_numeric,
    check_label_kinds,
    label_key,
    read_added,
    with_current_keys,
    write_added,
)
from r3dg.datasets.manifest import MANIFEST, write_manifest
from r3dg.datasets.rows import DatasetRow
from r3dg.datasets.splits import fill_modes, split_groups
from r3dg.datasets.store import HEADER, Dataset, Header
from r3dg.datasets.storing import Storing
from r3dg.engine.cache import Cache
from r3dg.engine.jobs import Job, Outcome
from r3dg.engine.pool import Pool
from r3dg.errors import DataError, UsageError
from r3dg.formats.corpora import Entry
from r3dg.pipeline.recipe import Recipe
from r3dg.records import Cut, Recording, confidence, is_numbered
from r3dg.runtime import progress
from r3dg.runtime.files import PARTIAL_SUFFIX


@dataclass(frozen=True)
class Extraction:
    """What `extract` did."""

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
    folder = Path(output)
    entries = find_entries(inputs, segment)
    if transcribe:
        entries = [_without_text(entry) for entry in entries]
    _check_entries(entries)
    _check_folder(folder)
    extending = (folder / MANIFEST).exists() and not overwrite
    recipe, options, job_options = split_settings(settings, Header.read(folder).recipe if extending else Recipe())
    if job_options.translate and any(entry.text for entry in entries):
        raise UsageError("--translate replaces the words, but the table gives text. Add --transcribe.")
    pool = Pool(functools.partial(Storing, folder.absolute(), recipe), options, ray_address)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / LOCK, timeout=0), closing(pool):
            if not (folder / MANIFEST).exists():
                Header(recipe).write(folder)
            elif not overwrite:
                _check_can_extend(folder, recipe, entries, pool.local_consumer.cache)
            jobs = to_jobs([*entries, *(entry.context for entry in entries if entry.context)], job_options)
            pool.local_consumer.check_voice_model(jobs)
            done = dict(zip(jobs, pool.outcomes(jobs), strict=True))
            pool.stop_idle_workers()
            count = _write_dataset(folder, recipe, entries, done, overwrite=overwrite)
    except Timeout as error:
        raise DataError(f"Another run is writing {folder}. Wait for it, or name another folder.") from error
    return Extraction(folder, count, tuple(outcome.recording for outcome in done.values()))


def _check_folder(folder: Path) -> None:
    """Refuses to write among files that are not a dataset's."""
    if not folder.exists() or (folder / HEADER).exists():
        return
    if folder.is_file() or any(path.name != LOCK and path.suffix != PARTIAL_SUFFIX for path in folder.iterdir()):
        raise DataError(f"{folder} exists and is not a dataset. Name a new folder.")


def _without_text(entry: Entry) -> Entry:
    """Returns an entry without its given words. A context that has no recording keeps them."""
    if entry.cut:
        entry = replace(entry, cut=replace(entry.cut, text=None))
    if entry.context and entry.context.path:
        entry = replace(entry, context=_without_text(entry.context))
    return entry


def _ids_of(entry: Entry) -> tuple[str, str]:
    """Returns an entry's video id and clip id. The clip id is empty if it stands for all the video's utterances."""
    return entry.video_id, entry.clip_id if entry.cut else ""


def _check_entries(entries: Sequence[Entry]) -> None:
    check_label_kinds([entry.label for entry in entries])
    by_ids: dict[tuple[str, str], Entry] = {}
    for entry in entries:
        other = by_ids.setdefault(_ids_of(entry), entry)
        if other is not entry:
            raise DataError(f"{other.path} and {entry.path} share an id. Give them different video_id values.")
    if not any(entry.path and entry.path.exists() for entry in entries):
        raise DataError(
            f"None of the recordings exists, such as {entries[0].path}. A table's paths start at its folder."
        )


def _check_can_extend(folder: Path, recipe: Recipe, entries: Sequence[Entry], cache: Cache) -> None:
    """Refuses, before any work is done, a run that would change a dataset's recipe or drop one of its rows."""
    if Header.read(folder).recipe != recipe:
        raise DataError(f"{folder} was made with another recipe. Name another folder, or use --overwrite.")
    input_ids = {_ids_of(entry) for entry in entries}
    dataset = Dataset(folder)
    added = read_added(folder)

    # Ids follow a row's position in its table and a path's spelling, so they may have changed.
    # Digests do not, but they take a read of every recording, so they are made only if an id is not found.
    @functools.cache
    def input_digests_and_starts() -> set[tuple[str, float | None]]:
        return {
            (cache.content(entry.path), entry.cut.start if entry.cut else None)
            for entry in entries
            if entry.path and entry.path.is_file() and os.access(entry.path, os.R_OK)
        }

    def is_among_inputs(row: DatasetRow) -> bool:
        if (row.video_id, row.clip_id) in input_ids or (row.source, row.start) in input_digests_and_starts():
            return True
        if row.label is not None and label_key(row) not in added:
            return False  # its label came from a table's row, which its whole recording cannot stand for
        return (row.video_id, "") in input_ids or (row.source, None) in input_digests_and_starts()

    for row in dataset.records_without_words:
        if not is_among_inputs(row):
            raise DataError(
                f"{folder} holds clip {row.clip_id} of {row.video_id}, which these inputs lack. "
                "Name it too, name another folder, or use --overwrite to drop it."
            )


def _write_dataset(
    folder: Path, recipe: Recipe, entries: Sequence[Entry], done: dict[Job, Outcome], *, overwrite: bool
) -> int:
    """Writes the header and manifest for the stored recordings, and returns the number of utterances."""
    is_extended = (folder / MANIFEST).exists() and not overwrite
    earlier_rows = Dataset(folder).records_without_words if is_extended else []

    # The rows are made twice, so that their words are never all in memory.
    # The first pass leaves the words out, and settles the labels and splits.
    rows = [row.updated({"words": ()}) for row in _dataset_rows(folder, entries, done)]
    keys = [label_key(row) for row in rows]
    added = with_current_keys(read_added(folder), keys)
    _check_no_row_was_lost(folder, earlier_rows, added.keys() - set(keys), done)
    _warn_of_overruled_labels(rows, added)
    rows = [row.updated(added.get(key, {})) for row, key in zip(rows, keys, strict=True)]
    numeric = are_numeric([row.label for row in rows])
    modes = _assign_splits(rows, earlier_rows)

    if Header.read(folder).recipe != recipe:
        (folder / MANIFEST).unlink()  # a manifest must never stand beside another recipe
    Header(recipe).write(folder)
    if added:
        write_added(folder, added)
    second_pass = zip(_dataset_rows(folder, entries, done), keys, modes, strict=True)
    final_rows = (row.updated(added.get(key, {}) | {"mode": mode}) for row, key, mode in second_pass)
    write_manifest(folder, final_rows, numeric_labels=numeric)
    # Only now does no manifest name the old shards.
    shards.remove_others(folder, {outcome.key for outcome in done.values()})
    return len(rows)


def _check_no_row_was_lost(
    folder: Path, earlier_rows: Sequence[DatasetRow], orphaned_keys: set[str], done: dict[Job, Outcome]
) -> None:
    """Refuses to drop a row whose recording failed, or that was labelled in a sheet.

    `orphaned_keys` are the keys of the added labels that fit no utterance any more.
    """
    failures = {
        os.path.realpath(job.path): outcome.recording for job, outcome in done.items() if outcome.recording.error
    }
    for row in earlier_rows:
        failure = failures.get(os.path.realpath(row.path)) if failures else None  # `realpath` is slow
        if failure:
            if failure.internal:
                failure.raise_error()
            raise DataError(
                f"{row.path} is in {folder} but can no longer be read. Restore it, or use --overwrite to drop it."
            )
        if label_key(row) in orphaned_keys:
            raise DataError(
                f"{row.id} was labelled in a sheet, and these inputs no longer have its recording and times. "
                "Restore them, or use --overwrite to drop it."
            )
    if orphaned_keys:
        progress.log.warning(
            "%d added label(s) fit no utterance of this run. They stay in labels.json.", len(orphaned_keys)
        )


def _warn_of_overruled_labels(rows: Sequence[DatasetRow], added: Added) -> None:
    overruled = 0
    for row in rows:
        entry = added.get(label_key(row), {})
        if row.label is not None and "label" in entry and entry["label"] != row.label:
            overruled += 1
    if overruled:
        progress.log.warning(
            "For %s, a sheet's label is used in place of the table's. `labels read --replace` changes it.",
            progress.counted(overruled, "utterance"),
        )


def _assign_splits(rows: Sequence[DatasetRow], earlier_rows: Sequence[DatasetRow]) -> list[str]:
    """Returns each row's split. Groups that the dataset already had keep theirs.

    A speaker or recording that was trained on must not move to the test split, even under a new name.
    """
    groups = split_groups(rows)
    split_of_content = {row.source: row.mode for row in earlier_rows if not row.speaker_given}
    earlier_splits = {}
    for row, group in zip(rows, groups, strict=True):
        if row.source in split_of_content:
            earlier_splits[group] = split_of_content[row.source]
    for row in earlier_rows:
        earlier_splits[row.speaker if row.speaker and row.speaker_given else row.video_id] = row.mode
    return fill_modes([row.mode for row in rows], groups, earlier_splits)


class _Context(NamedTuple):
    """What came before an utterance: its text and, if it was recorded, the place of its features."""

    text: str | None = None
    shard: str | None = None
    slot: int | None = None

    @classmethod
    def of(cls, stored: shards.StoredUtterance) -> "_Context":
        return cls(stored.utterance.text, stored.shard, stored.slot)


def _dataset_rows(folder: Path, entries: Sequence[Entry], done: dict[Job, Outcome]) -> Iterator[DatasetRow]:
    """Yields the rows of the entries whose recordings were stored, with the labels and splits of their table."""
    job_options = next(iter(done)).options
    # By path and cut: the recording's outcome, and the cut's position among that recording's cuts.
    outcomes: dict[tuple[Path | None, Cut | None], tuple[Outcome, int]] = {
        (job.path, cut): (outcome, position)
        for job, outcome in done.items()
        for position, cut in enumerate(job.cuts or [None])
    }

    @functools.lru_cache(maxsize=16)
    def index_rows(key: str) -> list[dict[str, Any]]:
        index = shards.read_index(folder, key)
        if not index:
            raise DataError(f"{folder} lacks what a worker stored. On a cluster, every node must share this folder.")
        return sorted(index["rows"], key=lambda row: row["index"])

    def utterances_of(entry: Entry) -> list[shards.StoredUtterance]:
        if entry.path is None:  # a context that is only text
            return []
        outcome, position = outcomes[entry.path, entry.cut]
        if outcome.recording.error:
            return []
        rows = index_rows(outcome.key)
        if entry.cut:
            rows = rows[position : position + 1]
        return [shards.StoredUtterance.from_dict(row) for row in rows]

    for entry in entries:
        context = _Context()
        if entry.context:
            recorded = utterances_of(entry.context)
            context = _Context.of(recorded[0]) if recorded else _Context(entry.context.text)
        for stored in utterances_of(entry):
            outcome, _ = outcomes[entry.path, entry.cut]
            if job_options.wants(entry.speaker or stored.utterance.speaker):
                yield _dataset_row(entry, stored, outcome.content, context)
            context = _Context.of(stored)


def _dataset_row(entry: Entry, stored: shards.StoredUtterance, source: str, context: _Context) -> DatasetRow:
    utterance = stored.utterance
    clip_id = entry.clip_id if entry.cut else str(utterance.index)
    return DatasetRow(
        id=f"{entry.video_id}$_${clip_id}",
        video_id=entry.video_id,
        clip_id=clip_id,
        path=str(entry.path),
        source=source,
        utterance=replace(utterance, speaker=entry.speaker or _unique_speaker_name(utterance.speaker, entry)),
        alignment_confidence=confidence(utterance.words),
        label=entry.label,
        votes=entry.votes,
        rejected=False,
        speaker_given=bool(entry.speaker),
        mode=entry.mode or "",
        mode_given=bool(entry.mode),
        shard=stored.shard,
        slot=stored.slot,
        context=context.text,
        context_shard=context.shard,
        context_slot=context.slot,
    )


def _unique_speaker_name(speaker: str | None, entry: Entry) -> str | None:
    """Prefixes a name such as S1, which is another person in every file, with the video's id."""
    if not (speaker and entry.path and is_numbered(speaker)):
        return speaker
    if Path(entry.video_id).name == entry.path.name:
        return f"{entry.video_id}/{speaker}"
    return f"{entry.video_id}/{entry.path.stem}/{speaker}"  # several files may share this video id
