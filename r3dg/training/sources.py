"""Labelled utterances for training and evaluation, from a dataset folder, an MMSA pickle or a table of text."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from r3dg.datasets.splits import fill_modes, groups_of
from r3dg.errors import DataError, UsageError
from r3dg.formats.corpora import CORPUS_SUFFIXES, read_corpus
from r3dg.models.config import MODALITIES
from r3dg.models.samples import Sample
from r3dg.pipeline.recipe import Recipe
from r3dg.records import language_of_text
from r3dg.runtime.files import content_digest
from r3dg.training.targets import Labels

if TYPE_CHECKING:
    from r3dg.datasets.store import Dataset


@dataclass(frozen=True)
class Example:
    sample: Sample
    mode: str  # empty until it is dealt
    given: bool  # the user chose its split
    group: str  # the speaker, or else the video
    speaker: str | None
    identity: object  # what it is known by under any name: its recording's content and time, or its words
    origin: str  # where a message finds it
    id: str
    language_known: bool = False  # its sample's language was heard or stated, and is no assumption


@dataclass(frozen=True)
class Source:
    """What a checkpoint records of its data."""

    digest: str
    rows: int
    part: str | None
    weight: float


@dataclass(frozen=True)
class Labelled:
    examples: list[Example]
    recipe: Recipe | None  # of the datasets among the sources
    language: str | None  # that most of their text is in
    sources: Sequence[Source] = ()

    def split(self, mode: str) -> list[Sample]:
        return [example.sample for example in self.examples if mode in (example.mode, "all")]


def load(
    sources: Sequence[str | Path],
    labels: Labels | None = None,
    *,
    parts: Mapping[str, Sequence[str | Path]] | None = None,
    weights: Mapping[str | Path, float] | None = None,
    text_features: bool = False,
) -> Labelled:
    """Rows without a label are left out. `text_features` keeps a pickle's precomputed text.

    `parts` are further sources by modality, whose rows keep only that one.
    """
    named = [(Path(source), None) for source in sources] + [
        (Path(source), part) for part, paths in (parts or {}).items() for source in paths
    ]
    weight_of = _checked_weights(weights or {}, [path for path, _ in named])
    examples: list[Example] = []
    described: list[Source] = []
    recipe, labels = None, labels or Labels()
    for path, part in named:
        if path.is_dir():
            from r3dg.datasets.store import Dataset

            dataset = Dataset(path)
            recipe = recipe or dataset.recipe
            recipe.check_fits(dataset.recipe, f"the dataset before {path}")
            found = _from_dataset(dataset)
        elif not path.exists():
            raise DataError(f"{path} does not exist. Check the path.")
        else:
            found = _from_table(path) if path.suffix.lower() in CORPUS_SUFFIXES else _from_pickle(path, text_features)
        count, weight = len(examples), weight_of.get(path.resolve(), 1.0)
        for example in found:
            sample = replace(labels.applied(example.sample), weight=weight, speaker=(path, example.group))
            sample = _as_part(sample, part) if part else sample
            if sample.label is not None:
                examples.append(replace(example, sample=sample))
        if len(examples) == count:
            wanted = f"labelled {part}" if part else "labels"
            raise DataError(f"{path} has no {wanted}. Add a label column, or use `labels sheet` on a dataset.")
        content = dataset.digest if path.is_dir() else content_digest(path)
        described.append(Source(content, len(examples) - count, part, weight))
    labels.check({example.origin: example.sample.label for example in examples})
    modes = fill_modes([example.mode or None for example in examples], [example.group for example in examples])
    examples = [replace(example, mode=mode) for example, mode in zip(examples, modes, strict=True)]
    return Labelled(examples, recipe and replace(recipe, degrade=0), _main_language(examples), described)


def _main_language(examples: Sequence[Example]) -> str | None:
    """That of most texts. None if nothing says what it is, and English was only assumed."""
    languages = Counter(
        example.sample.language if example.language_known or example.sample.language != "en" else None
        for example in examples
        if example.sample.text
    )
    return max(languages, key=languages.__getitem__, default=None)


def _checked_weights(weights: Mapping[str | Path, float], sources: Sequence[Path]) -> dict[Path, float]:
    if not sources:
        raise UsageError("There is no data. Name a dataset, an MMSA pickle or a table.")
    for source, weight in weights.items():
        if Path(source).resolve() not in {path.resolve() for path in sources} or not 0 < weight <= 1000:
            raise UsageError(f"--weight {source}={weight:g} needs one of the sources, and a number from 0 to 1000.")
    return {Path(source).resolve(): weight for source, weight in weights.items()}


def _as_part(sample: Sample, part: str) -> Sample:
    """It loses its label if it lacks that modality."""
    sample = replace(sample.without(*(name for name in MODALITIES if name != part)), context=None, part=part)
    return sample if sample.text or sample.recorded else replace(sample, label=None)


def _from_dataset(dataset: "Dataset") -> Iterator[Example]:
    for row, group in zip(dataset.rows, groups_of(dataset.rows), strict=True):
        if row["label"] is not None and not row["rejected"]:
            sample, identity = replace(dataset.sample(row), shares=row["votes"]), (row["source"], round(row["start"]))
            origin = f"{dataset.folder}, {row['id']}"
            example = Example(
                sample, row["mode"], row["mode_given"], group, row["speaker"], identity, origin, row["id"]
            )
            yield replace(example, language_known=bool(row["language"]))


def _from_table(path: Path) -> Iterator[Example]:
    for number, entry in enumerate(read_corpus(path, for_training=True), 1):
        if entry.label is None:
            continue
        if not entry.text:
            raise DataError(f"{path} has labelled rows without text. Run `extract` on it, and use the dataset.")
        context = Sample(entry.context.text) if entry.context else None
        sample = Sample(entry.text, context=context, label=entry.label, shares=entry.votes)
        language = language_of_text(entry.text, entry.language)
        sample = replace(sample, language=language, side_labels=entry.side_labels or {})
        video = "" if entry.video_id == str(number) else entry.video_id  # without a column, it is the row's number
        group, origin = entry.speaker or entry.video_id, f"{path}, line {entry.line or number}"
        identity = entry.text, video or entry.speaker
        name = f"{video}$_${entry.clip_id}" if video else entry.clip_id
        example = Example(sample, entry.mode or "", bool(entry.mode), group, entry.speaker, identity, origin, name)
        yield replace(example, language_known=bool(entry.language))


def _from_pickle(path: Path, text_features: bool) -> Iterator[Example]:
    from r3dg.training.mmsa import read_pickle

    for sample, mode, name in read_pickle(path, text_features=text_features):
        sample = replace(sample, language=language_of_text(sample.text))
        yield Example(sample, mode, True, name.partition("$_$")[0], None, (name, sample.text), f"{path}, {name}", name)
