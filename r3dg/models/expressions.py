"""Turns face features into FER+'s eight expressions, with the face encoder's classifier, trained on 27,000 faces."""

from dataclasses import replace
from functools import cache

import numpy as np
from safetensors import safe_open

from r3dg.models.checkpoint import WEIGHTS_DIR
from r3dg.models.config import ModelConfig
from r3dg.models.samples import Sample


@cache
def _classifier() -> tuple[np.ndarray, np.ndarray]:
    """Returns the weight (features, 8) and the bias (8,) of the face encoder's last layer."""
    with safe_open(WEIGHTS_DIR / "face.safetensors", "numpy") as file:
        return file.get_tensor("fc.weight").astype(np.float32).T, file.get_tensor("fc.bias")


def _expressions(features: np.ndarray) -> np.ndarray:
    """Returns the square root of each expression's probability (steps, 8). The root keeps a faint one in view."""
    weight, bias = _classifier()
    logits = features.astype(np.float32) @ weight + bias
    log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return np.exp(log_probabilities / 2)


def with_face_input(sample: Sample, config: ModelConfig) -> Sample:
    """Returns the sample with its face in the form that --face-input asks for: features, or expressions."""
    if config.face_input == "features":
        return sample
    face = None if sample.face is None else _expressions(sample.face)
    context = None if sample.context is None else with_face_input(sample.context, config)
    return replace(sample, face=face, context=context)
