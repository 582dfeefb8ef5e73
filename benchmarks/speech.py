"""Word errors, word times, language detection and invented text.

usage: python -m benchmarks.speech DATA
"""

import csv
from itertools import groupby
from pathlib import Path

import numpy as np

import r3dg
from benchmarks.common import join, mosi, run_parts, share, word_error_rate
from r3dg.formats.tables import write_rows
from scripts.synthetic import RATE, music, silence, write


def rows(inputs: object, folder: Path, **options: object) -> list[dict]:
    return r3dg.Dataset(r3dg.extract(inputs, folder, overwrite=True, **options).folder).rows


def word_errors(data: Path, work: Path) -> None:
    entries = mosi(data)
    alone = rows(data / "mosi-clips" / "label.csv", work / "mosi", transcribe=True)
    videos = [list(group) for _, group in groupby(entries, lambda entry: entry.video_id)]
    files = [join([entry.path for entry in video], work / "joined" / f"{video[0].video_id}.m4a") for video in videos]
    joined = rows(files, work / "mosi-joined")
    said = [" ".join(entry.text for entry in video) for video in videos]
    by_clip = [" ".join(row["text"] for row in alone if row["video_id"] == video[0].video_id) for video in videos]
    by_video = [" ".join(row["text"] for row in joined if row["path"] == str(file)) for file in files]
    print(f"WER: {word_error_rate(said, by_clip):.1f} clip by clip, {word_error_rate(said, by_video):.1f} joined")


def word_times(data: Path, work: Path) -> None:
    with (data / "timit" / "words.csv").open() as file:
        sentences = {name: list(words) for name, words in groupby(csv.DictReader(file), lambda row: row["file"])}
    with (table := work / "timit.csv").open("w", newline="") as file:
        lines = [
            ((data / "timit" / f"{name}.flac").resolve(), " ".join(w["word"] for w in words))
            for name, words in sentences.items()
        ]
        write_rows(file, [("path", "text"), *lines])
    errors = [
        word[edge] - float(truth[f"{edge}_s"])
        for row, words in zip(rows(table, work / "timit"), sentences.values(), strict=True)
        for word, truth in zip(row["words"], words, strict=True)
        for edge in ("start", "end")
    ]
    share("TIMIT word boundaries within 50 ms", np.abs(errors) <= 0.05)


def languages(data: Path, work: Path) -> None:
    for name in ("mosi", "ravdess"):
        found = [row["language"] for row in rows(data / f"{name}-clips" / "label.csv", work / name, transcribe=True)]
        foreign = sum(language not in ("en", None) for language in found)
        print(f"{name}-clips: {foreign} of {len(found)} judged foreign, {found.count(None)} without words")


def invented(data: Path, work: Path) -> None:
    hiss = np.random.default_rng(0).normal(0, 0.05, 100 * RATE)
    rumble = np.convolve(hiss, np.ones(40) / 10, "same")
    sound = np.concatenate([silence(200), hiss, rumble, music(200)])
    files = [write(work / "no-speech.m4a", None, sound), data / "media" / "tears_of_steel_70s.webm"]
    found = [row["text"] for row in rows(files, work / "no-speech")]
    print(
        f"10 minutes of silence, noise and synthetic music, and 70 s of a film's music: {len(found)} utterances {found}"
    )


if __name__ == "__main__":
    run_parts(__doc__, word_errors, word_times, languages, invented)
