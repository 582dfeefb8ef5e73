"""The ablation table on the crowded planted task, and on a dataset of ravdess-clips if one is given, with 3 seeds.

Neither task has more than six texts, so the text encoder is a tiny BERT that learns from scratch. Each variant
trains on one core.

usage: python -m benchmarks.ablations [RAVDESS_DATASET]
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from r3dg.models.config import ModelConfig
from r3dg.runtime.machine import cores
from r3dg.training.ablation import variants
from scripts import planted, random_models

SMALL = "--tuning full --width 64 --heads 4 --layers 1 --fusion-width 128 --learning-rate 1e-3 --restyle 0"
SMALL += " --no-readings"  # the paper has no such heads
PAPER = ModelConfig(diversity=0)
RAVDESS_WORDS = "Kids Dogs are talking sitting by the door"


def row(arguments: list[object], variant: str) -> str:
    command = [sys.executable, "-m", "r3dg", "ablate", "-q", "--json", "--device", "cpu", "--only", variant]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    (result,) = json.loads(subprocess.check_output([*command, *map(str, arguments)], env=environment))
    mean, deviation = result["metrics"]["accuracy"]
    cells = f"{result['parameters']:,}", f"{result['seconds']:.0f}", f"{result['validation_loss']:.3f}"
    return f"| {variant} | {' | '.join(cells)} | {100 * mean:.1f} ± {100 * deviation:.1f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ravdess", nargs="?")
    args = parser.parse_args()
    with TemporaryDirectory() as scratch, ThreadPoolExecutor(cores()) as threads:
        text = random_models.text(Path(scratch, "text"), small=True, words=f"{planted.WORDS} {RAVDESS_WORDS}")
        shared = ["--text-model", text, *SMALL.split(), "--diversity", PAPER.diversity]
        tasks = {
            "crowded": [planted.write_crowded(Path(scratch, "crowded.pkl")), "--epochs", 8, "--modality-dropout", 0]
        }
        if args.ravdess:
            tasks["ravdess-clips"] = [args.ravdess, "--relabel", "calm=neutral", "--epochs", 15, "--keep", "last"]
        tables = {name: threads.map(partial(row, own + shared), variants(PAPER)) for name, own in tasks.items()}
        for name, rows in tables.items():
            print(
                f"\n{name}\n| Variant | Parameters | Seconds | Validation loss | Test accuracy |",
                *rows,
                sep="\n",
                flush=True,
            )
