"""What a model has to beat: a constant, each modality alone, and their late fusion.

Each modality gets a linear model of its mean features. The text's features come from the encoder as published.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from r3dg.models.config import ModelConfig
from r3dg.models.samples import Sample
from r3dg.runtime.compute import Compute
from r3dg.training.losses import targets_of
from r3dg.training.sources import FEATURE_FIELDS
from r3dg.training.trainable import Trainable

L2_PENALTIES = (1e2, 1e1, 1e0, 1e-1, 1e-2, 1e-3)  # validation chooses one
FUSION_PENALTY = 1e-2  # on straying from equal weights
ITERATIONS = 60


def baselines(
    train: Sequence[Sample], valid: Sequence[Sample], test: Sequence[Sample], config: ModelConfig, compute: Compute
) -> dict[str, np.ndarray]:
    """Returns each baseline's logits for the test samples. `config` gives the classes and the text encoder."""
    samples = [*train, *valid, *test]
    if config.reads_words:
        samples = _with_published_text_states(samples, config, compute)
    fitter = _LinearFitter(train, valid, config.classes)

    outputs = {}
    for modality, field in FEATURE_FIELDS.items():
        features = _mean_features(samples, field, len(train))
        if features is not None:
            outputs[f"{modality} alone"] = fitter.fit_modality(features)
    if len(outputs) > 1:
        outputs["late fusion"] = fitter.fit_late_fusion(list(outputs.values()))
    constant_name = "majority" if config.classes else "mean"
    outputs = {constant_name: fitter.constant.expand(len(samples), -1)} | outputs
    first_test_row = len(train) + len(valid)
    return {name: logits[first_test_row:].numpy() for name, logits in outputs.items()}


class _LinearFitter:
    """Fits linear models. Their inputs and outputs have a row for each training, validation and test sample."""

    def __init__(self, train: Sequence[Sample], valid: Sequence[Sample], classes: tuple[str, ...]) -> None:
        self.train_rows = slice(0, len(train))
        self.valid_rows = slice(len(train), len(train) + len(valid))
        self.train_targets = targets_of(train, classes).float().reshape(len(train), -1)
        self.valid_targets = targets_of(valid, classes).float().reshape(len(valid), -1)
        self.loss: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy if classes else F.mse_loss
        mean = self.train_targets.mean(dim=0)
        self.constant = (mean + 1e-6).log() if classes else mean  # the best output that ignores the input

    def fit_modality(self, features: Tensor) -> Tensor:
        """Returns the outputs of a linear model of the features, with the penalty that does best on validation."""
        weights = torch.zeros(features.shape[1], len(self.constant), requires_grad=True)
        bias = self.constant.clone().requires_grad_()

        def training_loss(penalty: float) -> Tensor:
            outputs = features[self.train_rows] @ weights + bias
            return self.loss(outputs, self.train_targets) + penalty * weights.square().sum()

        candidates = []
        for penalty in L2_PENALTIES:  # each fit starts from the weights of the one before
            _minimise(partial(training_loss, penalty), [weights, bias])
            candidates.append((features @ weights + bias).detach())
        return min(candidates, key=lambda outputs: float(self.loss(outputs[self.valid_rows], self.valid_targets)))

    def fit_late_fusion(self, modality_outputs: list[Tensor]) -> Tensor:
        """Returns the constant plus a weighted sum of each modality's shift from it. Validation gives the weights."""
        shifts = torch.stack(modality_outputs, dim=-1) - self.constant[:, None]  # (samples, outputs, modalities)
        weights = torch.ones(len(modality_outputs), requires_grad=True)

        def validation_loss() -> Tensor:
            outputs = self.constant + shifts[self.valid_rows] @ weights
            return self.loss(outputs, self.valid_targets) + FUSION_PENALTY * (weights - 1).square().sum()

        _minimise(validation_loss, [weights])
        return self.constant + shifts @ weights.detach()


def _with_published_text_states(samples: Sequence[Sample], config: ModelConfig, compute: Compute) -> list[Sample]:
    """Returns the samples with text features from the model's text encoder as it was before any tuning."""
    encoder = ModelConfig(modalities=("text",), text_model=config.text_model, tuning="frozen", context=config.context)
    return Trainable(encoder, compute).with_text_states([replace(sample, text_features=None) for sample in samples])


def _mean_features(samples: Sequence[Sample], field: str, train_count: int) -> Tensor | None:
    """Returns each sample's features averaged over time, or None if fewer than two training samples have them.

    They are standardised by the first `train_count` samples, and are 0 where the modality is missing.
    """
    means = []
    for sample in samples:
        steps = sample.stream(field)
        means.append(None if steps is None else steps.mean(axis=0, dtype=np.float32))
    train_means = [mean for mean in means[:train_count] if mean is not None]
    if len(train_means) < 2:
        return None
    centre = np.mean(train_means, axis=0)
    spread = np.std(train_means, axis=0)
    features = np.array([centre if mean is None else mean for mean in means])
    return torch.from_numpy((features - centre) / (spread + 0.1 * np.median(spread) + 1e-6))


def _minimise(loss: Callable[[], Tensor], parameters: list[Tensor]) -> None:
    optimiser = torch.optim.LBFGS(parameters, max_iter=ITERATIONS, history_size=10, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimiser.zero_grad()
        value = loss()
        value.backward()
        return value

    optimiser.step(step)
