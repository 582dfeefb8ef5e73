"""What voice and face add to the error of `sentiment`, on every MOSI speaker, in two folds by speaker.

The bundled model learned from the voices of seven of the twelve speakers. So each fold keeps only its text encoder,
and trains the rest as `scripts.train_bundled` does, without the fold's speakers. The same command resumes.

usage: python -m benchmarks.folds DATA
"""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import numpy as np

from benchmarks.common import run_parts
from benchmarks.models import examples_of, heard_in
from r3dg.models.checkpoint import Checkpoint
from r3dg.models.config import STREAMS
from r3dg.runtime.compute import Compute
from r3dg.training.evaluation import predict
from scripts.corpora import TABLES, read_rows, write_rows
from scripts.train_bundled import SENTIMENT_WEIGHTS, composed_sentiment, recordings, sentiment_of_words

FOLDS = 2


def link(folder: Path, targets: Collection[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for target in targets:
        if not (folder / target.name).exists():
            (folder / target.name).symlink_to(target.absolute())


def trained_without(speakers: Collection[str], data: Path, work: Path, folder: Path) -> Checkpoint:
    """`folder` gets a data folder in which these speakers are MOSI's test split, and the other corpora's datasets."""
    own_data, table = folder / "data", data / TABLES["mosi"]
    link(own_data, [path for path in data.iterdir() if path != table.parent])
    link(own_data / table.parent.name, [table.parent / "Raw"])
    rows = [row | {"mode": "test" if row["video_id"] in speakers else "train"} for row in read_rows(table)]
    write_rows(own_data / TABLES["mosi"], rows)

    other_corpora = {corpus: weight for corpus, weight in SENTIMENT_WEIGHTS.items() if corpus != "mosi"}
    link(folder, [dataset for _, _, dataset, _ in recordings(data, work, other_corpora)])
    of_words = sentiment_of_words(data, work / "folds", Checkpoint.open("sentiment").path)
    return Checkpoint.open(composed_sentiment(own_data, folder, of_words))


def folds(data: Path, work: Path) -> None:
    examples = examples_of(heard_in(data, work, "mosi"))
    speakers = sorted({example.speaker.removeprefix("mosi-") for example in examples})
    errors = defaultdict(list)  # by speaker, each clip's with voice and face, and without
    for fold in range(FOLDS):
        held_out = speakers[fold::FOLDS]
        model = trained_without(held_out, data, work, work / f"fold-{fold}")
        own = [example for example in examples if example.speaker.removeprefix("mosi-") in held_out]
        fused = predict(model, [example.sample for example in own], Compute.choose())[:, 0]
        words = predict(model, [example.sample.without(*STREAMS) for example in own], Compute.choose())[:, 0]
        for example, scores in zip(own, np.column_stack([fused, words]), strict=True):
            errors[example.speaker].append(abs(scores - example.sample.label))

    fused_error, words_error = np.concatenate(list(errors.values())).mean(axis=0)
    print(f"{len(examples)} clips: MAE {fused_error:.3f} with voice and face, and {words_error:.3f} without")
    for speaker, own_errors in errors.items():
        fused_error, words_error = np.mean(own_errors, axis=0)
        print(f"  {speaker}, {len(own_errors)} clips: voice and face add {fused_error - words_error:+.3f}")


if __name__ == "__main__":
    run_parts(__doc__, folds)
