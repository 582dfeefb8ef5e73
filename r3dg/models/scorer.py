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
from r3dg.models.samples import FEATURE_FIELDS, Sample, model_inputs
from r3dg.models.tokens import Tokens
from r3dg.runtime import hub, network
from r3dg.runtime.compute import Compute
from r3dg.runtime.files import digest
from r3dg.runtime.lazy import Once

# The input values in the largest batch on CUDA.
TEXT_BATCH_VALUES = 15_000
R3DG_BATCH_VALUES = 30_000_000
REMEMBERED_TEXTS = 512  # more than are ever being scored at once


@dataclass(frozen=True)
class Prediction:
    """A model's output for one utterance."""

    logits: np.ndarray  # (classes,), or (1,) for a score
    readings: dict[str, np.ndarray]  # the same, by each modality that the utterance has and the model can read alone
    chosen: dict[str, np.ndarray]  # by stream: (k, 2) start and end of the chosen spans in its rows, best first


class TextNetwork:
    """A text encoder that remembers its latest states, so that the models which share it encode a text once."""

    def __init__(self, blueprint: network.Blueprint, compute: Compute) -> None:
        self.encoder = encoder = network.load(blueprint, compute)

        @lru_cache(REMEMBERED_TEXTS)
        def cached_state(*inputs: tuple[int, ...]) -> np.ndarray:
            states = encoder(*(np.array([values]) for values in inputs))[0]
            return states[0]

        self._cached_state = cached_state

    def __call__(self, tokens: Sequence[np.ndarray]) -> np.ndarray:
        """Turns one text's token ids, attention mask and segment ids, each (1, L), into its state (1, D)."""
        hashable = [tuple(array[0].tolist()) for array in tokens]
        return self._cached_state(*hashable)


class Scorer:
    """Scores utterances with one checkpoint. It loads each network at its first use.

    Scorers that are given the same `text_networks` load and run a text encoder that they have in common only once.
    """

    def __init__(
        self, checkpoint: Checkpoint, compute: Compute, text_networks: dict[str, Once[TextNetwork]] | None = None
    ) -> None:
        if text_networks is None:
            text_networks = {}
        self.checkpoint = checkpoint
        self.config = config = checkpoint.config
        self.tokens = Once(lambda: Tokens(config.text_model, config.text_length, context=config.context))
        self.text = Once(partial(_text_network, checkpoint, compute, text_networks))
        self.r3dg = Once(lambda: network.load(_r3dg_blueprint(checkpoint), compute))
        self.multilingual = Once(lambda: Scorer(checkpoint.multilingual or checkpoint, compute, text_networks))

    def load(self) -> None:
        """Loads the networks now, so that the first utterance does not wait for them."""
        if self.config.reads_words:
            self.tokens()
            self.text()
        self.r3dg()

    def for_language(self, language: str) -> "Scorer":
        """Returns the scorer of `Checkpoint.for_language`. A multilingual one loads nothing until it is used."""
        if self.checkpoint.for_language(language) is self.checkpoint:
            return self
        return self.multilingual()

    def __call__(self, sample: Sample) -> Prediction:
        """Scores an utterance. One that is longer than the model's limits is scored in equal chunks, and averaged."""
        sample = with_face_input(sample, self.config)
        chunk_count = self._chunk_count(sample)
        logits = []
        readings: dict[str, list[np.ndarray]] = defaultdict(list)
        chosen: dict[str, list[np.ndarray]] = defaultdict(list)
        for index in range(chunk_count):
            chunk, first_rows = _chunk(sample, index, chunk_count)
            prediction = self._score_chunk(chunk)
            logits.append(prediction.logits)
            for name, reading in prediction.readings.items():
                readings[name].append(reading)
            for name, spans in prediction.chosen.items():
                chosen[name].append(spans + first_rows[name])
        return Prediction(
            logits=np.mean(logits, axis=0),
            readings={name: np.mean(by_chunk, axis=0) for name, by_chunk in readings.items()},
            chosen={name: np.concatenate(by_chunk) for name, by_chunk in chosen.items()},
        )

    def _score_chunk(self, chunk: Sample) -> Prediction:
        config = self.config
        if config.reads_words:
            text_network, tokenize = self.text(), self.tokens()
            chunk = replace(chunk, text_features=text_network(tokenize([chunk])))
        r3dg = self.r3dg()
        # These are the fields of `Output`, for a batch of one.
        logits, _, audio_chosen, face_chosen, readings = r3dg(*model_inputs([chunk], config))
        # Column 0 is the candidate's index. The others are its first and past-last step.
        spans = {"audio": audio_chosen[0, :, 1:], "face": face_chosen[0, :, 1:]}
        return Prediction(
            logits=logits[0],
            readings={name: readings[0, MODALITIES.index(name)] for name in config.read_alone if chunk.has(name)},
            chosen={name: spans[name] for name in config.streams if chunk.has(name)},
        )

    def _chunk_count(self, sample: Sample) -> int:
        """Returns the number of equal chunks that brings every modality within the model's limit."""
        config = self.config
        if not config.mask_padding or config.context:  # these cut long input, as the paper does
            return 1
        count = 1
        for name in config.streams:
            rows = sample.stream(name)
            if rows is not None:
                count = max(count, math.ceil(len(rows) / getattr(config, f"{name}_length")))
        if config.reads_words:
            tokens = self.tokens()
            count = max(count, math.ceil(len(tokens.pieces(sample.text)) / tokens.max_pieces))
        return count


def _chunk(sample: Sample, index: int, count: int) -> tuple[Sample, dict[str, int]]:
    """Returns one of `count` equal chunks of a sample, and for each stream the row at which the chunk begins."""
    first_rows = dict.fromkeys(STREAMS, 0)
    if count == 1:
        return sample, first_rows

    def share_of(length: int) -> slice:
        return slice(length * index // count, length * (index + 1) // count)

    changes: dict[str, Any] = {}
    if sample.text.count(" ") >= count:
        words = sample.text.split()
        changes["text"] = " ".join(words[share_of(len(words))])
    else:  # too few spaces to cut at, as in Chinese
        changes["text"] = sample.text[share_of(len(sample.text))]
    for name in STREAMS:
        rows = sample.stream(name)
        if rows is not None:
            share = share_of(len(rows))
            changes[name] = rows[share]
            first_rows[name] = share.start
    return replace(sample, **changes), first_rows


def _text_network(checkpoint: Checkpoint, compute: Compute, shared: dict[str, Once[TextNetwork]]) -> TextNetwork:
    """Returns the checkpoint's text encoder. It is loaded only if `shared` has none with the same weights."""
    blueprint = _text_blueprint(checkpoint)
    key = digest(blueprint.identity, _weights_digest(blueprint.own_weights))
    load_once = shared.setdefault(key, Once(partial(TextNetwork, blueprint, compute)))
    return load_once()


def _weights_digest(weights: Mapping[str, np.ndarray]) -> str:
    sha256 = hashlib.sha256()
    for array in weights.values():
        sha256.update(array.data)
    return sha256.hexdigest()


def _text_blueprint(checkpoint: Checkpoint) -> network.Blueprint:
    """Describes the text encoder for export. An adapter stays out of the export, so that checkpoints can share it."""
    config = checkpoint.config
    exported_weights = checkpoint.arrays("text")
    adapter_weights = {}
    if config.tuning == "adapter":
        adapter_weights = {_peft_name(name): array for name, array in exported_weights.items()}
        exported_weights = {}
    ids, mask, segments = np.full((1, 7), 5), np.ones((1, 7), int), np.zeros((1, 7), int)
    return network.Blueprint(
        name="text",
        identity=(hub.identity(config.text_model), _weights_digest(exported_weights), config.text_pooling),
        build=checkpoint.text_encoder,
        example=[ids, mask, segments],
        free_axes=[(1,)] * 3,
        budget=TEXT_BATCH_VALUES,
        exact_on_gpu=True,  # its output ranks the candidates, where one changed choice can move a score by 0.1
        block=32,  # short blocks halve what rounding does to a score, for 2 ms an utterance
        lasting=checkpoint.bundled,
        own_weights=adapter_weights,
    )


def _peft_name(stored_name: str) -> str:
    """Returns the name that an adapter's weight has in a `TextEncoder`, where peft calls the adapter "default"."""
    return f"encoder.{stored_name.removesuffix('.weight')}.default.weight"


def _r3dg_blueprint(checkpoint: Checkpoint) -> network.Blueprint:
    """Describes R3DG for export. All weights stay out of the export, so checkpoints of one architecture share it."""
    config = checkpoint.config
    features: dict[str, Any] = {}
    for modality, steps in (("text", 43), ("audio", 47), ("face", 41)):
        width = getattr(config, f"{modality}_dim") or 1
        features[FEATURE_FIELDS[modality]] = np.ones((steps, width), np.float32)
    # The graph depends on whether there is a text encoder, but not on which one, or on its language.
    architecture = replace(config, text_model=str(config.reads_words), text_language="")
    return network.Blueprint(
        name="r3dg",
        identity=architecture,
        build=checkpoint.r3dg,
        example=model_inputs([Sample(**features)], config),
        free_axes=[(1,), ()] * 3,
        budget=R3DG_BATCH_VALUES,
        exact=True,  # which candidates rank highest can turn on a rounding
        lasting=checkpoint.bundled,
        own_weights=checkpoint.arrays("r3dg"),
    )
