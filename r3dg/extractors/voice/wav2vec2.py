"""Sound to features and letters, 50 steps a second, in one wav2vec2 pass."""

import json
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from r3dg.errors import ModelError, UsageError
from r3dg.extractors.speech.alignment import Alphabet
from r3dg.extractors.timing import SAMPLE_RATE, STEP_RATE, STEP_SAMPLES, step_count
from r3dg.runtime import hub, network
from r3dg.runtime.compute import Compute
from r3dg.runtime.conversions import converted

PIECE_STEPS = 25
OVERLAP = 80  # samples: a step sees 400
FIRST_KERNEL, FIRST_STRIDE = 10, 5
CUDA_SECONDS = 240  # of sound in a batch
FAMILIES = ("wav2vec2", "hubert")


def describe(reference: str) -> dict[str, Any]:
    """What is needed of a model's configuration, without importing transformers after the first time."""
    folder = converted("wav2vec2-facts", hub.identity(reference), partial(_save_facts, reference))
    return json.loads((folder / "facts.json").read_text())


def _save_facts(reference: str, folder: Path) -> None:
    config = hub.config(reference)
    if config.model_type not in FAMILIES or math.prod(config.conv_stride) != STEP_SAMPLES:
        raise ModelError(f"{reference} is not a wav2vec2 or HuBERT model of 16 kHz sound. Choose another.")
    spells = any("CTC" in name for name in config.architectures or ())
    letters = hub.fetch(reference, ["vocab.json" if spells else "config.json"]) / "vocab.json"
    facts = {
        "layers": config.num_hidden_layers,
        "channels": config.conv_dim[-1],
        "normalise": getattr(hub.preprocessor(reference), "do_normalize", True),
        "letters": json.loads(letters.read_bytes()) if letters.exists() else {},
        "blank": config.pad_token_id,
    }
    (folder / "facts.json").write_text(json.dumps(facts))


def alphabet(reference: str) -> Alphabet:
    facts = describe(reference)
    if not facts["letters"] or not all(isinstance(token, int) for token in facts["letters"].values()):
        raise ModelError(
            f"{reference} has no single alphabet in a vocab.json, so it cannot align words. Change --aligner."
        )
    return Alphabet(facts["letters"], facts["blank"])


class Wav2Vec2:
    """Gives the features of `layers`, the letters, or both."""

    def __init__(self, reference: str, compute: Compute, *, layers: tuple[int, ...], letters: bool) -> None:
        facts = describe(reference)
        if max(layers, default=0) > facts["layers"]:
            raise UsageError(f"--audio-layer {max(layers)}: {reference} has only {facts['layers']} layers.")
        self.normalise, self.layers = facts["normalise"], layers
        identity, front = hub.identity(reference), partial(_front, reference)
        encoder = partial(_encoder, reference, layers, letters=letters, padded=compute.batched)
        example = _front_inputs(np.zeros(STEP_SAMPLES, np.float32))
        blueprint = network.Blueprint("wav2vec2-front", identity, front, example, [()] * 3, CUDA_SECONDS * SAMPLE_RATE)
        self.front = network.load(blueprint, compute)
        front_output = np.float16 if compute.dtype == "float16" else np.float32
        example = [np.zeros((1, 99, facts["channels"]), front_output), np.array([99])]
        budget = CUDA_SECONDS * STEP_RATE * facts["channels"]
        blueprint = network.Blueprint("wav2vec2", (identity, layers, letters), encoder, example, [(1,), ()], budget)
        self.encoder = network.load(blueprint, compute)

    def __call__(self, samples: np.ndarray) -> dict[str, np.ndarray]:
        """`features` (steps, D) and `letters` (steps, alphabet), as float16."""
        if self.normalise:
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
        steps = step_count(len(samples))
        (pieces,) = self.front(*_front_inputs(samples))
        outputs = self.encoder(pieces.reshape(1, -1, pieces.shape[-1])[:, :steps], np.array([steps]))
        named = dict(zip(("features", "letters"), outputs, strict=False))
        return {
            name: value[0, :steps].astype(np.float16)
            for name, value in named.items()
            if self.layers or name == "letters"
        }


def _front(reference: str) -> Any:
    from r3dg.extractors.voice.wav2vec2_network import Front

    return Front(hub.pretrained("AutoModel", reference))


def _encoder(reference: str, layers: tuple[int, ...], *, letters: bool, padded: bool) -> Any:
    from r3dg.extractors.voice.wav2vec2_network import Encoder

    model = hub.pretrained("AutoModelForCTC" if letters else "AutoModel", reference)
    return Encoder(model, layers, letters=letters, padded=padded)


def _front_inputs(samples: np.ndarray) -> list[np.ndarray]:
    """Overlapping pieces, each with the whole sound's frame mean and covariance."""
    hop = PIECE_STEPS * STEP_SAMPLES
    padded = np.pad(samples, (0, -len(samples) % hop + OVERLAP))
    pieces = np.ascontiguousarray(sliding_window_view(padded, hop + OVERLAP)[::hop])
    frames = sliding_window_view(padded[: max(len(samples), FIRST_KERNEL)], FIRST_KERNEL)[::FIRST_STRIDE].astype(float)
    mean = frames.mean(axis=0)
    covariance = frames.T @ frames / len(frames) - np.outer(mean, mean)
    return [pieces, *(np.repeat(value[None].astype(np.float32), len(pieces), axis=0) for value in (mean, covariance))]
