"""A training epoch on cached features, with its validation, against a plain float32 loop over the same model.

The plain loop takes shuffled batches, padded to their longest, and PyTorch's own dropout and default AdamW. Both use
the default model, and text states that were encoded beforehand.

usage: python -m benchmarks.epoch DATASET...
"""

import argparse
from dataclasses import replace
from statistics import median
from time import perf_counter
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader

from r3dg.models import layers
from r3dg.models.r3dg import R3DG
from r3dg.models.samples import Sample, model_inputs
from r3dg.runtime.compute import Compute
from r3dg.training.losses import targets_of
from r3dg.training.plan import Plan

EPOCHS, RUNS = 4, 3


def plain(plan: Plan) -> float:
    config, settings = plan.config, plan.settings
    with patch.object(layers, "Dropout", torch.nn.Dropout):
        model = R3DG(config)
    optimiser = torch.optim.AdamW(model.parameters(), settings.learning_rate)

    def loss(batch: list[Sample]) -> torch.Tensor:
        output = model(*map(torch.from_numpy, model_inputs(batch, config)))
        targets = targets_of(batch, config.classes)
        task = F.cross_entropy(output.logits, targets) if config.classes else F.l1_loss(output.logits[:, 0], targets)
        return task + settings.alpha * output.reconstruction.mean()

    began = perf_counter()
    for _ in range(EPOCHS):
        model.train()
        for batch in DataLoader(plan.data.split("train"), settings.batch_size, shuffle=True, collate_fn=list):
            optimiser.zero_grad()
            loss(batch).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
        model.eval()
        with torch.no_grad():
            for batch in DataLoader(plan.data.split("valid"), settings.batch_size, collate_fn=list):
                loss(batch)
    return (perf_counter() - began) / EPOCHS


def ours(plan: Plan, compute: Compute) -> float:
    """Two trainings differ by their epochs alone, which leaves out building the model."""
    seconds = []
    for epochs in (1, 1 + EPOCHS):
        began = perf_counter()
        replace(plan, settings=replace(plan.settings, epochs=epochs)).fit(compute)
        seconds.append(perf_counter() - began)
    return (seconds[1] - seconds[0]) / EPOCHS


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    compute = Compute.choose("cpu")
    for dataset in parser.parse_args().datasets:
        plan = Plan.make([dataset], tuning="frozen").with_text_states(compute)
        plan = replace(plan, config=replace(plan.config, text_dim=plan.data.examples[0].sample.text_features.shape[1]))
        pairs = [(ours(plan, compute), plain(plan)) for _ in range(RUNS)]
        own, other = map(median, zip(*pairs, strict=True))
        print(f"{dataset}: {own:.2f} s against {other:.2f} s, {median(b / a for a, b in pairs):.1f}×", flush=True)
