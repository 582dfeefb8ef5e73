"""Train one adapter that reads both sentiment and emotion from words, on all the corpora of text.

Its checkpoint is a start for `train --init` or `--text-from`. The bundled models do not use it.

usage: python -m scripts.train_words DATA english|multilingual
"""

import argparse
from pathlib import Path
from random import Random

from scripts.corpora import train, write_rows
from scripts.text_corpora import Sentence, sentences

MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-mpnet-base-v2"
ADAPTER = "--no-text-dropout --keep last --restyle 0.12 --label-range=-3,3"
VALIDATION_ROWS = 150  # of each corpus

# How often a corpus's rows come up in an epoch. Rows of a rare emotion come up more often than that.
ENGLISH = {"goemotions": 0.35, "mosei": 0.45, "dynasent": 1.3, "meld": 0.7, "cebab": 0.2, "xed": 0.15}
ENGLISH |= {"emobank": 0.25, "brighter": 0.5, "mosi": 1.7, "interviews": 1.0}
MULTILINGUAL = {"brighter": 0.6, "goemotions": 0.08, "mosei": 0.1, "dynasent": 0.7, "meld": 0.15, "cebab": 0.06}
MULTILINGUAL |= {"xed": 0.05, "emobank": 0.1, "interviews": 1.0}
RARE_EMOTIONS, RARE_WEIGHT = ("disgust", "fear"), 2.5


def weighted_tables(data: Path, folder: Path, weights: dict[str, float], *, english: bool) -> list[object]:
    """`train`'s arguments: sentiment is the label, and the rest are side tasks."""
    arguments: list[object] = []
    for corpus, weight in weights.items():
        own = [one for one in sentences(data, corpus, "train", "valid") if one.language == "en" or not english]
        valid = [one for one in own if one.mode == "valid"]
        common = [one for one in own if one.mode == "train" and one.emotion not in RARE_EMOTIONS]
        rare = [one for one in own if one.mode == "train" and one.emotion in RARE_EMOTIONS]
        common += Random(0).sample(valid, min(len(valid), VALIDATION_ROWS))
        for name, rows, share in ((corpus, common, weight), (f"{corpus}-rare", rare, weight * RARE_WEIGHT)):
            if rows:
                table = write_rows(folder / f"{name}.csv", list(map(_row, rows)))
                arguments += [table, "--weight", f"{table}={share}"]
    return arguments


def _row(one: Sentence) -> dict[str, str]:
    sides = {"also_emotion": one.emotion, "also_fine_emotion": one.fine_emotion, "also_polarity": one.polarity}
    return {"text": one.text, "label": str(one.sentiment), "mode": one.mode, **sides}


def english_adapter(data: Path, work: Path) -> Path:
    tables = weighted_tables(data, work / "english", ENGLISH, english=True)
    options = f"{ADAPTER} --epochs 3 --learning-rate 5e-4 --adapter-rank 16"
    return train(work / "english.safetensors", tables, options)


def multilingual_adapter(data: Path, work: Path) -> Path:
    tables = weighted_tables(data, work / "multilingual", MULTILINGUAL, english=False)
    options = f"{ADAPTER} --epochs 2 --learning-rate 6e-4 --text-model {MULTILINGUAL_ENCODER} --text-language any"
    return train(work / "multilingual.safetensors", tables, options)


if __name__ == "__main__":
    encoders = {"english": english_adapter, "multilingual": multilingual_adapter}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("encoder", choices=encoders)
    parser.add_argument("--work", type=Path, default=Path("work"), help="for the tables and the checkpoint")
    args = parser.parse_args()
    encoders[args.encoder](args.data, args.work)
