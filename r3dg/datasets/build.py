"""`extract`: recordings in, a dataset folder out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from r3dg.datasets import shards
from r3dg.datasets.labels import LOCK, label_key, numeric_labels, read_added
from r3dg.datasets.splits import fill_modes
from r3dg.datasets.store import HEADER, MANIFEST, Dataset, read_recipe, write_header, write_manifest
from r3dg.errors import DataError, UsageError
from r3dg.formats.corpora import Entry
from r3dg.pipeline.consumer import Engine, Outcome, Setup
from r3dg.pipeline.executors.pool import close_all, outcomes, start_workers
from r3dg.pipeline.inputs import Inputs, find_entries, to_jobs
from r3dg.pipeline.jobs import Job
from r3dg.pipeline.options import SegmentMode, split_settings
from r3dg.pipeline.recipe import Recipe
from r3dg.records import Recording, Word, confidence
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
    that has another recipe, or rows that the inputs lack.
    """
    folder, entries = Path(output), find_entries(inputs, segment)
    if transcribe:
        entries = [_without_text(entry) for entry in entries]
    _check_entries(entries)
    recipe, options = split_settings(settings, Recipe())
    if options.translate and any(entry.text for entry in entries):
        raise UsageError("--translate replaces the words, but the table gives text. Add --transcribe.")
    setup = Setup(recipe.pinned(), options, dataset=folder.absolute())
    engine = Engine(setup, remote=ray_address is not None)
    if folder.exists() and not (folder / HEADER).exists() and (folder.is_file() or any(_foreign(folder))):
        raise DataError(f"{folder} exists and is not a dataset. Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / LOCK, timeout=0):
            if not (folder / MANIFEST).exists():
                write_header(folder, setup.recipe)
            elif not overwrite:
                _check_nothing_is_lost(folder, setup.recipe, entries)
            jobs = to_jobs([*entries, *(entry.context for entry in entries if entry.context)])
            workers = start_workers(engine, ray_address)
            done = dict(zip(jobs, outcomes(jobs, engine, workers), strict=True))
            close_all(workers)
            count = _finish(folder, setup.recipe, entries, done, overwrite=overwrite)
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


def _check_nothing_is_lost(folder: Path, recipe: Recipe, entries: Sequence[Entry]) -> None:
    if read_recipe(folder) != recipe:
        raise DataError(f"{folder} was made with another recipe. Name another folder, or use --overwrite.")
    named, dataset = set(map(_place, entries)), Dataset(folder)
    # A table without clip ids numbers its rows, so a row that has moved is known by its file and start.
    cuts = {(e.video_id, e.path.name, e.cut.start) for e in entries if e.path and e.cut}
    for video, clip, path, start in zip(*map(dataset.column, ("video_id", "clip_id", "path", "start")), strict=True):
        if not (named & {(video, clip), (video, "")} or (video, Path(path).name, start) in cuts):
            raise DataError(
                f"{folder} holds clip {clip} of {video}, which these inputs lack. "
                "Name another folder, or use --overwrite."
            )


def _finish(
    folder: Path, recipe: Recipe, entries: Sequence[Entry], done: dict[Job, Outcome], *, overwrite: bool
) -> int:
    """Writes the manifest, and only then removes the shards that it no longer names."""
    failed = {str(job.path) for job, outcome in done.items() if outcome.recording.error}
    if (folder / MANIFEST).exists() and not overwrite and (lost := failed & set(Dataset(folder).column("path"))):
        raise DataError(
            f"{min(lost)} is in {folder} but can no longer be read. Restore it, or use --overwrite to drop it."
        )
    added = read_added(folder)
    # Two passes over the rows, so that they are never all in memory.
    brief: list[tuple[Any, ...]] = [
        (row["label"], row["mode"], row["speaker"] or row["video_id"], label_key(row) in added)
        for row in _rows(folder, entries, done, added)
    ]
    labels, given, groups, matched = ([row[column] for row in brief] for column in range(4))
    if unused := len(added) - sum(matched):
        progress.log.warning("%d added label(s) fit no utterance of this run. They stay in labels.json.", unused)
    earlier = {}
    if (folder / MANIFEST).exists() and not overwrite:  # a speaker who was trained on must not move to the test split
        columns = (Dataset(folder).column(name) for name in ("speaker", "video_id", "mode"))
        earlier = {speaker or video: mode for speaker, video, mode in zip(*columns, strict=True)}
    numeric, modes = numeric_labels(labels), fill_modes(given, groups, earlier)
    if read_recipe(folder) != recipe:
        (folder / MANIFEST).unlink()  # a manifest must never stand beside another recipe
    write_header(folder, recipe)
    rows = (row | {"mode": mode} for row, mode in zip(_rows(folder, entries, done, added), modes, strict=True))
    write_manifest(folder, rows, numeric_labels=numeric)
    shards.remove_others(folder, {outcome.key for outcome in done.values()})
    return len(modes)


def _rows(
    folder: Path, entries: Sequence[Entry], done: dict[Job, Outcome], added: dict[str, dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    places = {
        (job.path, cut): (outcome, index)
        for job, outcome in done.items()
        for index, cut in enumerate(job.cuts or [None])
    }

    @lru_cache(maxsize=16)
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
            row |= {"label": entry.label, "speaker": entry.speaker, "mode": entry.mode, "mode_given": bool(entry.mode)}
            row |= {
                "context": before.get("text"),
                "context_shard": before.get("shard"),
                "context_slot": before.get("slot"),
            }
            row["alignment_confidence"] = confidence([Word(**word) for word in row["words"]])
            yield row | added.get(label_key(row), {})
            before = row
