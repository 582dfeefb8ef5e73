"""MMSA's feature pickles, read without running their code."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from r3dg.datasets.splits import SPLITS
from r3dg.errors import DataError, first_line
from r3dg.models.samples import Sample

# By module: all that a pickle may call.
ALLOWED_NAMES = {
    "numpy": {"ndarray", "dtype"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "collections": {"OrderedDict", "defaultdict"},
    "builtins": {"list", "dict", "set"},
    "_codecs": {"encode"},
}


class PickleRow(NamedTuple):
    sample: Sample
    mode: str  # its split
    id: str


class _ArrayUnpickler(pickle.Unpickler):
    """Reads NumPy arrays and plain values, and refuses anything else."""

    def find_class(self, module: str, name: str) -> Any:
        # NumPy 1 and Python 2 had other names for these modules.
        module = module.replace("numpy.core.", "numpy._core.").replace("__builtin__", "builtins")
        if name not in ALLOWED_NAMES.get(module, ()):
            raise pickle.UnpicklingError(f"it calls {module}.{name}, and only NumPy arrays and plain values are read")
        return super().find_class(module, name)


def read_pickle(path: Path, *, text_features: bool) -> Iterator[PickleRow]:
    """Yields each utterance. `text_features` takes its precomputed text features in place of its text."""
    try:
        with path.open("rb") as file:
            content = _ArrayUnpickler(file, encoding="latin1").load()
    except Exception as error:  # a file that is no pickle fails in many ways
        raise DataError(f"Cannot read {path} as an MMSA pickle: {first_line(error)}.") from error
    if not (isinstance(content, dict) and content.keys() & set(SPLITS)):
        raise DataError(f"{path} has none of the keys train, valid and test. Use an MMSA pickle.")
    for mode in SPLITS:
        try:
            if mode in content:
                yield from _read_split(content[mode], mode, content.get("classes"), text_features)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise DataError(
                f"{path}: the {mode} split lacks or mangles {first_line(error)}. See docs/training.md."
            ) from error


def _read_split(split: dict[str, Any], mode: str, classes: Any, text_features: bool) -> Iterator[PickleRow]:
    label_key = "regression_labels"
    if label_key not in split and "classification_labels" in split:
        label_key = "classification_labels"
    for index, stored_label in enumerate(np.ravel(split[label_key]).tolist()):
        sample = Sample(
            text="" if text_features else str(split["raw_text"][index]),
            audio=_features(split, "audio", index),
            face=_features(split, "vision", index),
            text_features=_features(split, "text", index) if text_features else None,
            context=Sample(str(split["raw_context"][index])) if "raw_context" in split else None,
            label=_label(stored_label, classes),
        )
        row_id = str(np.ravel(split["id"][index])[0]) if "id" in split else f"{mode}{index}"
        yield PickleRow(sample, mode, row_id)


def _label(stored: Any, classes: Any) -> float | str | None:
    """Returns a stored label as a number or a name. If the pickle lists `classes`, it is an index into them."""
    if not isinstance(stored, str) and not np.isfinite(stored):
        return None
    if classes is not None:
        return str(classes[int(stored)])
    return stored if isinstance(stored, str) else float(stored)


def _features(split: dict[str, Any], key: str, index: int) -> np.ndarray | None:
    """Returns one utterance's features (steps, width) without padding at either end, or None if there are none.

    Values that are not finite become 0.
    """
    if key not in split:
        return None
    features = np.nan_to_num(np.asarray(split[key][index], np.float32), posinf=0, neginf=0)
    if f"{key}_lengths" in split and features[0].any():  # with padding in front, that would cut off real steps
        features = features[: int(split[f"{key}_lengths"][index])]
    real_steps = np.flatnonzero(features.any(axis=1))
    if len(real_steps) == 0:
        return None
    return features[real_steps[0] : real_steps[-1] + 1].copy()
