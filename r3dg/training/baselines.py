"""What a model has to beat: a constant, each modality alone, and their late fusion.

Each modality gets a linear model of its mean features; the text's are those of the encoder as published.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from r3dg.models.config import ModelConfig
from r3dg.models.samples import Sample
from r3dg.runtime.compute import Compute
from r3dg.training.losses import targets_of
from r3dg.training.trainable import Trainable

PENALTIES = (1e2, 1e1, 1e0, 1e-1, 1e-2, 1e-3)  # validation chooses one
FUSION_PENALTY = 1e-2  # on straying from equal weights
ITERATIONS = 60


def baselines(
    train: Sequence[Sample], valid: Sequence[Sample], test: Sequence[Sample], config: ModelConfig, compute: Compute
) -> dict[str, np.ndarray]:
    """Each baseline's logits for the test samples. `config` gives the classes and the text encoder."""
    samples, sizes = [*train, *valid, *test], [len(train), len(valid), len(test)]
    if config.reads_words:
        encoder = ModelConfig(
            modalities=("text",), text_model=config.text_model, tuning="frozen", context=config.context
        )
        samples = Trainable(encoder, compute).with_text_states([replace(s, text_features=None) for s in samples])
    targets = [targets_of(part, config.classes).float().reshape(len(part), -1) for part in (train, valid)]
    prior = targets[0].mean(dim=0)
    prior = (prior + 1e-6).log() if config.classes else prior

    def loss(outputs: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(outputs, target) if config.classes else F.mse_loss(outputs, target)

    def fitted(inputs: Tensor, penalty: float, weights: Tensor, bias: Tensor) -> Tensor:
        """Outputs for all samples, from weights that go on from where the last penalty left them."""
        _minimise(
            lambda: loss(inputs[: len(train)] @ weights + bias, targets[0]) + penalty * weights.square().sum(),
            weights,
            bias,
        )
        return (inputs @ weights + bias).detach()

    outputs = {}
    for name, field in (("text", "text_features"), ("audio", "audio"), ("face", "face")):
        if (inputs := _means(samples, field, len(train))) is not None:
            start = torch.zeros(inputs.shape[1], len(prior), requires_grad=True), prior.clone().requires_grad_()
            tries = [fitted(inputs, penalty, *start) for penalty in PENALTIES]
            outputs[f"{name} alone"] = min(tries, key=lambda one: float(loss(one.split(sizes)[1], targets[1])))
    if len(outputs) > 1:
        shifts = torch.stack(list(outputs.values()), dim=-1) - prior[:, None]
        weights = torch.ones(len(outputs), requires_grad=True)
        _minimise(
            lambda: (
                loss(prior + shifts.split(sizes)[1] @ weights, targets[1])
                + FUSION_PENALTY * (weights - 1).square().sum()
            ),
            weights,
        )
        outputs["late fusion"] = prior + shifts @ weights.detach()
    outputs = {"majority" if config.classes else "mean": prior.expand(len(samples), -1)} | outputs
    return {name: values.split(sizes)[2].numpy() for name, values in outputs.items()}


def _means(samples: Sequence[Sample], field: str, trained: int) -> Tensor | None:
    """Standardised by the first `trained` samples, and 0 where the modality is missing."""
    means = [
        None if (rows := sample.stream(field)) is None else rows.mean(axis=0, dtype=np.float32) for sample in samples
    ]
    known = [mean for mean in means[:trained] if mean is not None]
    if len(known) < 2:
        return None
    centre, spread = np.mean(known, axis=0), np.std(known, axis=0)
    rows = np.array([centre if mean is None else mean for mean in means])
    return torch.from_numpy((rows - centre) / (spread + 0.1 * np.median(spread) + 1e-6))


def _minimise(loss: Callable[[], Tensor], *parameters: Tensor) -> None:
    optimiser = torch.optim.LBFGS(parameters, max_iter=ITERATIONS, history_size=10, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimiser.zero_grad()
        (value := loss()).backward()
        return value

    optimiser.step(step)
