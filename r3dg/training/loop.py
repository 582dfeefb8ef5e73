"""The training loop: it keeps the epoch with the lowest validation loss, and resumes after an interruption."""

import io
import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from r3dg.errors import ModelError, UsageError
from r3dg.models.checkpoint import FROM_SCRATCH, Start
from r3dg.models.config import ModelConfig, TrainConfig
from r3dg.models.samples import Sample
from r3dg.runtime import progress
from r3dg.runtime.compute import Compute
from r3dg.runtime.files import replacing
from r3dg.training.augment import Augmenter
from r3dg.training.compose import Composer, compose_validation
from r3dg.training.losses import Classes, anchor_loss, reading_loss, side_tasks_of, targets_of, task_loss
from r3dg.training.sampling import draw_epoch, epoch_size, shuffled_batches
from r3dg.training.trainable import Trainable

WARM_UP_SHARE = 0.06  # of all steps
MAX_GRADIENT_NORM = 1.0
HEAD_PREFIXES = ("r3dg.head.", "r3dg.read.")  # of the weights that give logits


@dataclass(frozen=True)
class Trained:
    """The result of a training."""

    model: Trainable  # holding the chosen epoch's weights
    epoch: int  # the chosen one, counted from 1
    losses: list[float]  # on validation, by epoch
    constant_loss: float  # on validation, of always giving the training split's mean


def fit(
    train: Sequence[Sample],
    valid: Sequence[Sample],
    config: ModelConfig,
    settings: TrainConfig,
    compute: Compute,
    *,
    start: Start = FROM_SCRATCH,
    state_file: Path | None = None,
) -> Trained:
    """Trains a model on `train`, and chooses its epoch on `valid`.

    `state_file` is rewritten after each epoch, and a later call resumes from it. Its name must therefore change with
    the data and the settings.
    """
    torch.manual_seed(settings.seed)
    model = Trainable(config, compute, start, settings.freeze, side_tasks_of(train))
    _check_readings(model, train)
    train, valid = model.with_text_states(train), model.with_text_states(valid)
    composer = Composer(train, settings)
    valid = compose_validation(valid, train, settings)
    augmenter = Augmenter(settings, train, deviations=_fit_scalers(model, train))
    steps_per_epoch = math.ceil(epoch_size(train) / settings.batch_size)
    optimiser = _Optimiser(model, settings, total_steps=settings.epochs * steps_per_epoch)

    def batches_of_an_epoch(random: np.random.Generator) -> Iterator[list[Sample]]:
        samples = [composer(sample, random) for sample in draw_epoch(train, random)]
        size_of = model.size_of if config.mask_padding else None  # with fixed lengths, sorting saves no padding
        for batch in shuffled_batches(samples, settings.batch_size, random, size_of):
            yield [augmenter(sample, random) for sample in batch]

    losses: list[float] = []
    kept_weights: dict[str, Tensor] = {}
    if state_file and (state := _read_state(state_file)):
        model.load_state_dict(state["parameters"], strict=False)
        optimiser.adamw.load_state_dict(state["optimiser"])
        losses, kept_weights = state["losses"], state["best"]
        progress.log.info("Resuming after epoch %d.", len(losses))

    remaining_epochs = range(len(losses), settings.epochs)
    with progress.bar("Training", len(remaining_epochs) * steps_per_epoch) as bar:
        for epoch in remaining_epochs:
            # Seeded by epoch, so that a resumed run draws what an unbroken one would.
            random = np.random.default_rng([settings.seed, epoch])
            torch.manual_seed(int(random.integers(2**62)))
            model.train()
            if model.text and not settings.text_dropout:
                model.text.eval()
            for step, batch in enumerate(batches_of_an_epoch(random), epoch * steps_per_epoch):
                loss = _training_loss(model, batch, settings)
                _check_finite(loss.item(), f"training loss at step {step + 1}", settings)
                optimiser.update(loss, step)
                bar.advance()

            losses.append(_validation_loss(model, valid))
            _check_finite(losses[-1], f"validation loss in epoch {epoch + 1}", settings)
            progress.log.info("Epoch %d of %d: validation loss %.4f", epoch + 1, settings.epochs, losses[-1])
            if _epoch_to_keep(losses, settings) == epoch + 1:
                kept_weights = model.weights()
            if state_file:
                _write_state(state_file, optimiser, losses, kept_weights)

    if config.classes:
        kept_weights = _with_temperature(kept_weights, settings.temperature)
    model.restore(kept_weights)
    return Trained(model, _epoch_to_keep(losses, settings), losses, _constant_loss(train, valid, config.classes))


class _Optimiser:
    """AdamW over a model's trainable parameters, with the learning rate and the clipping of --schedule."""

    def __init__(self, model: Trainable, settings: TrainConfig, total_steps: int) -> None:
        self.settings = settings
        self.total_steps = total_steps
        self.parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        matrices = [parameter for parameter in self.parameters.values() if parameter.ndim > 1]
        vectors = [parameter for parameter in self.parameters.values() if parameter.ndim <= 1]
        groups = [{"params": matrices, "weight_decay": settings.weight_decay}, {"params": vectors, "weight_decay": 0.0}]
        self.adamw = torch.optim.AdamW(groups, settings.learning_rate, fused=True)

    def update(self, loss: Tensor, step: int) -> None:
        """Takes one gradient step. `step` counts from 0, through all epochs."""
        self.adamw.zero_grad()
        if loss.requires_grad:  # not if the batch lacks the only branch that learns
            loss.backward()
        if self.settings.schedule == "decay":
            share_done = (step + 0.5) / self.total_steps
            warm_up = share_done / WARM_UP_SHARE
            decay = (1 - share_done) / (1 - WARM_UP_SHARE)
            for group in self.adamw.param_groups:
                group["lr"] = self.settings.learning_rate * min(warm_up, decay)
            torch.nn.utils.clip_grad_norm_(self.parameters.values(), MAX_GRADIENT_NORM)
        self.adamw.step()


def _check_readings(model: Trainable, train: Sequence[Sample]) -> None:
    """Refuses a reading head that would stay untrained."""
    for name in model.config.reading_heads:
        is_inherited = f"read.{name}.weight" in model.inherited
        if not is_inherited and not any(sample.has(name) for sample in train):
            raise UsageError(f"The data has no {name} to learn a reading from. Add some, or use --no-readings.")


def _fit_scalers(model: Trainable, train: Sequence[Sample]) -> dict[str, np.ndarray]:
    """Sets each new branch's mean and deviation from the training split, and returns each stream's deviation (D,)."""
    deviations = {}
    for name in model.config.streams:
        sequences = [rows for sample in train if (rows := sample.stream(name)) is not None]
        if not sequences:  # a frozen branch that this data does not reach
            continue
        mean, deviation = _mean_and_deviation(sequences)
        # A feature that hardly moves in training must not be blown up when it does.
        deviations[name] = np.maximum(deviation, 0.1 * np.median(deviation) + 1e-6).astype(np.float32)
        if model.config.standardize and f"{name}.encode.mean" not in model.inherited:
            encode = getattr(model.r3dg, name).encode
            encode.mean.copy_(torch.from_numpy(mean))
            encode.deviation.copy_(torch.from_numpy(deviations[name]))
    return deviations


def _mean_and_deviation(sequences: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns both (D,) over all rows of the sequences (steps, D), without joining them in memory."""
    count = 0
    total, total_of_squares = np.zeros(()), np.zeros(())
    for sequence in sequences:
        rows = sequence.astype(np.float64)
        count += len(rows)
        total = total + rows.sum(axis=0)
        total_of_squares = total_of_squares + (rows**2).sum(axis=0)
    mean = total / count
    variance = np.maximum(total_of_squares / count - mean**2, 0)
    return mean, np.sqrt(variance)


def _training_loss(model: Trainable, batch: list[Sample], settings: TrainConfig) -> Tensor:
    """Returns the paper's task loss and reconstruction loss, plus those of the readings, the probes and --anchor."""
    output, text_states = model(batch)
    loss = task_loss(output.logits, batch, model.config.classes, settings)
    loss = loss + settings.alpha * output.reconstruction.mean()
    loss = loss + settings.reading_weight * reading_loss(output.readings, batch, model.config, settings)
    if model.probes and text_states is not None:
        loss = loss + settings.probe * model.probes(text_states[:, 0], batch, settings)
    if settings.anchor:
        with torch.no_grad():
            text_only, _ = model([sample.without("audio", "face") for sample in batch])
        loss = loss + settings.anchor * anchor_loss(output.logits, text_only.logits)
    return loss


def _validation_loss(model: Trainable, valid: Sequence[Sample]) -> float:
    return _prediction_error(model.predict(valid).logits, valid, model.config.classes)


def _constant_loss(train: Sequence[Sample], valid: Sequence[Sample], classes: Classes) -> float:
    """Returns the validation loss of always predicting the training split's mean score, or its classes' shares."""
    mean = targets_of(train, classes).float().mean(dim=0)
    logits = (mean + 1e-6).log() if classes else mean
    return _prediction_error(logits.expand(len(valid), len(classes) or 1), valid, classes)


def _prediction_error(logits: Tensor, samples: Sequence[Sample], classes: Classes) -> float:
    """Returns the cross-entropy, or for scores the mean squared error, whichever loss the training uses."""
    targets = targets_of(samples, classes)
    if classes:
        return float(F.cross_entropy(logits, targets))
    return float(F.mse_loss(logits[:, 0], targets.float()))


def _check_finite(loss: float, description: str, settings: TrainConfig) -> None:
    if not math.isfinite(loss):
        raise ModelError(
            f"The {description} is {loss}: the weights diverged. "
            f"Lower --learning-rate from {settings.learning_rate:g}, or use --standardize if the features are large."
        )


def _epoch_to_keep(losses: list[float], settings: TrainConfig) -> int:
    """Returns the epoch to keep so far, counted from 1."""
    if settings.keep == "last":
        return len(losses)
    return int(np.argmin(losses)) + 1


def _with_temperature(weights: dict[str, Tensor], temperature: float) -> dict[str, Tensor]:
    """Returns weights whose logits are divided by `temperature`, so that scoring need not know of it."""
    heads = {name: value / temperature for name, value in weights.items() if name.startswith(HEAD_PREFIXES)}
    return weights | heads


def _write_state(path: Path, optimiser: _Optimiser, losses: list[float], kept_weights: dict[str, Tensor]) -> None:
    """Saves all that is needed to resume after this epoch."""
    state = {
        "parameters": optimiser.parameters,
        "optimiser": optimiser.adamw.state_dict(),
        "losses": losses,
        "best": kept_weights,
    }
    content = io.BytesIO()  # writing to the file, torch would turn a full disk into an error of its own
    torch.save(state, content)
    with replacing(path) as scratch:
        scratch.write_bytes(content.getbuffer())


def _read_state(path: Path) -> dict[str, Any] | None:
    """Returns what `_write_state` saved, or None if the file is missing or damaged."""
    if not path.exists():
        return None
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if archive.testzip() is None:  # torch does not look at the checksums
            return torch.load(path, map_location="cpu", weights_only=True)
    progress.log.warning("%s is damaged, so training starts again.", path)
    return None
