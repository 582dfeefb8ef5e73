"""Train the bundled models, through the public commands. The same command resumes.

`sentiment` and `emotion` first learn language from tables of text. With that encoder frozen, they learn voices and
faces from composed utterances. Last, with all else frozen, they learn to read a voice or a face alone. `arousal` learns
from voices only. The face encoder, the lip match and the voiceprints' map have their own scripts.

usage: python -m scripts.train_bundled DATA [--only sentiment emotion arousal]
"""

import argparse
import shutil
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from r3dg.models.checkpoint import WEIGHTS_DIR
from scripts.corpora import command, read_rows, train, voices_and_faces, write_rows

TEXT = "--epochs 3 --learning-rate 4e-4"
# MOSI's labels are stronger than MOSEI's, so it leads the last stage. Without any MOSEI, all scores drift downwards.
LAST_TEXT = "--epochs 3 --learning-rate 2e-4 --probe 0 --restyle 0.5 --keep last"
MOSEI_WEIGHT = 0.05

# Borrowed words cannot guide ranking, so most windows are kept. Validation has too few speakers to choose an epoch.
COMPOSED = (
    "--layers 0 --k-audio 40 --k-face 40 --diversity 0 --face-input expressions --alpha 0 --keep last --batch-size 128"
    " --modality-dropout 0 --restyle 0 --votes 0 --agree 0.4 --disagree 0.15 --doubt 0.7"
    " --timbre 0.8 --augment 0.15 --weight-decay 0.3 --no-readings"
)
EMOTION = "--freeze text --epochs 16 --learning-rate 4e-3 --label-smoothing 0.1 --temperature 1.9"
EMOTION_NAMES = "--relabel joy=happy,sadness=sad,calm=neutral,angry=anger,fearful=fear,surprised=surprise"
EMOTION_WEIGHTS = {"cremad": 0.6, "ravdess": 1, "emodb": 1, "nemo": 0.7, "readers": 1, "mosi": 2}
# With the last fusion frozen too, scores from words alone stay exactly as they were.
SENTIMENT = "--freeze text,head --epochs 16 --learning-rate 2e-3"
SENTIMENT_SCORES = (
    "--loss squared --label-range=-3,3 --relabel neutral=0,calm=0,happy=2.5,anger=-2,angry=-2,sad=-2,"
    "fear=-1.5,fearful=-1.5,disgust=,surprise=,surprised="
)
SENTIMENT_WEIGHTS = EMOTION_WEIGHTS | {"cremad": 0.7, "mosi": 3}
WITH_EXCERPTS = ("mosi", "learners")
SHORT_SHARE = 0.375  # of a corpus's weight, for each set of its excerpts
MOSEI_STRIDE = 16  # of its sentences, for composing

# What learns from voices alone hears the learners too, who are calm, have accents, and are half of them children.
VOICE_WEIGHTS = EMOTION_WEIGHTS | {"mosi": 1, "readers": 2, "learners": 4}
VOICES = "--alpha 0 --keep last --batch-size 128 --modality-dropout 0 --votes 0"
READINGS = f"{VOICES} --timbre 0.8 --augment 0.15 --readings --freeze text,streams,head --epochs 4 --learning-rate 3e-2"
AROUSAL = (
    f"{VOICES} --modalities audio --score-labels arousal --layers 0 --k-audio 40 --diversity 0"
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


def with_readings(data: Path, work: Path, fused: Path, name: str, options: str) -> Path:
    return train(work / f"{name}.safetensors", whole(data, work, VOICE_WEIGHTS), f"{READINGS} {options}", fused)


def as_scored(data: Path, model: Path) -> Path:
    """Sentences with the model's own scores as labels, so that a calm voice learns to add nothing to them."""
    words = model.with_suffix(".words.csv")
    if not words.exists():
        mosi, mosei = (read_rows(data / "transcripts" / f"{name}.csv") for name in ("mosi", "mosei"))
        rows = [{name: row[name] for name in ("text", "label", "mode")} for row in mosi + mosei[::MOSEI_STRIDE]]
        rows = [row for row in rows if row["mode"] != "test"]
        predictions = model.with_suffix(".predictions.csv")
        command(
            "evaluate",
            write_rows(model.with_suffix(".sentences.csv"), rows),
            "--model",
            model,
            "--split",
            "all",
            "-o",
            predictions,
        )
        scores = [row["prediction"] for row in read_rows(predictions)]
        write_rows(words, [row | {"label": score} for row, score in zip(rows, scores, strict=True)])
    return words


def sentiment(data: Path, work: Path) -> Path:
    mosei, mosi = (data / "transcripts" / f"{name}.csv" for name in ("mosei", "mosi"))
    first = train(work / "sentiment-first.safetensors", [mosei, mosi, "--weight", f"{mosi}=3"], TEXT)
    both = [mosei, mosi, "--weight", f"{mosei}={MOSEI_WEIGHT}"]
    text = train(work / "sentiment-text.safetensors", both, LAST_TEXT, first)
    words = as_scored(data, text)
    sources = ["--words", words, "--weight", f"{words}=0.5", *parts(data, work, SENTIMENT_WEIGHTS)]
    fused = train(work / "sentiment-fused.safetensors", sources, f"{COMPOSED} {SENTIMENT} {SENTIMENT_SCORES}", text)
    return with_readings(data, work, fused, "sentiment", SENTIMENT_SCORES)


def emotion(data: Path, work: Path) -> Path:
    tables = [data / "transcripts" / f"meld_{split}_sent_emo.csv" for split in ("train", "dev")]
    text = train(work / "emotion-text.safetensors", tables, f"{TEXT} {EMOTION_NAMES} --restyle 0.1")
    sources: list[object] = [voices_and_faces(data, work, "ravdess", worse=worse) for worse in (False, True)]
    for table in tables:
        sources += ["--words", table, "--weight", f"{table}=0.25"]
    sources += parts(data, work, EMOTION_WEIGHTS)
    fused = train(work / "emotion-fused.safetensors", sources, f"{COMPOSED} {EMOTION} {EMOTION_NAMES}", text)
    return with_readings(data, work, fused, "emotion", f"--label-smoothing 0.1 {EMOTION_NAMES}")


def arousal(data: Path, work: Path) -> Path:
    return train(work / "arousal.safetensors", whole(data, work, VOICE_WEIGHTS), AROUSAL)


if __name__ == "__main__":
    models = {"sentiment": sentiment, "emotion": emotion, "arousal": arousal}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("work"), help="for datasets and unfinished models")
    parser.add_argument("--only", choices=models, nargs="+", default=list(models))
    args = parser.parse_args()
    for name in args.only:
        shutil.copy(models[name](args.data, args.work), WEIGHTS_DIR)
