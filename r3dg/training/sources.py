"""Labelled utterances for training and evaluation, from a dataset folder, an MMSA pickle or a table of text."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from r3dg.datasets.splits import fill_modes
from r3dg.errors import DataError
from r3dg.formats.corpora import CORPUS_SUFFIXES, read_corpus
from r3dg.models.samples import Sample
from r3dg.pipeline.recipe import Recipe


@dataclass(frozen=True)
class Example:
    sample: Sample
    mode: str
    group: str  # the speaker, or else the video


@dataclass(frozen=True)
class Labelled:
    examples: list[Example]
    recipe: Recipe | None  # of the datasets among the sources
    language: str | None  # that most of their text is in

    def split(self, mode: str) -> list[Sample]:
        return [example.sample for example in self.examples if mode in (example.mode, "all")]


def load(
    sources: Sequence[str | Path], *, relabel: Mapping[str, str] | None = None, text_features: bool = False
) -> Labelled:
    """Rows without a label are left out. `text_features` keeps a pickle's precomputed text."""
    rows: list[tuple[Sample, str | None, str]] = []
    recipe, languages = None, Counter[str]()
    for path in map(Path, sources):
        if not path.exists():
            raise DataError(f"{path} does not exist. Check the path.")
        if path.is_dir():
            from r3dg.datasets.store import Dataset

            dataset = Dataset(path)
            recipe = recipe or dataset.recipe
            languages.update(
                "en" if "translated" in r["flags"] else r["language"] for r in dataset.rows if r["language"]
            )
            recipe.check_fits(dataset.recipe, f"the dataset before {path}")
            found = [(dataset.sample(row), row["mode"], row["speaker"] or row["video_id"]) for row in dataset.rows]
        elif path.suffix.lower() in CORPUS_SUFFIXES:
            found = [
                (
                    Sample(e.text, context=Sample(e.context.text) if e.context else None, label=e.label),
                    e.mode,
                    e.speaker or e.video_id,
                )
                for e in read_corpus(path)
            ]
            if not all(sample.text for sample, _, _ in found if sample.label is not None):
                raise DataError(f"{path} has labelled rows without text. Run `extract` on it, and use the dataset.")
        else:
            from r3dg.training.mmsa import read_pickle

            found = list(read_pickle(path, text_features=text_features))
        found = [row for row in found if row[0].label is not None]
        if not found:
            raise DataError(f"{path} has no labels. Add a label column, or use `labels sheet` on a dataset.")
        rows += found
    modes = fill_modes([mode for _, mode, _ in rows], [group for _, _, group in rows])
    examples = [
        Example(replace(sample, label=_renamed(sample.label, relabel or {})), mode, group)
        for (sample, _, group), mode in zip(rows, modes, strict=True)
    ]
    return Labelled(examples, recipe, max(languages, key=languages.__getitem__, default=None))


def class_name(label: float | str | None) -> str:
    return f"{label:g}" if isinstance(label, float) else str(label)


def _renamed(label: float | str | None, relabel: Mapping[str, str]) -> float | str | None:
    if class_name(label) not in relabel:
        return label
    name = relabel[class_name(label)]
    try:
        return float(name)
    except ValueError:
        return name
