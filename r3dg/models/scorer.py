"""A checkpoint made ready to score utterances, each independently of all others."""

import hashlib
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from r3dg.models.checkpoint import Checkpoint
from r3dg.models.config import STREAMS
from r3dg.models.expressions import with_face_input
from r3dg.models.samples import Sample, model_inputs
from r3dg.models.tokens import Tokens
from r3dg.runtime import hub, network
from r3dg.runtime.compute import Compute
from r3dg.runtime.lazy import Once

CUDA_TOKENS, CUDA_VALUES = 15_000, 30_000_000  # in a batch


@dataclass(frozen=True)
class Prediction:
    logits: np.ndarray  # (classes,), or (1,) for a score
    chosen: dict[str, np.ndarray]  # by stream: (k, 2) first and past-last rows of the sample, best first


class Scorer:
    def __init__(self, checkpoint: Checkpoint, compute: Compute) -> None:
        self.checkpoint, self.config = checkpoint, checkpoint.config
        config = self.config
        self.tokens = Once(lambda: Tokens(config.text_model, config.text_length, context=config.context))
        self.text = Once(lambda: network.load(_text_blueprint(checkpoint), compute))
        self.r3dg = Once(lambda: network.load(_r3dg_blueprint(checkpoint), compute))

    def load(self) -> None:
        if self.config.reads_words:
            self.tokens()
            self.text()
        self.r3dg()

    def __call__(self, sample: Sample) -> Prediction:
        """An utterance longer than the model was trained on is scored in equal parts, which are averaged."""
        sample = with_face_input(sample, self.config)
        count, logits = self._part_count(sample), []
        chosen: dict[str, list[np.ndarray]] = {name: [] for name in self.config.streams}
        for index in range(count):
            part, offsets = _part(sample, index, count)
            if self.config.reads_words:
                part = replace(part, text_features=self.text()(*self.tokens()([part]))[0][0])
            scores, _, *selections = self.r3dg()(*model_inputs([part], self.config))
            logits.append(scores[0])
            for name, selection in zip(STREAMS, selections, strict=True):
                if name in chosen and part.stream(name) is not None:
                    chosen[name].append(selection[0, :, 1:] + offsets[name])
        return Prediction(
            np.mean(logits, axis=0), {name: np.concatenate(rows) for name, rows in chosen.items() if rows}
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


def _text_blueprint(checkpoint: Checkpoint) -> network.Blueprint:
    config, learned, whole = checkpoint.config, checkpoint.arrays("text"), hashlib.sha256()
    adapter = {}
    if config.tuning == "adapter":  # under the names that peft's modules give them
        adapter = {f"encoder.{name.removesuffix('.weight')}.default.weight": array for name, array in learned.items()}
    else:
        for array in learned.values():
            whole.update(array.data)
    identity = hub.identity(config.text_model), whole.hexdigest(), config.text_pooling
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
