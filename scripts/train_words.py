"""The tables of text that `train_bundled` learns from, and the adapter of its English encoder.

The adapter learns sentiment, with emotion as a side task, so that both models share one pass over the words.
"""

from collections.abc import Callable
from pathlib import Path
from random import Random

from scripts.corpora import train, write_rows
from scripts.text_corpora import Sentence, sentences

ADAPTER = "--no-text-dropout --keep last --label-range=-3,3 --adapter-rank 16 --epochs 1"
VALIDATION_ROWS = 150  # of each corpus

# Each stage's options, and how often a corpus's rows come up in it. Those of a rare emotion come up more often.
STAGES = {
    "broad": (
        "--learning-rate 6e-4 --restyle 0.12",
        {"goemotions": 0.35, "mosei": 0.45, "dynasent": 1.3, "meld": 0.7, "cebab": 0.2, "xed": 0.15}
        | {"emobank": 0.25, "brighter": 0.5, "mosi": 1.7, "interviews": 1.0},
    ),
    # MOSI is small and its labels are strong, so the broad stage scores its reviews too mildly.
    "reviews": (
        "--learning-rate 4e-4 --restyle 0.2 --probe 0.5",
        {"mosi": 4, "dynasent": 0.7, "mosei": 0.08, "goemotions": 0.025, "meld": 0.15, "interviews": 0.5},
    ),
}
RARE_EMOTIONS, RARE_WEIGHT = ("disgust", "fear"), 2.5

Row = dict[str, str]


def sentiment_row(one: Sentence) -> Row:
    return {"text": one.text, "label": str(one.sentiment), "mode": one.mode}


def emotion_row(one: Sentence) -> Row:
    return {"text": one.text, "label": one.emotion, "mode": one.mode}


def _row_with_side_tasks(one: Sentence) -> Row:
    sides = {"also_emotion": one.emotion, "also_fine_emotion": one.fine_emotion, "also_polarity": one.polarity}
    return sentiment_row(one) | sides


def _splits(data: Path, corpus: str, *, english: bool) -> tuple[list[Sentence], list[Sentence]]:
    """Its training rows, and a few for validation."""
    own = [one for one in sentences(data, corpus, "train", "valid") if one.language == "en" or not english]
    valid = [one for one in own if one.mode == "valid"]
    return [one for one in own if one.mode == "train"], Random(0).sample(valid, min(len(valid), VALIDATION_ROWS))


def sampled_table(
    data: Path, table: Path, shares: dict[str, float], as_row: Callable[[Sentence], Row], *, english: bool
) -> Path:
    """A share of each corpus, for a stage with a frozen encoder, whose time goes to encoding each row once."""
    rows: list[Row] = []
    for corpus, share in shares.items():
        training, valid = _splits(data, corpus, english=english)
        for one in training:
            if Random(one.text).random() < share * (RARE_WEIGHT if one.emotion in RARE_EMOTIONS else 1):
                rows.append(as_row(one))
        rows += map(as_row, valid)
    return write_rows(table, [row for row in rows if row["label"]])


def _weighted_tables(data: Path, folder: Path, weights: dict[str, float]) -> list[object]:
    """`train`'s arguments for the English rows of the corpora in `weights`."""
    arguments: list[object] = []
    for corpus, weight in weights.items():
        training, valid = _splits(data, corpus, english=True)
        common = [one for one in training if one.emotion not in RARE_EMOTIONS] + valid
        rare = [one for one in training if one.emotion in RARE_EMOTIONS]
        for name, rows, share in ((corpus, common, weight), (f"{corpus}-rare", rare, weight * RARE_WEIGHT)):
            if rows:
                table = write_rows(folder / f"{name}.csv", list(map(_row_with_side_tasks, rows)))
                arguments += [table, "--weight", f"{table}={share}"]
    return arguments


def english_adapter(data: Path, work: Path) -> Path:
    latest = None
    for name, (options, weights) in STAGES.items():
        tables = _weighted_tables(data, work / "english", weights)
        latest = train(work / f"english-{name}.safetensors", tables, f"{ADAPTER} {options}", latest)
    assert latest
    return latest
