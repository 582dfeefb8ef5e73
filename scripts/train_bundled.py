"""Train the bundled sentiment and emotion models, through the public commands. The same command resumes.

Each model first learns language from tables of text. With that encoder frozen, it then learns audio and face from
clips, in Whisper's words. The face encoder and the mouth-to-sound match have their own scripts.

usage: python -m scripts.train_bundled DATA
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from r3dg.models.checkpoint import WEIGHTS_DIR

TEXT = "--epochs 3 --learning-rate 4e-4"
# A second pass, and then MOSI alone, gave the lowest error on MOSI's validation split.
SECOND_PASS = "--epochs 3 --learning-rate 3e-4 --probe 0 --seed 1"
MOSI_ALONE = "--epochs 3 --learning-rate 1e-4 --probe 0 --restyle 0"
# The anchor keeps 158 mostly positive clips from teaching "has a face, so positive". Diversity did not help here.
SENTIMENT_CLIPS = "--freeze text,head --layers 1 --epochs 6 --batch-size 16 --anchor 0.5 --diversity 0"
# Borrowed words keep the model from recognising RAVDESS's two sentences. They cannot guide ranking, so most windows
# are kept. Its two validation actors are too few to choose on, so these were chosen on folds of 16 actors.
EMOTION_CLIPS = (
    "--freeze text --layers 0 --k-audio 40 --k-face 40 --epochs 5 --learning-rate 5e-4 --borrow-text"
    " --modality-dropout 0.2 --label-smoothing 0.1 --alpha 0 --keep last"
)
EMOTION_NAMES = "--relabel joy=happy,sadness=sad,calm=neutral,angry=anger,fearful=fear,surprised=surprise"


def command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "r3dg", *map(str, arguments)], check=True)


def train(output: Path, datasets: list[Path], options: str, init: Path | None = None) -> Path:
    if not output.exists():
        command("train", *datasets, "-o", output, *options.split(), *(["--init", init] if init else []))
    return output


def clips(data: Path, work: Path, name: str) -> Path:
    command("extract", data / f"{name}-clips" / "label.csv", "--transcribe", "-o", work / name)
    return work / name


def sentiment(data: Path, work: Path) -> Path:
    # A source that is named three times counts three times.
    tables = [data / "transcripts" / f"{name}.csv" for name in ("mosei", "mosi", "mosi", "mosi")]
    text = train(work / "sentiment-first.safetensors", tables, TEXT)
    text = train(work / "sentiment-second.safetensors", tables, SECOND_PASS, text)
    text = train(work / "sentiment-text.safetensors", tables[-1:], MOSI_ALONE, text)
    return train(work / "sentiment.safetensors", [clips(data, work, "mosi")], SENTIMENT_CLIPS, text)


def emotion(data: Path, work: Path) -> Path:
    tables = [data / "transcripts" / f"meld_{split}_sent_emo.csv" for split in ("train", "dev")]
    text = train(work / "emotion-text.safetensors", tables, f"{TEXT} {EMOTION_NAMES} --restyle 0.1")
    datasets = [clips(data, work, "ravdess")] * 3 + tables
    return train(work / "emotion.safetensors", datasets, f"{EMOTION_CLIPS} {EMOTION_NAMES}", text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("work"), help="for datasets and unfinished models")
    args = parser.parse_args()
    for model in (sentiment, emotion):
        shutil.copy(model(args.data, args.work), WEIGHTS_DIR)
