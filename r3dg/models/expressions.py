"""The face encoder's own reading of its features: FER+'s eight expressions, learned from 27,000 faces."""

from dataclasses import replace
from functools import cache

import numpy as np
from safetensors import safe_open

from r3dg.models.checkpoint import WEIGHTS_DIR
from r3dg.models.config import ModelConfig
from r3dg.models.samples import Sample


@cache
def _head() -> tuple[np.ndarray, np.ndarray]:
    with safe_open(WEIGHTS_DIR / "face.safetensors", "numpy") as file:
        return file.get_tensor("fc.weight").astype(np.float32).T, file.get_tensor("fc.bias")


def with_face_input(sample: Sample, config: ModelConfig) -> Sample:
    """The sample with its face as the model reads it. The square root keeps a faint expression in view."""
    if config.face_input == "features":
        return sample
    face = sample.face
    if face is not None:
        weight, bias = _head()
        logits = face.astype(np.float32) @ weight + bias
        face = np.exp((logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)) / 2)
    return replace(sample, face=face, context=sample.context and with_face_input(sample.context, config))
