"""Train the bundled models, through the public commands. The same command resumes.

1. An adapter of the English encoder learns from tables of text.
2. With that frozen, `sentiment` and `emotion` learn voices and faces from composed utterances.
3. With those frozen, the English adapter learns on, and a multilingual encoder gets an adapter too.
4. `emotion` is joined to the English adapter, and both models to the multilingual one. Only the projection of the
   encoder's state learns.

`arousal` learns from voices only. The face encoder, the lip match and the projection of speaker embeddings
have their own scripts.

usage: python -m scripts.train_bundled DATA [--only sentiment emotion arousal]
"""

import argparse
import shutil
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from r3dg.models.checkpoint import WEIGHTS_DIR
from scripts.corpora import command, read_rows, train, voices_and_faces, write_rows
from scripts.train_words import adapter, emotion_row, sampled_table, sentiment_row, with_lower_rank

HEAD = (
    "--freeze text --loss squared --keep last --restyle 0 --probe 0 --batch-size 64 --epochs 4 --learning-rate 5e-4"
    " --label-range=-3,3"
)
# Borrowed words cannot guide ranking, so most spans are kept. Validation has too few speakers to choose an epoch.
COMPOSED = (
    "--layers 0 --k-audio 40 --k-face 40 --diversity 0 --face-input expressions --alpha 0 --keep last --batch-size 128"
    " --modality-dropout 0 --restyle 0 --votes 0 --agree 0.4 --disagree 0.15 --reading-weight 1"
    " --timbre 0.8 --augment 0.15 --weight-decay 0.3"
)
EMOTION = "--freeze text --epochs 14 --learning-rate 4e-3 --label-smoothing 0.1 --doubt 0.7 --caution 0.3"
EMOTION_NAMES = "--relabel joy=happy,sadness=sad,calm=neutral,angry=anger,fearful=fear,surprised=surprise"
# With the last fusion frozen too, scores from words alone stay exactly as they were.
SENTIMENT = "--freeze text,head --epochs 12 --learning-rate 3e-3 --doubt 0.85 --caution 0.7 --loss squared"
SENTIMENT_SCORES = (
    "--label-range=-3,3 --relabel neutral=0,calm=0,happy=2.5,anger=-2,angry=-2,sad=-2,"
    "fear=-1.5,fearful=-1.5,disgust=,surprise=,surprised="
)
JOINING = "--freeze text,streams,head --keep last --restyle 0 --batch-size 64 --alpha 0"
JOINED_SENTIMENT = "--epochs 6 --learning-rate 1e-3"
JOINED_EMOTION = f"--epochs 6 --learning-rate 1e-3 --label-smoothing 0.05 {EMOTION_NAMES}"
# No shift is this large, so in other languages the scores are the words'. Most of the calm voices here speak English,
# and 31% of neutral Italian voices are read as an emotion.
WORDS_DECIDE = "--caution 6"

# The share of each corpus of text in a table for a frozen encoder.
EMOTION_WORDS = {"goemotions": 0.16, "meld": 0.55, "interviews": 0.7}
LAST_EMOTION_WORDS = {"goemotions": 0.1, "meld": 0.6, "interviews": 0.5}
HEAD_WORDS = {"mosei": 0.06, "dynasent": 0.35, "meld": 0.12, "interviews": 0.4}
SENTIMENT_WORDS = {"mosi": 0.5, "meld": 0.03, "interviews": 0.3}
MULTILINGUAL_EMOTION_WORDS = {"brighter": 0.22, "meld": 0.06, "interviews": 0.6}
MULTILINGUAL_SENTIMENT_WORDS = {"brighter": 0.15, "dynasent": 0.45, "mosei": 0.03, "meld": 0.06, "interviews": 0.6}

# How often a corpus's clips come up in an epoch. The learners are calm, have accents, and half of them are children.
EMOTION_WEIGHTS = {"cremad": 0.6, "ravdess": 1, "emodb": 1, "nemo": 0.7, "readers": 1, "mosi": 1.5, "learners": 1.5}
SENTIMENT_WEIGHTS = EMOTION_WEIGHTS | {"cremad": 0.8, "mosi": 2, "learners": 2}
AROUSAL_WEIGHTS = EMOTION_WEIGHTS | {"mosi": 1, "readers": 2, "learners": 4}
WITH_EXCERPTS = ("mosi", "learners")
SHORT_SHARE = 0.375  # of a corpus's weight, for each set of its excerpts

AROUSAL = (
    "--alpha 0 --keep last --batch-size 128 --modality-dropout 0 --votes 0"
    " --modalities audio --score-labels arousal --layers 0 --k-audio 40 --diversity 0"
    " --timbre 1 --augment 0.25 --epochs 6 --learning-rate 2e-3 --weight-decay 0.3 --loss squared --label-range=-3,3"
    " --relabel anger=2.5,angry=2.5,happy=1.8,surprise=1.8,surprised=1.8,fear=1.5,fearful=1.5,disgust=0.5,"
    "neutral=0,calm=-0.7,sad=-1.3"
)


def recordings(data: Path, work: Path, weights: dict[str, float]) -> Iterator[tuple[str, bool, Path, float]]:
    """Each corpus as recorded and degraded: its name, whether it is degraded, its dataset and its weight."""
    for corpus, weight in weights.items():
        for short, worse in product((False, True) if corpus in WITH_EXCERPTS else (False,), (False, True)):
            dataset = voices_and_faces(data, work, corpus, worse=worse, short=short)
            yield corpus, worse, dataset, weight * SHORT_SHARE if short else weight


def whole(data: Path, work: Path, weights: dict[str, float]) -> list[object]:
    """`train`'s arguments for the recordings as they are, without words."""
    arguments: list[object] = []
    for _, _, dataset, weight in recordings(data, work, weights):
        arguments += [dataset, "--weight", f"{dataset}={weight}"]
    return arguments


def parts(data: Path, work: Path, weights: dict[str, float]) -> list[object]:
    """`train`'s arguments for each corpus's voices, and the faces of those that have any, to compose from."""
    arguments: list[object] = []
    for corpus, worse, dataset, weight in recordings(data, work, weights):
        arguments += ["--voices", dataset, "--weight", f"{dataset}={weight}"]
        if corpus == "mosi" or (corpus == "ravdess" and not worse):
            arguments += ["--faces", dataset]
    return arguments


def as_scored(table: Path, model: Path) -> Path:
    """The sentences with the model's own scores as labels, so that a calm voice learns to add nothing to them."""
    words = table.with_suffix(".scored.csv")
    if not words.exists():
        predictions = table.with_suffix(".predictions.csv")
        command("evaluate", table, "--model", model, "--split", "all", "-o", predictions)
        scores = [row["prediction"] for row in read_rows(predictions)]
        write_rows(words, [row | {"label": score} for row, score in zip(read_rows(table), scores, strict=True)])
    return words


def first_adapter(data: Path, work: Path) -> Path:
    return adapter(data, work, "reviews", init=adapter(data, work, "broad"))


def sentiment_of_words(data: Path, work: Path, encoder: Path) -> Path:
    """New layers on the adapter. Its own learned the median, which is exactly 0 for every mild opinion."""
    others = sampled_table(data, work / "head-others.csv", HEAD_WORDS, sentiment_row, english=True)
    mosi = sampled_table(data, work / "head-mosi.csv", {"mosi": 1}, sentiment_row, english=True)
    sources = [others, mosi, "--weight", f"{mosi}=2", "--text-from", encoder]
    return train(work / "sentiment-words.safetensors", sources, HEAD)


def composed_sentiment(data: Path, work: Path, of_words: Path) -> Path:
    table = sampled_table(data, work / "sentiment-words.csv", SENTIMENT_WORDS, sentiment_row, english=True)
    words = as_scored(table, of_words)
    sources = ["--words", words, "--weight", f"{words}=1", *parts(data, work, SENTIMENT_WEIGHTS)]
    return train(
        work / "sentiment-composed.safetensors", sources, f"{COMPOSED} {SENTIMENT} {SENTIMENT_SCORES}", of_words
    )


def composed_emotion(data: Path, work: Path) -> Path:
    """Its sentences come up alone, and as parts of composed utterances."""
    table = sampled_table(data, work / "emotion-words.csv", EMOTION_WORDS, emotion_row, english=True)
    sources: list[object] = [voices_and_faces(data, work, "ravdess", worse=worse) for worse in (False, True)]
    sources += [table, "--words", table, "--weight", f"{table}=0.25", *parts(data, work, EMOTION_WEIGHTS)]
    sources += ["--text-from", first_adapter(data, work)]
    return train(work / "emotion-composed.safetensors", sources, f"{COMPOSED} {EMOTION} {EMOTION_NAMES}")


def spoken_adapter(data: Path, work: Path) -> Path:
    """It learns through `sentiment`'s own fusion, so this is the English `sentiment`."""
    composed = composed_sentiment(data, work, sentiment_of_words(data, work, first_adapter(data, work)))
    return adapter(data, work, "spoken", "--text-from", composed, *SENTIMENT_SCORES.split(), init=composed)


def multilingual_adapter(data: Path, work: Path) -> Path:
    """Two files hold it, and at its full rank the bundled weights would pass 60 MB."""
    return with_lower_rank(adapter(data, work, "multilingual"), 12)


def joined(output: Path, model: Path, encoder: Path, table: Path, options: str) -> Path:
    return train(output, [table, "--text-from", encoder], f"{JOINING} {options}", model)


def sentiment(data: Path, work: Path) -> dict[str, Path]:
    english, encoder = spoken_adapter(data, work), multilingual_adapter(data, work)
    output = work / "sentiment-multilingual.safetensors"
    table = sampled_table(data, output.with_suffix(".csv"), MULTILINGUAL_SENTIMENT_WORDS, sentiment_row, english=False)
    options = f"{JOINED_SENTIMENT} {WORDS_DECIDE}"
    return {"sentiment": english, output.stem: joined(output, english, encoder, table, options)}


def emotion(data: Path, work: Path) -> dict[str, Path]:
    composed = composed_emotion(data, work)
    table = sampled_table(data, work / "emotion.csv", LAST_EMOTION_WORDS, emotion_row, english=True)
    english = joined(work / "emotion.safetensors", composed, spoken_adapter(data, work), table, JOINED_EMOTION)

    output = work / "emotion-multilingual.safetensors"
    table = sampled_table(data, output.with_suffix(".csv"), MULTILINGUAL_EMOTION_WORDS, emotion_row, english=False)
    encoder, options = multilingual_adapter(data, work), f"{JOINED_EMOTION} {WORDS_DECIDE}"
    return {"emotion": english, output.stem: joined(output, composed, encoder, table, options)}


def arousal(data: Path, work: Path) -> dict[str, Path]:
    return {"arousal": train(work / "arousal.safetensors", whole(data, work, AROUSAL_WEIGHTS), AROUSAL)}


if __name__ == "__main__":
    models = {"sentiment": sentiment, "emotion": emotion, "arousal": arousal}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("work"), help="for datasets and unfinished models")
    parser.add_argument("--only", choices=models, nargs="+", default=list(models))
    args = parser.parse_args()
    for name in args.only:
        for stem, checkpoint in models[name](args.data, args.work).items():
            shutil.copy(checkpoint, WEIGHTS_DIR / f"{stem}.safetensors")
