"""Long videos, use from a program, large folders, and being killed midway.

usage: python -m benchmarks.scale DATA [--only long_video embedded many_clips kills conversion]
"""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from operator import eq
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

import r3dg
from benchmarks.common import COMMAND, cost, joined_video, mosi, repeat, run_parts, share
from r3dg.extractors.speakers.embeddings import SPEAKER_MODEL
from r3dg.pipeline.recipe import Recipe
from r3dg.runtime import hub
from scripts.synthetic import RATE, speak, talking, write

KILLS, CALLS, LOOPS = 20, 200, 300
CONVERSION = """
import sys
from r3dg.extractors.speech.whisper import Whisper
from r3dg.pipeline.recipe import Recipe
from r3dg.runtime.compute import Compute
Whisper(Recipe(whisper=sys.argv[1]).pinned().whisper, Compute.choose("cpu"))
"""
SERIAL_SHARE = """
import os, sys, time
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import r3dg
r3dg.run(sys.argv[1], cache_dir=sys.argv[2], voice_model=sys.argv[3])
print(time.thread_time() / time.process_time(), file=open(sys.argv[2] + "/share", "w"), flush=True)
"""


def contents(folder: Path) -> list[tuple[dict, dict]]:
    """All that a dataset holds, in a form that compares exactly."""
    dataset = r3dg.Dataset(folder)
    return [(row, {name: array.tobytes() for name, array in dataset.tensors(row).items()}) for row in dataset.rows]


def long_video(data: Path, work: Path) -> None:
    """The serial share is the CPU time of the one thread that is not in the pool."""
    source = joined_video(data, work)
    for minutes in (6, 60):
        video = repeat(source, work / f"{minutes}-minutes.mp4", minutes)
        with TemporaryDirectory() as cache:
            spent = cost(sys.executable, "-c", SERIAL_SHARE, video, cache, data / "models" / SPEAKER_MODEL.name)
            serial = float(Path(cache, "share").read_text())
        print(f"{minutes} minutes: {spent.seconds:.1f} s, {spent.gigabytes:.2f} GB, {serial:.1%} serial", flush=True)


def embedded(data: Path, work: Path) -> None:
    words = "Red Green Blue Yellow White Black Brown Orange".split()  # noqa: SIM905
    sounds = [(speak(f"{word} is the colour."), RATE) for word in words]
    files = [write(work / "colours" / f"{number}.m4a", None, sound) for number, (sound, _) in enumerate(sounds)]
    with r3dg.Pipeline() as pipeline, ThreadPoolExecutor(len(words)) as threads:
        ways = [
            lambda own: pipeline.run(files[own]),
            lambda own: list(pipeline.stream(sounds[own])),
            lambda own: pipeline.run(files[own].read_bytes(), language="en"),
            lambda own: pipeline.run([files[own], files[own - 1]]),
        ]
        calls = [(way, own) for way in ways for own in range(len(words))]
        alone = [list(way(own)) for way, own in calls]
        assert len({rows[0].text for rows in alone[: len(words)]}) == len(words)
        answers = threads.map(lambda call: list(call[0](call[1])), islice(cycle(calls), CALLS))
        share("Mixed calls that got their own rows", list(map(eq, answers, cycle(alone))))
    process = psutil.Process()
    for call in range(1, LOOPS + 1):
        r3dg.run(sounds[call % len(words)], cache=False)
        if call in (10, 100, LOOPS):
            print(
                f"After {call} calls of run: {process.memory_info().rss / 1e9:.2f} GB, {process.num_threads()} threads",
                flush=True,
            )


def many_clips(data: Path, work: Path) -> None:
    """One spoken word with a small face; a different tail makes each file new to the cache."""
    sound = speak("Fine.")
    content = write(
        work / "word.mp4", (frame[40:200:2, 80:240:2] for frame in talking(sound, 5)), sound, fps=5
    ).read_bytes()
    smallest = "--whisper", "tiny", "--aligner", "none", "--audio-layer", 1, "--face-rate", 1, "--language", "en"
    for count in (2, 1000, 10_000):  # the first converts the models
        with TemporaryDirectory() as scratch:
            (folder := Path(scratch, "clips")).mkdir()
            for number in range(count):
                (folder / f"{number}.mp4").write_bytes(content + (12).to_bytes(4) + b"free" + number.to_bytes(4))
            command = *COMMAND, "extract", folder, "-o", Path(scratch, "dataset"), "--cache-dir", scratch, *smallest
            first, again = cost(*command), cost(*command)
            print(
                f"{count} clips: {first.seconds:.1f} s, {first.gigabytes:.2f} GB; again {again.seconds:.2f} s",
                flush=True,
            )


def kills(data: Path, work: Path) -> None:
    clips = [entry.path for entry in mosi(data)[:4]]
    with TemporaryDirectory() as scratch:
        dataset = Path(scratch, "run", "dataset")
        command = [*COMMAND, "extract", "-q", *clips, "-o", dataset, "--cache-dir", dataset.parent]
        seconds, expected = cost(*command).seconds, contents(dataset)
        equal = redone = kept = 0
        for moment in np.random.default_rng(0).uniform(0, seconds, KILLS):
            shutil.rmtree(dataset.parent)
            with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
                time.sleep(moment)
                process.kill()
                process.communicate()
            finished = {index: index.stat().st_mtime_ns for index in dataset.glob("shards/*.json")}
            cost(*command)
            equal += contents(dataset) == expected
            kept += len(finished)
            redone += sum(index.stat().st_mtime_ns != written for index, written in finished.items())
    print(f"{equal} of {KILLS} killed runs ended equal; {redone} of {kept} finished files were done again")


def conversion(data: Path, work: Path) -> None:
    """The peak memory of converting and loading a larger Whisper."""
    for size, float32_gigabytes in (("small", 0.967), ("turbo", 3.236)):
        hub.fetch(Recipe(whisper=size).pinned().whisper)
        with TemporaryDirectory(dir=work) as models:
            spent = cost("env", f"R3DG_MODELS_DIR={models}", sys.executable, "-c", CONVERSION, size)
        print(f"{size}: {spent.gigabytes:.1f} GB, {spent.gigabytes / float32_gigabytes:.1f} times its weights")


if __name__ == "__main__":
    run_parts(__doc__, long_video, embedded, many_clips, kills, conversion)
