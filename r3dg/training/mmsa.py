"""MMSA's feature pickles, read without running their code."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from r3dg.datasets.splits import SPLITS
from r3dg.errors import DataError, first_line
from r3dg.models.samples import Sample

HARMLESS = {
    "numpy": {"ndarray", "dtype"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
    "collections": {"OrderedDict", "defaultdict"},
    "builtins": {"list", "dict", "set"},
    "_codecs": {"encode"},
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.").replace("__builtin__", "builtins")
        if name not in HARMLESS.get(module, ()):
            raise pickle.UnpicklingError(f"it calls {module}.{name}, and only NumPy arrays and plain values are read")
        return super().find_class(module, name)


def read_pickle(path: Path, *, text_features: bool) -> Iterator[tuple[Sample, str, str]]:
    """Each utterance with its split and its id."""
    try:
        with path.open("rb") as file:
            content = _ArraysOnly(file, encoding="latin1").load()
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


def _read_split(
    split: dict[str, Any], mode: str, classes: Any, text_features: bool
) -> Iterator[tuple[Sample, str, str]]:
    def rows(key: str, index: int) -> np.ndarray | None:
        """Without non-finite values, and without padding on either side."""
        if key not in split:
            return None
        values = np.nan_to_num(np.asarray(split[key][index], np.float32), posinf=0, neginf=0)
        if f"{key}_lengths" in split and values[0].any():
            values = values[: int(split[f"{key}_lengths"][index])]
        real = np.flatnonzero(values.any(axis=1))
        return values[real[0] : real[-1] + 1].copy() if len(real) else None

    named = "regression_labels" not in split and "classification_labels" in split
    for index, value in enumerate(np.ravel(split["classification_labels" if named else "regression_labels"]).tolist()):
        label = value if isinstance(value, str) else float(value) if np.isfinite(value) else None
        sample = Sample(
            "" if text_features else str(split["raw_text"][index]),
            rows("audio", index),
            rows("vision", index),
            rows("text", index) if text_features else None,
            Sample(str(split["raw_context"][index])) if "raw_context" in split else None,
            label=str(classes[int(label)]) if classes is not None and label is not None else label,
        )
        name = str(np.ravel(split["id"][index])[0]) if "id" in split else f"{mode}{index}"
        yield sample, mode, name
