"""The training loop: it keeps the epoch with the lowest validation loss, and resumes after an interruption."""

import io
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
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
from r3dg.records import NEUTRAL, polarity_of
from r3dg.runtime import progress
from r3dg.runtime.compute import Compute
from r3dg.runtime.files import replacing
from r3dg.training.augment import Augment
from r3dg.training.compose import Composer
from r3dg.training.losses import reading_loss, side_tasks_of, targets_of, task_loss
from r3dg.training.trainable import Trainable

WARM_UP = 0.06  # of all steps
BATCHES_SORTED_TOGETHER = 60
HEADS = ("r3dg.head.", "r3dg.read.")  # the weights that give logits
BIAS_WEIGHT = 10  # under --anchor, a shift that all utterances share costs this much more than their own shifts


@dataclass(frozen=True)
class Trained:
    model: Trainable  # holding the chosen epoch's weights
    epoch: int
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
    """`state_file` is rewritten after each epoch; its name must change with the data and the settings."""
    torch.manual_seed(settings.seed)
    model = Trainable(config, compute, start, settings.freeze, side_tasks_of(train))
    _check_readings(model, train)
    train, valid = model.with_text_states(train), model.with_text_states(valid)
    compose, valid = Composer(train, settings), _composed_once(valid, train, settings)
    augment = Augment(settings, train, _fit_scales(model, train))
    parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    groups = [
        {"params": [p for p in parameters.values() if p.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in parameters.values() if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, settings.learning_rate, fused=True)

    losses: list[float] = []
    best: dict[str, Tensor] = {}
    if state_file and (state := _read_state(state_file)):
        model.load_state_dict(state["parameters"], strict=False)
        optimiser.load_state_dict(state["optimiser"])
        losses, best = state["losses"], state["best"]
        progress.log.info("Resuming after epoch %d.", len(losses))

    per_epoch = math.ceil(_epoch_size(train) / settings.batch_size)
    with progress.bar("Training", (settings.epochs - len(losses)) * per_epoch) as bar:
        for epoch in range(len(losses), settings.epochs):
            # Seeded by epoch, so that a resumed run draws what an unbroken one would.
            random = np.random.default_rng([settings.seed, epoch])
            torch.manual_seed(int(random.integers(2**62)))
            model.train()
            if model.text and not settings.text_dropout:
                model.text.eval()
            drawn = [compose(sample, random) for sample in _weighted(train, random)]
            batches = _batches(drawn, settings.batch_size, random, model.size if config.mask_padding else None)
            for step, batch in enumerate(batches, epoch * per_epoch):
                loss = _loss(model, [augment(sample, random) for sample in batch], settings)
                _check(loss.item(), f"training loss at step {step + 1}", settings)
                optimiser.zero_grad()
                if loss.requires_grad:  # not if the batch lacks the only branch that learns
                    loss.backward()
                if settings.schedule == "decay":
                    done = (step + 0.5) / (settings.epochs * per_epoch)
                    for group in optimiser.param_groups:
                        group["lr"] = settings.learning_rate * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
                    torch.nn.utils.clip_grad_norm_(parameters.values(), 1.0)
                optimiser.step()
                bar.advance()

            losses.append(_validation_loss(model, valid))
            _check(losses[-1], f"validation loss in epoch {epoch + 1}", settings)
            progress.log.info("Epoch %d of %d: validation loss %.4f", epoch + 1, settings.epochs, losses[-1])
            if _kept(losses, settings) == len(losses):
                best = model.weights()
            if state_file:
                state = {"parameters": parameters, "optimiser": optimiser.state_dict(), "losses": losses, "best": best}
                _write_state(state_file, state)
    if config.classes:
        best |= {name: value / settings.temperature for name, value in best.items() if name.startswith(HEADS)}
    model.restore(best)
    return Trained(model, _kept(losses, settings), losses, _constant_loss(train, valid, config.classes))


def _check_readings(model: Trainable, train: Sequence[Sample]) -> None:
    for name in model.config.reading_heads:
        if f"read.{name}.weight" not in model.inherited and not any(sample.has(name) for sample in train):
            raise UsageError(f"The data has no {name} to learn a reading from. Add some, or use --no-readings.")


def _write_state(path: Path, state: dict[str, Any]) -> None:
    torch.save(state, content := io.BytesIO())  # torch would turn a full disk into an error of its own
    with replacing(path) as scratch:
        scratch.write_bytes(content.getbuffer())


def _read_state(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if archive.testzip() is None:  # torch does not look at the checksums
            return torch.load(path, map_location="cpu", weights_only=True)
    progress.log.warning("%s is damaged, so training starts again.", path)
    return None


def _kept(losses: list[float], settings: TrainConfig) -> int:
    """The epoch to keep so far, counted from 1."""
    return len(losses) if settings.keep == "last" else int(np.argmin(losses)) + 1


def _fit_scales(model: Trainable, train: Sequence[Sample]) -> dict[str, np.ndarray]:
    """Sets each new branch's scaler from the training split, and returns each stream's deviation."""
    deviations = {}
    for name in model.config.streams:
        count, total, squares = 0, np.zeros(()), np.zeros(())
        for sample in train:
            if (rows := sample.stream(name)) is not None:
                rows = rows.astype(np.float64)
                count, total, squares = count + len(rows), total + rows.sum(axis=0), squares + (rows**2).sum(axis=0)
        if not count:  # a frozen branch that this data does not reach
            continue
        mean = total / count
        deviation = np.sqrt(np.maximum(squares / count - mean**2, 0))
        # A feature that hardly moves in training must not be blown up when it does.
        deviations[name] = np.maximum(deviation, 0.1 * np.median(deviation) + 1e-6).astype(np.float32)
        if model.config.standardize and f"{name}.encode.mean" not in model.inherited:
            encode = getattr(model.r3dg, name).encode
            encode.mean.copy_(torch.from_numpy(mean))
            encode.deviation.copy_(torch.from_numpy(deviations[name]))
    return deviations


def _composed_once(valid: Sequence[Sample], train: Sequence[Sample], settings: TrainConfig) -> list[Sample]:
    """The same utterances for every epoch and seed. Training lends only the parts that validation lacks."""
    own = {sample.part for sample in valid if polarity_of(sample.label) == NEUTRAL}
    compose = Composer([*valid, *(sample for sample in train if sample.part not in own)], settings)
    random = np.random.default_rng(0)
    return [compose(sample, random) for sample in valid]


def _epoch_size(samples: Sequence[Sample]) -> int:
    return max(1, round(sum(sample.weight for sample in samples)))


def _weighted(samples: Sequence[Sample], random: np.random.Generator) -> Sequence[Sample]:
    """An epoch's samples: each as often as its weight, rounded up or down at random."""
    if all(sample.weight == 1 for sample in samples):
        return samples
    order, size = random.permutation(len(samples)), _epoch_size(samples)
    edges = np.cumsum([samples[index].weight for index in order])
    points = (np.arange(size) + random.random()) * edges[-1] / size
    return [samples[index] for index in order[np.searchsorted(edges, points, "right")]]


def _batches(
    samples: Sequence[Sample],
    batch_size: int,
    random: np.random.Generator,
    size: Callable[[Sample], tuple[int, int]] | None,
) -> Iterator[list[Sample]]:
    """Shuffled batches; given a `size`, of similar sizes, so that little of each is padding."""
    order, pool = random.permutation(len(samples)).tolist(), batch_size * BATCHES_SORTED_TOGETHER
    if size:
        # The blur keeps a small dataset from forming the same batches in every epoch.
        blurred = [tuple(np.multiply(size(sample), random.uniform(1, 1.15))) for sample in samples]
        for start in range(0, len(order), pool):
            order[start : start + pool] = sorted(order[start : start + pool], key=blurred.__getitem__)
    for start in random.permutation(range(0, len(order), batch_size)):
        yield [samples[index] for index in order[start : start + batch_size]]


def _loss(model: Trainable, batch: list[Sample], settings: TrainConfig) -> Tensor:
    output, text_states = model(batch)
    loss = task_loss(output.logits, batch, model.config.classes, settings)
    loss = loss + settings.alpha * output.reconstruction.mean()
    loss = loss + settings.reading_weight * reading_loss(output.readings, batch, model.config, settings)
    if model.probes and text_states is not None:
        loss = loss + settings.probe * model.probes(text_states[:, 0], batch, settings)
    if settings.anchor:
        with torch.no_grad():
            text_only = model([sample.without("audio", "face") for sample in batch])[0].logits
        shift = output.logits - text_only
        loss = loss + settings.anchor * (shift.square().mean() + BIAS_WEIGHT * shift.mean().square())
    return loss


def _validation_loss(model: Trainable, valid: Sequence[Sample]) -> float:
    return _error(model.predict(valid).logits, valid, model.config.classes)


def _constant_loss(train: Sequence[Sample], valid: Sequence[Sample], classes: tuple[str, ...]) -> float:
    mean = targets_of(train, classes).float().mean(dim=0)
    return _error(((mean + 1e-6).log() if classes else mean).expand(len(valid), *mean.shape or (1,)), valid, classes)


def _error(logits: Tensor, samples: Sequence[Sample], classes: tuple[str, ...]) -> float:
    targets = targets_of(samples, classes)
    return float(F.cross_entropy(logits, targets) if classes else F.mse_loss(logits[:, 0], targets.float()))


def _check(loss: float, what: str, settings: TrainConfig) -> None:
    if not math.isfinite(loss):
        raise ModelError(
            f"The {what} is {loss}: the weights diverged. "
            f"Lower --learning-rate from {settings.learning_rate:g}, or use --standardize if the features are large."
        )
