"""Computes audio features and CTC logits, 50 steps a second, in one pass of wav2vec2."""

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

CHUNK_STEPS = 25  # the convolutions take the sound in chunks of this length
OVERLAP_SAMPLES = 80  # between chunks, since a step of 320 samples sees 400
FIRST_KERNEL, FIRST_STRIDE = 10, 5  # samples, of the first convolution
CUDA_BATCH_SECONDS = 240
FAMILIES = ("wav2vec2", "hubert")


class Wav2Vec2:
    """Computes the mean features of `layers`, if any are named, and the CTC logits, if `logits` is true."""

    def __init__(self, reference: str, compute: Compute, *, layers: tuple[int, ...], logits: bool) -> None:
        facts = describe(reference)
        if max(layers, default=0) > facts["layers"]:
            raise UsageError(f"--audio-layer {max(layers)}: {reference} has only {facts['layers']} layers.")
        self.normalise = facts["normalise"]
        self.layers = layers
        self.gives_logits = logits
        identity = hub.identity(reference)

        front = network.Blueprint(
            "wav2vec2-front",
            identity,
            partial(_build_front, reference),
            example=_front_inputs(np.zeros(STEP_SAMPLES, np.float32)),
            free_axes=[(), (), ()],
            budget=CUDA_BATCH_SECONDS * SAMPLE_RATE,
        )
        self.front = network.load(front, compute)

        front_dtype = np.float16 if compute.dtype == "float16" else np.float32
        encoder = network.Blueprint(
            "wav2vec2",
            (identity, layers, self.gives_logits),
            partial(_build_encoder, reference, layers, logits=self.gives_logits, padded=compute.batched),
            example=[np.zeros((1, 99, facts["channels"]), front_dtype), np.array([99])],
            free_axes=[(1,), ()],
            budget=CUDA_BATCH_SECONDS * STEP_RATE * facts["channels"],
        )
        self.encoder = network.load(encoder, compute)

    def __call__(self, samples: np.ndarray) -> dict[str, np.ndarray]:
        """Returns `features` (steps, width) and `logits` (steps, tokens). Both are float16."""
        if self.normalise:
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
        steps = step_count(len(samples))
        (chunks,) = self.front(*_front_inputs(samples))
        convolved = chunks.reshape(1, -1, chunks.shape[-1])[:, :steps]
        outputs = self.encoder(convolved, np.array([steps]))

        arrays = {}  # cut to `steps`, since a batch leaves its padding on the outputs
        if self.layers:
            arrays["features"] = outputs[0][0, :steps].astype(np.float16)
        if self.gives_logits:
            arrays["logits"] = outputs[1][0, :steps].astype(np.float16)
        return arrays


def _front_inputs(samples: np.ndarray) -> list[np.ndarray]:
    """Returns the inputs of `Front`: overlapping chunks, each with the whole sound's frame mean and covariance."""
    hop = CHUNK_STEPS * STEP_SAMPLES
    to_whole_chunks = -len(samples) % hop
    padded = np.pad(samples, (0, to_whole_chunks + OVERLAP_SAMPLES))
    chunks = np.ascontiguousarray(sliding_window_view(padded, hop + OVERLAP_SAMPLES)[::hop])

    at_least_one_frame = padded[: max(len(samples), FIRST_KERNEL)]
    frames = sliding_window_view(at_least_one_frame, FIRST_KERNEL)[::FIRST_STRIDE].astype(float)
    mean = frames.mean(axis=0)
    covariance = frames.T @ frames / len(frames) - np.outer(mean, mean)
    means = np.repeat(mean[None].astype(np.float32), len(chunks), axis=0)
    covariances = np.repeat(covariance[None].astype(np.float32), len(chunks), axis=0)
    return [chunks, means, covariances]


def _build_front(reference: str) -> Any:
    from r3dg.extractors.audio.wav2vec2_network import Front

    return Front(hub.pretrained("AutoModel", reference))


def _build_encoder(reference: str, layers: tuple[int, ...], *, logits: bool, padded: bool) -> Any:
    from r3dg.extractors.audio.wav2vec2_network import Encoder

    model = hub.pretrained("AutoModelForCTC" if logits else "AutoModel", reference)
    return Encoder(model, layers, logits=logits, padded=padded)


def alphabet(reference: str) -> Alphabet:
    """Returns the characters that a CTC model can write."""
    facts = describe(reference)
    if not facts["letters"] or not all(isinstance(token, int) for token in facts["letters"].values()):
        raise ModelError(
            f"{reference} has no single alphabet in a vocab.json, so it cannot align words. Change --aligner."
        )
    return Alphabet(facts["letters"], facts["blank"])


def describe(reference: str) -> dict[str, Any]:
    """Returns what is needed of a model's configuration. It is stored, so transformers is imported only once."""
    folder = converted("wav2vec2-facts", hub.identity(reference), partial(_save_facts, reference))
    return json.loads((folder / "facts.json").read_text())


def _save_facts(reference: str, folder: Path) -> None:
    config = hub.config(reference)
    if config.model_type not in FAMILIES or math.prod(config.conv_stride) != STEP_SAMPLES:
        raise ModelError(f"{reference} is not a wav2vec2 or HuBERT model of 16 kHz sound. Choose another.")
    has_ctc_head = any("CTC" in name for name in config.architectures or ())
    vocabulary_file = hub.fetch(reference, ["vocab.json" if has_ctc_head else "config.json"]) / "vocab.json"
    facts = {
        "layers": config.num_hidden_layers,
        "channels": config.conv_dim[-1],
        "normalise": getattr(hub.preprocessor(reference), "do_normalize", True),
        "letters": json.loads(vocabulary_file.read_bytes()) if vocabulary_file.exists() else {},
        "blank": config.pad_token_id,
    }
    (folder / "facts.json").write_text(json.dumps(facts))
