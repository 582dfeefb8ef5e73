"""`ablate`: the paper's ablation table, on the user's data."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from r3dg.api.inputs import Inputs, as_paths
from r3dg.errors import DataError, UsageError
from r3dg.models.config import ModelConfig
from r3dg.runtime import progress
from r3dg.runtime.compute import Compute, Precision
from r3dg.training.evaluation import Evaluation
from r3dg.training.plan import Plan

RETRI_ALL_K = 40


@dataclass(frozen=True)
class Ablation:
    name: str
    parameters: int  # of R3DG, without the text encoder
    seconds: float  # of one training
    validation_loss: float  # mean over seeds
    metrics: dict[str, tuple[float, float]]  # on the test split: mean and deviation over seeds
    selections: dict[str, list[float]]  # by stream: the share of utterances that selected each window
    granularities: tuple[int, ...]


def variants(config: ModelConfig) -> dict[str, dict[str, Any]]:
    """Each row of the table, as the options that make it."""
    table: dict[str, dict[str, Any]] = {"full": {}}
    if len(config.modalities) > 1:
        table |= {
            f"no-{gone}": {"modalities": [m for m in config.modalities if m != gone]} for gone in config.modalities
        }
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
    compute, plan = Compute.choose(device, precision), Plan.make(as_paths(datasets), **options)
    table = variants(plan.config)
    if unknown := set(only) - table.keys():
        raise UsageError(f"Unknown variant {min(unknown)!r}: use {', '.join(table)}.")
    if seeds < 1 or not (plan.config.streams and any(not sample.part for sample in plan.data.split("test"))):
        raise DataError("Ablations need at least one seed, a test split, and audio or face features.")
    plan = plan.with_text_states(compute)
    return [
        _measure(name, plan, changes, seeds, compute) for name, changes in table.items() if name in only or not only
    ]


def _measure(name: str, plan: Plan, changes: dict[str, Any], seeds: int, compute: Compute) -> Ablation:
    examples = [example for example in plan.data.examples if example.mode == "test" and not example.sample.part]
    config, test = plan.config.updated(changes), [example.sample for example in examples]
    scores, losses, seconds = [], [], 0.0
    selections = {s: np.zeros(sum(config.granularities)) for s in config.streams if config.retrieval == "windows"}
    for seed in range(plan.settings.seed, plan.settings.seed + seeds):
        progress.log.info("Variant %s, seed %d", name, seed)
        start = time.perf_counter()
        trained = replace(plan, config=config, settings=plan.settings.updated(changes | {"seed": seed})).fit(compute)
        seconds += time.perf_counter() - start
        output = trained.model.predict(test)
        evaluation = Evaluation.of(output.logits.numpy(), examples, config.classes)
        scores.append(evaluation.measure(evaluation.predicted, evaluation.true))
        losses.append(trained.losses[trained.epoch - 1])
        for stream, shares in selections.items():
            chosen = getattr(output, f"{stream}_chosen").numpy()[[s.stream(stream) is not None for s in test], :, 0]
            shares += np.bincount(chosen.ravel(), minlength=len(shares)) / max(len(chosen), 1) / seeds
    by_metric = {key: np.array([score[key] for score in scores]) for key in scores[0]}
    return Ablation(
        name,
        sum(parameter.numel() for parameter in trained.model.r3dg.parameters()),
        seconds / seeds,
        float(np.mean(losses)),
        {
            key: (float(v.mean()), float(v.std(ddof=min(1, seeds - 1))))
            for key, v in by_metric.items()
            if np.isfinite(v).all()
        },
        {stream: shares.round(4).tolist() for stream, shares in selections.items()},
        config.granularities,
    )
