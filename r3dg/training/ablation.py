"""`ablate`: the paper's ablation table, on the user's data."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from r3dg.api.inputs import Inputs, as_paths
from r3dg.errors import DataError, UsageError
from r3dg.models.config import ModelConfig
from r3dg.models.samples import Sample
from r3dg.runtime import progress
from r3dg.runtime.compute import Compute, Precision
from r3dg.training.evaluation import Evaluation
from r3dg.training.plan import Plan
from r3dg.training.sources import Example

RETRI_ALL_K = 40  # the time steps that the variant "retri-all" keeps of each stream


@dataclass(frozen=True)
class Ablation:
    """One row of the table: a variant of the model, and how it did."""

    name: str
    parameters: int  # of R3DG, without the text encoder
    seconds: float  # of one training
    validation_loss: float  # mean over seeds
    metrics: dict[str, tuple[float, float]]  # on the test split: mean and deviation over seeds
    selections: dict[str, list[float]]  # by stream: the share of utterances that selected each candidate span
    granularities: tuple[int, ...]


def variants(config: ModelConfig) -> dict[str, dict[str, Any]]:
    """Returns each variant's name, with the options that make it from the full model."""
    table: dict[str, dict[str, Any]] = {"full": {}}
    if len(config.modalities) > 1:
        for removed in config.modalities:
            table[f"no-{removed}"] = {"modalities": [modality for modality in config.modalities if modality != removed]}
    table |= {
        "retri-1": {"granularities": (1,), "k_audio": 1, "k_face": 1},
        "retri-all": {"retrieval": "steps", "k_audio": RETRI_ALL_K, "k_face": RETRI_ALL_K},
        "random": {"ranking": "random", "diversity": 0.0},
        "all-gran": {"ranking": "all"},
        "no-reconstruction": {"alpha": 0.0},
    }
    if config.diversity:
        return table | {"no-diversity": {"diversity": 0.0}}
    return table | {"diverse": {"diversity": ModelConfig.diversity}}


def ablate(
    datasets: Inputs,
    *,
    seeds: int = 3,
    only: Sequence[str] = (),
    device: str = "auto",
    precision: Precision = "auto",
    **options: Any,
) -> list[Ablation]:
    """Trains every variant `seeds` times. `options` are those of `train`, and describe the full model."""
    compute = Compute.choose(device, precision)
    plan = Plan.make(as_paths(datasets), **options)
    table = variants(plan.config)
    if unknown := set(only) - table.keys():
        raise UsageError(f"Unknown variant {min(unknown)!r}: use {', '.join(table)}.")
    if seeds < 1 or not plan.config.streams or not _test_examples(plan):
        raise DataError("Ablations need at least one seed, a test split, and audio or face features.")
    plan = plan.with_text_states(compute)
    names = [name for name in table if not only or name in only]
    return [_measure_variant(name, plan, table[name], seeds, compute) for name in names]


def _test_examples(plan: Plan) -> list[Example]:
    """Returns the test split, without the single-modality parts from which training composes utterances."""
    return [example for example in plan.data.examples if example.mode == "test" and not example.sample.part]


def _measure_variant(name: str, plan: Plan, changes: dict[str, Any], seeds: int, compute: Compute) -> Ablation:
    config = plan.config.updated(changes)
    examples = _test_examples(plan)
    samples = [example.sample for example in examples]
    candidates = sum(config.granularities)
    selections = {stream: np.zeros(candidates) for stream in config.streams if config.retrieval == "windows"}
    metrics_by_seed = []
    losses = []
    seconds = 0.0
    for seed in range(plan.settings.seed, plan.settings.seed + seeds):
        progress.log.info("Variant %s, seed %d", name, seed)
        settings = plan.settings.updated(changes | {"seed": seed})
        start = time.perf_counter()
        trained = replace(plan, config=config, settings=settings).fit(compute)
        seconds += time.perf_counter() - start

        output = trained.model.predict(samples)
        evaluation = Evaluation.of(output.logits.numpy(), examples, config.classes)
        metrics_by_seed.append(evaluation.measure(evaluation.predicted, evaluation.true))
        losses.append(trained.losses[trained.epoch - 1])
        for stream in selections:
            chosen = getattr(output, f"{stream}_chosen").numpy()[:, :, 0]
            selections[stream] += _selection_shares(chosen, samples, stream, candidates) / seeds
    return Ablation(
        name=name,
        parameters=sum(parameter.numel() for parameter in trained.model.r3dg.parameters()),
        seconds=seconds / seeds,
        validation_loss=float(np.mean(losses)),
        metrics=_means_and_deviations(metrics_by_seed),
        selections={stream: shares.round(4).tolist() for stream, shares in selections.items()},
        granularities=config.granularities,
    )


def _selection_shares(chosen: np.ndarray, samples: Sequence[Sample], stream: str, candidates: int) -> np.ndarray:
    """Returns the share of the samples with this stream that selected each candidate.

    `chosen` (samples, k) holds the indices of the candidates that each sample selected.
    """
    has_stream = [sample.stream(stream) is not None for sample in samples]
    counts = np.bincount(chosen[has_stream].ravel(), minlength=candidates)
    return counts / max(sum(has_stream), 1)


def _means_and_deviations(metrics_by_seed: Sequence[dict[str, float]]) -> dict[str, tuple[float, float]]:
    """Returns each metric's mean and deviation over the seeds, leaving out a metric that is undefined for any."""
    ddof = 1 if len(metrics_by_seed) > 1 else 0  # so that a single seed has deviation 0, and not NaN
    summary = {}
    for metric in metrics_by_seed[0]:
        values = np.array([metrics[metric] for metrics in metrics_by_seed])
        if np.isfinite(values).all():
            summary[metric] = (float(values.mean()), float(values.std(ddof=ddof)))
    return summary
