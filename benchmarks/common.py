"""What the benchmarks share: their arguments, joined videos, and timing a whole process."""

import argparse
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import av
import cv2
import numpy as np
import psutil

from r3dg.extractors.decode.frames import FrameReader
from r3dg.extractors.decode.media import probe
from r3dg.extractors.decode.sound import read_sound
from r3dg.formats.corpora import Entry, read_corpus
from r3dg.models.checkpoint import Checkpoint
from r3dg.models.scorer import Scorer, TextNetwork
from r3dg.runtime.compute import Compute
from r3dg.runtime.lazy import Once
from r3dg.training.evaluation import Evaluation
from scripts.synthetic import RATE, write

COMMAND = [str(Path(sys.executable).with_name("r3dg-pipeline"))]
SPEED_SPEAKER = "8d-gEyoeBzc"
TEXT_NETWORKS: dict[str, Once[TextNetwork]] = {}  # which the scorers share


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("data", type=Path, help="the data folder that docs/models.md describes")
    arguments.add_argument("--work", type=Path, default=Path("work"), help="for built inputs, which are kept")
    return arguments


def run_parts(description: str | None, *parts: Callable[[Path, Path], None]) -> None:
    """A benchmark's command line. Each part takes the data folder and the work folder."""
    arguments, names = parser(description), [part.__name__ for part in parts]
    arguments.add_argument("--only", choices=names, nargs="+", default=names)
    args = arguments.parse_args()
    args.work.mkdir(exist_ok=True)
    for name in args.only:
        parts[names.index(name)](args.data, args.work)


@cache
def scorer(model: str) -> Scorer:
    return Scorer(Checkpoint.open(model), Compute.choose(), TEXT_NETWORKS)


def verdicts(model: str, logits: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Scores, or the names of the likeliest classes."""
    classes = scorer(model).config.classes
    return np.array(classes)[np.argmax(logits, axis=1)] if classes else np.array(logits)[:, 0]


def mosi(data: Path) -> list[Entry]:
    return read_corpus(data / "mosi-clips" / "label.csv")


def sound_of(path: Path) -> np.ndarray:
    return np.concatenate(list(read_sound(probe(path))))


def frames_of(path: Path, seconds: float, fps: int) -> Iterator[np.ndarray]:
    """RGB; past the end, the last frame stays."""
    image = None
    for picture in FrameReader(probe(path), 1).pictures(np.arange(round(seconds * fps)) / fps, fps):
        image = picture.image(1920, "rgb24")[0] if picture else image
        yield image


def fitted(image: np.ndarray, width: int, height: int, zoom: float = 1.0) -> np.ndarray:
    """Centred on a black canvas, at `zoom` times the size at which its height fills it."""
    scale = zoom * height / image.shape[0]
    warp = [[scale, 0, (width - scale * image.shape[1]) / 2], [0, scale, (height - scale * image.shape[0]) / 2]]
    return cv2.warpAffine(image, np.array(warp), (width, height))


def join(clips: Sequence[Path], target: Path, size: tuple[int, int] | None = None, fps: int = 30) -> Path:
    """The clips one after another; without `size`, only their sound."""
    if not target.exists():
        sounds = [sound_of(clip) for clip in clips]
        edges = np.round(np.cumsum([0, *map(len, sounds)]) / RATE * fps)
        frames = size and (
            fitted(image, *size)
            for clip, count in zip(clips, np.diff(edges), strict=True)
            for image in frames_of(clip, count / fps, fps)
        )
        write(target.with_stem("unfinished"), frames, np.concatenate(sounds), fps=fps, audio_rate=44100).rename(target)
    return target


def clips_of(data: Path, speaker: str = SPEED_SPEAKER) -> list[Path]:
    return [entry.path for entry in mosi(data) if entry.video_id == speaker]


def joined_video(data: Path, work: Path) -> Path:
    return join(clips_of(data), work / "long.mp4", (1280, 720))


def repeat(source: Path, target: Path, minutes: float) -> Path:
    """The source over and over, copied without encoding."""
    if not target.exists():
        with av.open(str(target), "w") as output:
            with av.open(str(source)) as first:
                streams = [output.add_stream_from_template(stream) for stream in first.streams]
                length = first.duration / av.time_base + 0.1
            for offset in np.arange(0, minutes * 60, length):
                with av.open(str(source)) as again:
                    for packet in again.demux():
                        if packet.size and offset + packet.dts * packet.time_base < minutes * 60:
                            shift = round(offset / packet.time_base)
                            packet.pts, packet.dts, packet.stream = (
                                packet.pts + shift,
                                packet.dts + shift,
                                streams[packet.stream_index],
                            )
                            output.mux(packet)
    return target


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # the peak resident memory of the process and its children, added up


def cost(*command: object) -> Cost:
    began, peak = time.perf_counter(), 0
    with TemporaryFile() as log:
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=log)
        family, polls = [process], 0
        while process.poll() is None:
            with suppress(psutil.Error):
                if (polls := polls + 1) % 50 == 0:
                    family = [process, *process.children(recursive=True)]
                if polls % 5 == 0:
                    peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.01)
        if process.returncode:
            log.seek(0)
            raise subprocess.CalledProcessError(process.returncode, log.read().decode()[-2000:])
    return Cost(time.perf_counter() - began, peak / 1e9)


def word_error_rate(references: Sequence[str], transcripts: Sequence[str]) -> float:
    """In percent, without case and punctuation."""
    errors = total = 0
    for texts in zip(references, transcripts, strict=True):
        said, heard = (re.sub(r"[^\w\s]", "", text.lower().replace("-", " ")).split() for text in texts)
        steps = np.arange(len(heard) + 1)
        row, words = steps, np.array(heard, str)
        for count, word in enumerate(said, 1):
            row = np.append(count, np.minimum(row[1:] + 1, row[:-1] + (words != word)))
            row = np.minimum.accumulate(row - steps) + steps
        errors, total = errors + row[-1], total + len(said)
    return 100 * errors / total


def share(name: str, hits: Sequence[bool]) -> None:
    """Prints a percentage with Wilson's 95% interval."""
    count, rate, z = len(hits), np.mean(hits), 1.96
    centre, spread = rate + z**2 / (2 * count), z * np.sqrt(rate * (1 - rate) / count + z**2 / (4 * count**2))
    low, high = (100 * (centre + sign * spread) / (1 + z**2 / count) for sign in (-1, 1))
    print(f"{name}: {100 * rate:.1f}% ({low:z.1f} to {high:.1f}) of {count}", flush=True)


def show(name: str, evaluation: Evaluation, *metrics: str) -> None:
    figures = ("{} {:.3f} ({:.3f} to {:.3f})".format(metric, *evaluation.metrics[metric]) for metric in metrics)
    print(f"{name}, {len(evaluation.true)} utterances: {', '.join(figures)}", flush=True)
