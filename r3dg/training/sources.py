"""Labelled utterances for training and evaluation, from a dataset folder, an MMSA pickle or a table of text."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from r3dg.datasets.splits import fill_modes, split_groups
from r3dg.errors import DataError, UsageError
from r3dg.formats.corpora import CORPUS_SUFFIXES, read_corpus
from r3dg.models.config import MODALITIES
from r3dg.models.history import DataSource
from r3dg.models.samples import Sample
from r3dg.pipeline.recipe import Recipe
from r3dg.records import language_of_text
from r3dg.runtime.files import content_digest
from r3dg.training.targets import Labels

if TYPE_CHECKING:
    from r3dg.datasets.store import Dataset

# The field of a `Sample` that holds each modality's features.
FEATURE_FIELDS = {"text": "text_features", "audio": "audio", "face": "face"}
MAX_WEIGHT = 1000


@dataclass(frozen=True, kw_only=True)
class Example:
    """A labelled sample, with its split and what identifies it."""

    sample: Sample
    id: str
    mode: str  # its split; empty until one is assigned
    mode_given: bool  # the user chose its split
    group: str  # what must stay in one split: the speaker, or else the video
    speaker: str | None
    identity: object  # what recognises it under any name: its recording's content and time, or its words
    location: str  # its file, and its line or id there, as a message names it
    language_known: bool = False  # its sample's language was detected or stated, and not assumed


@dataclass(frozen=True)
class LabelledData:
    """The examples of one source or several."""

    examples: list[Example]
    recipe: Recipe | None  # of the datasets among the sources
    language: str | None  # that most of the text is in
    sources: Sequence[DataSource] = ()

    def split(self, mode: str) -> list[Sample]:
        """Returns the samples of "train", "valid", "test" or "all"."""
        return [example.sample for example in self.examples if mode in (example.mode, "all")]

    def with_samples(self, samples: Sequence[Sample]) -> "LabelledData":
        """Returns a copy with a new sample for each example."""
        examples = [replace(example, sample=sample) for example, sample in zip(self.examples, samples, strict=True)]
        return replace(self, examples=examples)


def load(
    sources: Sequence[str | Path],
    labels: Labels | None = None,
    *,
    parts: Mapping[str, Sequence[str | Path]] | None = None,
    weights: Mapping[str | Path, float] | None = None,
    text_features: bool = False,
) -> LabelledData:
    """Reads the labelled rows of the sources, and assigns a split to each row that has none.

    `parts` are further sources by modality, whose rows keep only that modality.
    `text_features` takes a pickle's precomputed text features in place of its text.
    """
    labels = labels or Labels()
    paths_and_parts: list[tuple[Path, str | None]] = [(Path(source), None) for source in sources]
    for modality, its_sources in (parts or {}).items():
        paths_and_parts += [(Path(source), modality) for source in its_sources]
    weight_of = _checked_weights(weights or {}, [path for path, _ in paths_and_parts])

    examples: list[Example] = []
    descriptions = []
    recipe: Recipe | None = None
    for path, part in paths_and_parts:
        if path.is_dir():
            from r3dg.datasets.store import Dataset

            dataset = Dataset(path)
            recipe = recipe or dataset.recipe
            recipe.check_fits(dataset.recipe, f"the dataset before {path}")
            found = _from_dataset(dataset)
        else:
            found = _from_file(path, text_features)
        weight = weight_of.get(path.resolve(), 1.0)
        usable = _usable_examples(found, path, labels, part, weight)
        examples += usable
        digest = dataset.digest if path.is_dir() else content_digest(path)
        descriptions.append(DataSource(digest, len(usable), part, weight))

    labels.check({example.location: example.sample.label for example in examples})
    modes = fill_modes([example.mode for example in examples], [example.group for example in examples])
    examples = [replace(example, mode=mode) for example, mode in zip(examples, modes, strict=True)]
    if recipe:
        recipe = replace(recipe, degrade=0)  # a model that learned from worse copies still scores the originals
    return LabelledData(examples, recipe, _main_language(examples), descriptions)


def _usable_examples(
    examples: Iterator[Example], path: Path, labels: Labels, part: str | None, weight: float
) -> list[Example]:
    """Returns one source's examples with their targets and weight, without those that are left with no label."""
    usable = []
    for example in examples:
        sample = replace(labels.applied(example.sample), weight=weight, speaker=(path, example.group))
        if part:
            sample = _as_part(sample, part)
        if sample.label is not None:
            usable.append(replace(example, sample=sample))
    if not usable:
        wanted = f"labelled {part}" if part else "labels"
        raise DataError(f"{path} has no {wanted}. Add a label column, or use `labels sheet` on a dataset.")
    return usable


def _main_language(examples: Sequence[Example]) -> str | None:
    """Returns the language of most of the texts, or None if that is English only by assumption."""
    counts: Counter[str | None] = Counter()
    for example in examples:
        if example.sample.text:
            is_assumed = example.sample.language == "en" and not example.language_known
            counts[None if is_assumed else example.sample.language] += 1
    return max(counts, key=lambda language: counts[language], default=None)


def _checked_weights(weights: Mapping[str | Path, float], sources: Sequence[Path]) -> dict[Path, float]:
    """Returns the weights by resolved path."""
    if not sources:
        raise UsageError("There is no data. Name a dataset, an MMSA pickle or a table.")
    resolved_sources = {path.resolve() for path in sources}
    for source, weight in weights.items():
        if Path(source).resolve() not in resolved_sources or not 0 < weight <= MAX_WEIGHT:
            raise UsageError(
                f"--weight {source}={weight:g} needs one of the sources, and a number from 0 to {MAX_WEIGHT}."
            )
    return {Path(source).resolve(): weight for source, weight in weights.items()}


def _as_part(sample: Sample, part: str) -> Sample:
    """Returns the sample with only one modality. If it lacks that modality, it loses its label."""
    others = [modality for modality in MODALITIES if modality != part]
    sample = replace(sample.without(*others), context=None, part=part)
    return sample if sample.text or sample.recorded else replace(sample, label=None)


def _from_dataset(dataset: "Dataset") -> Iterator[Example]:
    rows = dataset.records_without_words
    for row, group in zip(rows, split_groups(rows), strict=True):
        if row.label is None or row.rejected:
            continue
        yield Example(
            sample=replace(dataset.sample(row), shares=row.votes),
            id=row.id,
            mode=row.mode,
            mode_given=row.mode_given,
            group=group,
            speaker=row.speaker,
            identity=(row.source, round(row.start)),
            location=f"{dataset.folder}, {row.id}",
            language_known=bool(row.utterance.language),
        )


def _from_file(path: Path, text_features: bool) -> Iterator[Example]:
    if not path.exists():
        raise DataError(f"{path} does not exist. Check the path.")
    if path.suffix.lower() in CORPUS_SUFFIXES:
        return _from_table(path)
    return _from_pickle(path, text_features)


def _from_table(path: Path) -> Iterator[Example]:
    for number, entry in enumerate(read_corpus(path, for_training=True), 1):
        if entry.label is None:
            continue
        if not entry.text:
            raise DataError(f"{path} has labelled rows without text. Run `extract` on it, and use the dataset.")
        sample = Sample(
            entry.text,
            context=Sample(entry.context.text) if entry.context else None,
            language=language_of_text(entry.text, entry.language),
            label=entry.label,
            shares=entry.votes,
            side_labels=entry.side_labels or {},
        )
        # In a table without that column, the video id is the row's number, which identifies nothing.
        video_id = "" if entry.video_id == str(number) else entry.video_id
        yield Example(
            sample=sample,
            id=f"{video_id}$_${entry.clip_id}" if video_id else entry.clip_id,
            mode=entry.mode or "",
            mode_given=bool(entry.mode),
            group=entry.speaker or entry.video_id,
            speaker=entry.speaker,
            identity=(entry.text, video_id or entry.speaker),
            location=f"{path}, line {entry.line or number}",
            language_known=bool(entry.language),
        )


def _from_pickle(path: Path, text_features: bool) -> Iterator[Example]:
    from r3dg.training.mmsa import read_pickle

    for row in read_pickle(path, text_features=text_features):
        yield Example(
            sample=replace(row.sample, language=language_of_text(row.sample.text)),
            id=row.id,
            mode=row.mode,
            mode_given=True,
            group=row.id.partition("$_$")[0],  # the video's id
            speaker=None,
            identity=(row.id, row.sample.text),
            location=f"{path}, {row.id}",
        )
