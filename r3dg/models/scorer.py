"""A checkpoint made ready to score utterances, each independently of all others."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from r3dg.models.checkpoint import Checkpoint
from r3dg.models.config import MODALITIES, STREAMS
from r3dg.models.expressions import with_face_input
from r3dg.models.samples import Sample, model_inputs
from r3dg.models.tokens import Tokens
from r3dg.runtime import hub, network
from r3dg.runtime.compute import Compute
from r3dg.runtime.files import digest
from r3dg.runtime.lazy import Once

CUDA_TOKENS, CUDA_VALUES = 15_000, 30_000_000  # in a batch
REMEMBERED_TEXTS = 512  # more than are ever being scored at once


@dataclass(frozen=True)
class Prediction:
    logits: np.ndarray  # (classes,), or (1,) for a score
    readings: dict[str, np.ndarray]  # the same, by each modality that the utterance has and the model can read alone
    chosen: dict[str, np.ndarray]  # by stream: (k, 2) first and past-last rows of the sample, best first


class TextNetwork:
    """A text encoder that remembers its latest states, so that the models which share it encode a text once."""

    def __init__(self, blueprint: network.Blueprint, compute: Compute) -> None:
        self.encoder = encoder = network.load(blueprint, compute)

        @lru_cache(REMEMBERED_TEXTS)
        def state(*rows: tuple[int, ...]) -> np.ndarray:
            return encoder(*(np.array([row]) for row in rows))[0][0]

        self._state = state

    def __call__(self, tokens: Sequence[np.ndarray]) -> np.ndarray:
        """One text's ids, mask and segments, each (1, L), to its state (1, D)."""
        return self._state(*(tuple(array[0].tolist()) for array in tokens))


class Scorer:
    """Scorers that are given the same `text_networks` load and run an encoder that they have in common only once."""

    def __init__(
        self, checkpoint: Checkpoint, compute: Compute, text_networks: dict[str, Once[TextNetwork]] | None = None
    ) -> None:
        self.checkpoint, self.config = checkpoint, checkpoint.config
        config, text_networks = self.config, {} if text_networks is None else text_networks
        self.tokens = Once(lambda: Tokens(config.text_model, config.text_length, context=config.context))
        self.text = Once(partial(_text_network, checkpoint, compute, text_networks))
        self.r3dg = Once(lambda: network.load(_r3dg_blueprint(checkpoint), compute))
        self.multilingual = Once(lambda: Scorer(checkpoint.multilingual or checkpoint, compute, text_networks))

    def load(self) -> None:
        if self.config.reads_words:
            self.tokens()
            self.text()
        self.r3dg()

    def for_language(self, language: str) -> "Scorer":
        """The scorer of `Checkpoint.for_language`. A multilingual one loads nothing until it is used."""
        return self if self.checkpoint.for_language(language) is self.checkpoint else self.multilingual()

    def __call__(self, sample: Sample) -> Prediction:
        """An utterance longer than the model was trained on is scored in equal parts, which are averaged."""
        sample = with_face_input(sample, self.config)
        count, logits = self._part_count(sample), []
        readings: dict[str, list[np.ndarray]] = defaultdict(list)
        chosen: dict[str, list[np.ndarray]] = defaultdict(list)
        for index in range(count):
            part, offsets = _part(sample, index, count)
            if self.config.reads_words:
                part = replace(part, text_features=self.text()(self.tokens()([part])))
            scores, _, audio_chosen, face_chosen, alone = self.r3dg()(*model_inputs([part], self.config))
            logits.append(scores[0])
            for name in self.config.read_alone:
                if part.has(name):
                    readings[name].append(alone[0, MODALITIES.index(name)])
            for name, selection in zip(STREAMS, (audio_chosen, face_chosen), strict=True):
                if name in self.config.streams and part.has(name):
                    chosen[name].append(selection[0, :, 1:] + offsets[name])
        return Prediction(
            np.mean(logits, axis=0),
            {name: np.mean(own, axis=0) for name, own in readings.items()},
            {name: np.concatenate(rows) for name, rows in chosen.items()},
        )

    def _part_count(self, sample: Sample) -> int:
        config = self.config
        if not config.mask_padding or config.context:  # these cut long input, as the paper does
            return 1
        shares = [
            len(r) / getattr(config, f"{s}_length") for s in config.streams if (r := sample.stream(s)) is not None
        ]
        if config.reads_words:
            shares.append(len(self.tokens().pieces(sample.text)) / self.tokens().room)
        return math.ceil(max([1, *shares]))


def _text_network(checkpoint: Checkpoint, compute: Compute, loaded: dict[str, Once[TextNetwork]]) -> TextNetwork:
    blueprint = _text_blueprint(checkpoint)
    key = digest(blueprint.identity, _weights_digest(blueprint.own_weights))
    return loaded.setdefault(key, Once(partial(TextNetwork, blueprint, compute)))()


def _weights_digest(weights: Mapping[str, np.ndarray]) -> str:
    whole = hashlib.sha256()
    for array in weights.values():
        whole.update(array.data)
    return whole.hexdigest()


def _text_blueprint(checkpoint: Checkpoint) -> network.Blueprint:
    config, exported, adapter = checkpoint.config, checkpoint.arrays("text"), {}
    if config.tuning == "adapter":  # under the names that peft's modules give them
        adapter = {f"encoder.{name.removesuffix('.weight')}.default.weight": array for name, array in exported.items()}
        exported = {}
    identity = hub.identity(config.text_model), _weights_digest(exported), config.text_pooling
    example = [np.full((1, 7), 5), np.ones((1, 7), int), np.zeros((1, 7), int)]
    return network.Blueprint(
        *("text", identity, checkpoint.text_encoder, example, [(1,)] * 3, CUDA_TOKENS),
        exact_on_gpu=True,  # its output ranks the windows, where one changed choice can move a score by 0.1
        block=32,  # short blocks halve what rounding does to a score, for 2 ms an utterance
        lasting=checkpoint.bundled,
        own_weights=adapter,
    )


def _r3dg_blueprint(checkpoint: Checkpoint) -> network.Blueprint:
    rows: dict[str, Any] = {
        field: np.ones((steps, getattr(checkpoint.config, f"{name}_dim") or 1), np.float32)
        for name, field, steps in (("text", "text_features", 43), ("audio", "audio", 47), ("face", "face", 41))
    }
    example, axes = model_inputs([Sample(**rows)], checkpoint.config), [(1,), ()] * 3
    shape = replace(checkpoint.config, text_model=str(checkpoint.config.reads_words), text_language="")
    return network.Blueprint(
        *("r3dg", shape, checkpoint.r3dg, example, axes, CUDA_VALUES),
        exact=True,  # which windows rank highest can turn on a rounding
        lasting=checkpoint.bundled,
        own_weights=checkpoint.arrays("r3dg"),
    )


def _part(sample: Sample, index: int, count: int) -> tuple[Sample, dict[str, int]]:
    """One of `count` equal parts, and the row at which each of its streams begins."""
    offsets, changes = dict.fromkeys(STREAMS, 0), dict[str, Any]()
    if count > 1:
        gap = " " if sample.text.count(" ") >= count else ""
        units = sample.text.split() if gap else list(sample.text)
        changes["text"] = gap.join(units[len(units) * index // count : len(units) * (index + 1) // count])
        for name in STREAMS:
            if (rows := sample.stream(name)) is not None:
                offsets[name] = len(rows) * index // count
                changes[name] = rows[offsets[name] : len(rows) * (index + 1) // count]
    return replace(sample, **changes), offsets
