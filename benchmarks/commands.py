"""The main commands, each output format and the Python API, on small and large inputs that nothing was tuned on.

usage: python -m benchmarks.commands DATA [--only pictures formats python datasets]
"""

import secrets
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import r3dg
from benchmarks.common import COMMAND, clips_of, cost, join, run_parts
from r3dg.formats.output import FORMATS

SPEAKER = "6Egk_28TtTM"
MANY_ROWS = 10_000


def timed(name: str, *arguments: object) -> None:
    print("{}: {:.2f} s, {:.2f} GB".format(name, *cost(*COMMAND, *arguments)), flush=True)


def pictures(data: Path, work: Path) -> None:
    """The same speech without a picture, and with ever more pixels."""
    for name, size, fps in (("sound", None, 30), ("360p30", (640, 360), 30), ("1080p60", (1920, 1080), 60)):
        video = join(clips_of(data, SPEAKER), work / f"{name}.mp4", size, fps)
        timed(f"run, {name}", "run", "--no-cache", video)
    timed("run, 1080p60, emotion, as a report", "run", "--no-cache", video, "--model", "emotion", "--format", "html")


def formats(data: Path, work: Path) -> None:
    (short,) = r3dg.run(join(clips_of(data, SPEAKER), work / "360p30.mp4", (640, 360)), details=True).recordings

    r3dg.run(short.video)  # scores without details are cached apart

    def later(row: r3dg.Utterance, seconds: float) -> r3dg.Utterance:
        words = tuple(replace(word, start=word.start + seconds, end=word.end + seconds) for word in row.words)
        return replace(row, start=row.start + seconds, end=row.end + seconds, words=words)

    laps = -(-MANY_ROWS // len(short.utterances))
    rows = tuple(later(row, lap * short.duration) for lap in range(laps) for row in short.utterances)[:MANY_ROWS]
    long = r3dg.Results((replace(short, utterances=rows, duration=laps * short.duration),))
    with TemporaryDirectory() as scratch:
        for name in FORMATS:
            timed(f"{name}, cached run", "run", short.video, "-o", Path(scratch, name), "--format", name)
            began = perf_counter()
            long.save(Path(scratch, name), name)
            print(f"{name}, {MANY_ROWS} rows: {perf_counter() - began:.2f} s", flush=True)


def python(data: Path, work: Path) -> None:
    paths = clips_of(data, SPEAKER)
    with r3dg.Pipeline(cache=False) as pipeline:
        for name, inputs in (("first clip", paths[0]), ("the same again", paths[0]), (f"{len(paths)} clips", paths)):
            began = perf_counter()
            sound = sum(recording.duration for recording in pipeline.run(inputs).recordings)
            print(f"Pipeline.run, {name}, {sound:.1f} s of video: {perf_counter() - began:.2f} s", flush=True)


def datasets(data: Path, work: Path) -> None:
    """The example's 4 rows, and the 270 of mosi-clips."""
    tables = Path(__file__).parents[1] / "examples" / "labels.csv", data / "mosi-clips" / "label.csv"
    for table in tables:
        with TemporaryDirectory() as scratch:
            dataset, model = Path(scratch, "dataset"), Path(scratch, "model.safetensors")
            print(table.parent.name)
            timed("  extract", "extract", table, "-o", dataset, "--cache-dir", scratch)
            shutil.rmtree(dataset)
            timed("  extract, cached", "extract", table, "-o", dataset, "--cache-dir", scratch)
            timed("  summary", "summary", dataset)
            timed("  labels sheet", "labels", "sheet", dataset, "-o", Path(scratch, "sheet.csv"))
            timed("  labels read", "labels", "read", dataset, Path(scratch, "sheet.csv"))
            timed("  export", "export", dataset, "-o", Path(scratch, "features.pkl"))
            seed = secrets.randbits(31)  # a model that was scored before would be converted already
            timed("  train", "train", dataset, "--init", "sentiment", "--freeze", "text", "--seed", seed, "-o", model)
            timed("  evaluate, a new model", "evaluate", dataset, "--model", model, "--split", "all")
            timed("  evaluate again", "evaluate", dataset, "--model", model, "--split", "all")
    timed("evaluate, MOSEI's test text", "evaluate", data / "transcripts" / "mosei.csv")
    timed("doctor", "doctor")


if __name__ == "__main__":
    run_parts(__doc__, pictures, formats, python, datasets)
