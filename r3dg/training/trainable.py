"""R3DG and its text encoder as one trainable module that takes samples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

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

SCORING_BATCH_SIZE = 64
STREAM_MODULES = ("audio", "face", "fuse_streams")  # of R3DG
MAX_PADDING_STEPS = 1000  # beyond this, running a batch as two smaller ones is quicker


class SampleSize(NamedTuple):
    """What a sample costs in a batch. Sorting by it brings together samples that need little padding."""

    audio_steps: int
    tokens: int  # that are still to be encoded


class Trainable(nn.Module):
    """A model in training: the text encoder, R3DG, and the probes on the text's state.

    It takes over the weights of `start` that fit. `freeze` names the parts that must not learn, as --freeze does.
    """

    def __init__(
        self,
        config: ModelConfig,
        compute: Compute,
        start: Start = FROM_SCRATCH,
        freeze: Sequence[str] = (),
        side_tasks: Mapping[str, Classes] | None = None,
    ) -> None:
        super().__init__()
        self.compute = compute
        self.device = torch.device(compute.device)
        self.text: TextEncoder | None = None
        if config.reads_words:
            if start.text and start.text.config.reads_words:
                self.text = start.text.text_encoder()
            else:
                self.text = TextEncoder(config)
            self.tokens = Tokens(config.text_model, config.text_length, context=config.context)
            config = replace(config, text_dim=self.text.width)
        self.config = config
        self.r3dg = R3DG(config)
        self.probes = Probes(config.text_dim, config.classes, side_tasks or {}) if self.text else None
        self.inherited = self._inherit(start.init) if start.init else set()  # names of weights in `r3dg`
        self.frozen = self._modules_to_freeze(freeze, start)
        if self.text:
            _speed_up(self.text, compute)
        for module in self.frozen:
            module.requires_grad_(False)
        self.to(self.device)

    def _inherit(self, init: Checkpoint) -> set[str]:
        """Loads those of a checkpoint's R3DG weights that fit, and returns their names."""
        own_weights = self.r3dg.state_dict()
        has_same_classes = init.config.classes == self.config.classes
        inherited = {}
        for name, value in init.weights("r3dg").items():
            fits = name in own_weights and own_weights[name].shape == value.shape
            is_head = name.startswith(("head.", "read."))
            if fits and (has_same_classes or not is_head):
                inherited[name] = value
        self.r3dg.load_state_dict(inherited, strict=False)
        return set(inherited)

    def _modules_to_freeze(self, freeze: Sequence[str], start: Start) -> list[nn.Module]:
        """Returns the modules that must not learn. It refuses to freeze a part of R3DG that has random weights."""
        modules: list[nn.Module] = []
        if self.text and ("text" in freeze or self.config.tuning == "frozen"):
            modules.append(self.text)
        if "head" in freeze:
            if not {"head.weight", "fuse_text.merge.0.weight"} <= self.inherited:
                raise UsageError("--freeze head needs --init with a model that reads text and has the same classes.")
            modules += [self.r3dg.fuse_text, self.r3dg.head]
            if not start.text_from:  # another encoder's state needs a projection of its own
                modules.append(self.r3dg.text)
        if "streams" in freeze:
            stream_weights = {name for name in self.r3dg.state_dict() if name.split(".")[0] in STREAM_MODULES}
            if not stream_weights <= self.inherited:
                raise UsageError("--freeze streams needs --init with a model that has the same streams.")
            modules += [module for name, module in self.r3dg.named_children() if name in STREAM_MODULES]
            modules += [head for name, head in self.r3dg.read.items() if f"read.{name}.weight" in self.inherited]
        return modules

    def train(self, mode: bool = True) -> "Trainable":
        """Sets the mode as any module does, but leaves the frozen parts without dropout."""
        super().train(mode)
        for module in self.frozen:
            module.eval()
        return self

    def size_of(self, sample: Sample) -> SampleSize:
        needs_encoding = self.text is not None and sample.text_features is None
        token_count = len(self.tokens.encode(sample)) if needs_encoding else 0
        return SampleSize(_audio_steps(sample), token_count)

    def _to_device(self, arrays: Sequence[np.ndarray]) -> list[Tensor]:
        return [torch.from_numpy(array).to(self.device, non_blocking=True) for array in arrays]

    def forward(self, samples: Sequence[Sample]) -> tuple[Output, Tensor | None]:
        """Returns R3DG's output, and the text's states (B, 1, D) if the text encoder had to run."""
        if self.config.mask_padding:
            sub_batches = _split_by_length(np.array([_audio_steps(sample) for sample in samples]))
        else:  # all are padded to one fixed length
            sub_batches = [np.arange(len(samples))]
        text_states = None
        outputs = []
        with autocast(self.compute):
            if self.text and any(sample.text_features is None for sample in samples):
                text_states = self.text(*self._to_device(self.tokens(samples)))
            for indices in sub_batches:
                # PyTorch widens float16 several times as fast as NumPy.
                arrays = model_inputs([samples[index] for index in indices], self.config, np.float16)
                inputs = [one.float() if one.is_floating_point() else one for one in self._to_device(arrays)]
                if text_states is not None:
                    inputs[0] = text_states[indices]
                outputs.append(self.r3dg(*inputs))
        return _join_outputs(outputs, torch.from_numpy(np.concatenate(sub_batches))), text_states

    @torch.no_grad()
    def with_text_states(self, samples: Sequence[Sample]) -> list[Sample]:
        """Returns the samples with a frozen text encoder's states, so that it need not run in every epoch."""
        if self.text is None or self.text not in self.frozen:
            return list(samples)
        self.eval()

        def key_of(sample: Sample) -> tuple[str, str]:
            context = sample.context.text if sample.context and self.config.context else ""
            return sample.text, context

        to_encode = {key_of(sample): sample for sample in samples if sample.text_features is None}
        keys = sorted(to_encode, key=lambda key: self.size_of(to_encode[key]).tokens)
        states: dict[tuple[str, str], np.ndarray] = {}
        with progress.bar("Encoding text", len(keys)) as bar, autocast(self.compute):
            for start in range(0, len(keys), SCORING_BATCH_SIZE):
                batch = keys[start : start + SCORING_BATCH_SIZE]
                tokens = self.tokens([to_encode[key] for key in batch])
                batch_states = self.text(*self._to_device(tokens)).cpu().numpy()
                states.update(zip(batch, batch_states, strict=True))
                bar.advance(len(batch))
        return [replace(sample, text_features=states.get(key_of(sample), sample.text_features)) for sample in samples]

    @torch.no_grad()
    def predict(self, samples: Sequence[Sample]) -> Output:
        """Returns the output for any number of samples, on the CPU and in the samples' order."""
        self.eval()
        order = torch.tensor(sorted(range(len(samples)), key=lambda index: self.size_of(samples[index])))
        outputs = []
        for indices in order.split(SCORING_BATCH_SIZE):
            output, _ = self([samples[index] for index in indices.tolist()])
            outputs.append(output)
        return Output(*(values.cpu() for values in _join_outputs(outputs, order)))

    def weights(self) -> dict[str, Tensor]:
        """Returns a copy, on the CPU, of all weights that a checkpoint stores."""
        weights = self.r3dg.state_dict(prefix="r3dg.")
        if self.text:
            weights |= {f"text.{name}": value for name, value in self.text.trained_weights().items()}
        return {name: value.detach().to("cpu", copy=True) for name, value in weights.items()}

    def restore(self, weights: dict[str, Tensor]) -> None:
        """Loads what `weights` returned."""

        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}

        self.r3dg.load_state_dict(under("r3dg."))
        if self.text:
            self.text.restore(under("text."))


def _speed_up(text: TextEncoder, compute: Compute) -> None:
    """Puts a text encoder into the form that trains fastest on this device."""
    if not compute.cuda:  # the CPU's fused attention is very slow to train in bfloat16
        text.encoder.set_attn_implementation("eager")
    for layer in text.modules():  # autocast would convert the hub's weights again at every step
        if isinstance(layer, nn.Linear) and not layer.weight.requires_grad:
            layer.to(getattr(torch, training_dtype(compute)))


def _audio_steps(sample: Sample) -> int:
    return 0 if sample.audio is None else len(sample.audio)


def _split_by_length(lengths: np.ndarray) -> list[np.ndarray]:
    """Splits a batch's indices into sub-batches, shortest first, so that a few long samples do not pad the others."""
    sub_batches: list[list[int]] = [[]]
    for index in np.argsort(lengths, kind="stable").tolist():
        padding = (lengths[index] - lengths[sub_batches[-1]]).sum()  # if this sample joined the last sub-batch
        if padding > MAX_PADDING_STEPS:
            sub_batches.append([])
        sub_batches[-1].append(index)
    return [np.array(indices) for indices in sub_batches]


def _join_outputs(outputs: Sequence[Output], order: Tensor) -> Output:
    """Joins the outputs of several batches, in the samples' own order. `order` has the sample's index for each row."""
    rows = order.argsort()
    by_field = zip(*outputs, strict=True)
    return Output(*(torch.cat(tensors)[rows] for tensors in by_field))
