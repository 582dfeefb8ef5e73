"""R3DG and its text encoder as one trainable module that takes samples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from r3dg.errors import UsageError
from r3dg.models.checkpoint import FROM_SCRATCH, Checkpoint, Start
from r3dg.models.config import ModelConfig
from r3dg.models.r3dg import R3DG, Output
from r3dg.models.samples import Sample, model_inputs
from r3dg.models.text import TextEncoder
from r3dg.models.tokens import Tokens
from r3dg.runtime import progress
from r3dg.runtime.compute import Compute, autocast, training_dtype
from r3dg.training.losses import Classes, Probes

SCORING_BATCH = 64
STREAM_PARTS = ("audio", "face", "fuse_streams")  # of R3DG
MAX_PADDING = 1000  # steps; beyond this, running a batch in two parts is quicker


def _audio_steps(sample: Sample) -> int:
    return 0 if sample.audio is None else len(sample.audio)


def _parts(steps: np.ndarray) -> list[np.ndarray]:
    """A batch's indices, shortest first, in parts such that a few long utterances do not pad all the others."""
    parts: list[list[int]] = [[]]
    for index in np.argsort(steps, kind="stable").tolist():
        if (steps[index] - steps[parts[-1]]).sum() > MAX_PADDING:
            parts.append([])
        parts[-1].append(index)
    return list(map(np.array, parts))


def _joined(outputs: Sequence[Output], order: Tensor) -> Output:
    """One output, from those of the samples at `order`."""
    return Output(*(torch.cat(parts)[order.argsort()] for parts in zip(*outputs, strict=True)))


class Trainable(nn.Module):
    def __init__(
        self,
        config: ModelConfig,
        compute: Compute,
        start: Start = FROM_SCRATCH,
        freeze: Sequence[str] = (),
        side_tasks: Mapping[str, Classes] | None = None,
    ) -> None:
        super().__init__()
        self.compute, self.device = compute, torch.device(compute.device)
        self.text: TextEncoder | None = None
        if config.reads_words:
            has_encoder = start.text and start.text.config.reads_words
            self.text = start.text.text_encoder() if start.text and has_encoder else TextEncoder(config)
            self.tokens = Tokens(config.text_model, config.text_length, context=config.context)
            config = replace(config, text_dim=self.text.width)
        self.config = config
        self.r3dg = R3DG(config)
        self.probes = Probes(config.text_dim, config.classes, side_tasks or {}) if self.text else None
        self.inherited = self.inherit(start.init) if start.init else set()
        self.frozen: list[nn.Module] = []
        if self.text and ("text" in freeze or config.tuning == "frozen"):
            self.frozen.append(self.text)
        if "head" in freeze:
            if not {"head.weight", "fuse_text.merge.0.weight"} <= self.inherited:
                raise UsageError("--freeze head needs --init with a model that reads text and has the same classes.")
            self.frozen += [self.r3dg.fuse_text, self.r3dg.head]
            if not start.text_from:  # another encoder's state needs a projection of its own
                self.frozen.append(self.r3dg.text)
        if "streams" in freeze:
            parts = {name: part for name, part in self.r3dg.named_children() if name in STREAM_PARTS}
            if not {name for name in self.r3dg.state_dict() if name.split(".")[0] in parts} <= self.inherited:
                raise UsageError("--freeze streams needs --init with a model that has the same streams.")
            self.frozen += parts.values()
            self.frozen += [head for name, head in self.r3dg.read.items() if f"read.{name}.weight" in self.inherited]
        if self.text and not compute.cuda:  # the CPU's fused attention is very slow to train in bfloat16
            self.text.encoder.set_attn_implementation("eager")
        if self.text:
            for layer in self.text.modules():  # autocast would convert the hub's weights again at every step
                if isinstance(layer, nn.Linear) and not layer.weight.requires_grad:
                    layer.to(getattr(torch, training_dtype(compute)))
        for module in self.frozen:
            module.requires_grad_(False)
        self.to(self.device)

    def inherit(self, init: Checkpoint) -> set[str]:
        """Takes over the weights that fit, and returns their names."""
        own = self.r3dg.state_dict()
        weights = {
            name: value
            for name, value in init.weights("r3dg").items()
            if name in own
            and own[name].shape == value.shape
            and (init.config.classes == self.config.classes or not name.startswith(("head.", "read.")))
        }
        self.r3dg.load_state_dict(weights, strict=False)
        return set(weights)

    def train(self, mode: bool = True) -> "Trainable":
        super().train(mode)
        for module in self.frozen:
            module.eval()
        return self

    def size(self, sample: Sample) -> tuple[int, int]:
        """Audio steps, and tokens that are still to be encoded. Sorting by it groups utterances that pad alike."""
        needs_encoding = self.text and sample.text_features is None
        return _audio_steps(sample), len(self.tokens.encode(sample)) if needs_encoding else 0

    def tensors(self, arrays: Sequence[np.ndarray]) -> list[Tensor]:
        return [torch.from_numpy(array).to(self.device, non_blocking=True) for array in arrays]

    def forward(self, samples: Sequence[Sample]) -> tuple[Output, Tensor | None]:
        """Also gives the text's states (B, 1, D), while its encoder learns."""
        states, outputs = None, []
        parts = _parts(np.array([_audio_steps(sample) * self.config.mask_padding for sample in samples]))
        with autocast(self.compute):
            if self.text and any(sample.text_features is None for sample in samples):
                states = self.text(*self.tensors(self.tokens(samples)))
            for part in parts:
                # PyTorch widens float16 several times as fast as NumPy.
                inputs = self.tensors(model_inputs([samples[index] for index in part], self.config, np.float16))
                text, *rest = (tensor.float() if tensor.is_floating_point() else tensor for tensor in inputs)
                outputs.append(self.r3dg(text if states is None else states[part], *rest))
        return _joined(outputs, torch.from_numpy(np.concatenate(parts))), states

    @torch.no_grad()
    def with_text_states(self, samples: Sequence[Sample]) -> list[Sample]:
        """Runs a frozen text encoder once, instead of in every epoch."""
        if self.text is None or self.text not in self.frozen:
            return list(samples)
        self.eval()
        texts = [
            (sample.text, sample.context.text if sample.context and self.config.context else "") for sample in samples
        ]
        distinct = {text: sample for text, sample in zip(texts, samples, strict=True) if sample.text_features is None}
        order = sorted(distinct, key=lambda text: self.size(distinct[text])[1])
        states: dict[tuple[str, str], np.ndarray] = {}
        with progress.bar("Encoding text", len(order)) as bar, autocast(self.compute):
            for start in range(0, len(order), SCORING_BATCH):
                batch = order[start : start + SCORING_BATCH]
                encoded = self.text(*self.tensors(self.tokens([distinct[text] for text in batch])))
                states.update(zip(batch, encoded.cpu().numpy(), strict=True))
                bar.advance(len(batch))
        return [
            replace(s, text_features=states.get(text, s.text_features)) for text, s in zip(texts, samples, strict=True)
        ]

    @torch.no_grad()
    def predict(self, samples: Sequence[Sample]) -> Output:
        """Outputs on the CPU, in the samples' order."""
        self.eval()
        order = torch.tensor(sorted(range(len(samples)), key=lambda index: self.size(samples[index])))
        outputs = [self([samples[index] for index in batch.tolist()])[0] for batch in order.split(SCORING_BATCH)]
        return Output(*(values.cpu() for values in _joined(outputs, order)))

    def weights(self) -> dict[str, Tensor]:
        """A copy of all that a checkpoint stores."""
        text = self.text.trained_weights() if self.text else {}
        named = self.r3dg.state_dict(prefix="r3dg.") | {f"text.{name}": value for name, value in text.items()}
        return {name: value.detach().to("cpu", copy=True) for name, value in named.items()}

    def restore(self, weights: dict[str, Tensor]) -> None:
        def part(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}

        self.r3dg.load_state_dict(part("r3dg."))
        if self.text:
            self.text.restore(part("text."))
