"""The corpora of the data folder as datasets, made through the public commands. A finished one is left alone."""

import csv
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

TABLES = {
    "mosi": "mosi-clips/label.csv",
    "ravdess": "ravdess-clips/label.csv",
    "sitcom": "sitcom-clips/labels.csv",
    **{
        name: f"voices/{name}/labels.csv"
        for name in ("cremad", "emodb", "nemo", "readers", "learners", "tess", "emovo", "urdu")
    },
}
WITHOUT_WORDS = "--transcribe", "--whisper", "none", "--aligner", "none", "--speakers", 1  # options of `extract`
EXCERPTS, SHORTEST_SECONDS, LONGEST_SECONDS = 4, 0.3, 3.0  # of each calm clip


def command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "r3dg", *map(str, arguments)], check=True)


def train(output: Path, sources: Sequence[object], options: str, init: Path | None = None) -> Path:
    if not output.exists():
        command("train", *sources, "-o", output, *options.split(), *(["--init", init] if init else []))
    return output


def read_rows(table: Path) -> list[dict[str, str]]:
    with table.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(table: Path, rows: list[dict[str, str]]) -> Path:
    table.parent.mkdir(parents=True, exist_ok=True)
    with table.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return table


def clips(data: Path, corpus: str) -> list[dict[str, str]]:
    """A corpus's rows, each with its recording's full path and its speaker."""
    table = data.absolute() / TABLES[corpus]
    rows = read_rows(table)
    for row in rows:
        if "path" not in row:
            row |= {"path": f"Raw/{row['video_id']}/{row['clip_id']}.mp4", "speaker": row["video_id"]}
        row |= {"path": str(table.parent / row["path"]), "speaker": f"{corpus}-{row['speaker']}"}
    return rows


def extracted(rows: list[dict[str, str]], folder: Path, *options: object) -> Path:
    if not (folder / "manifest.parquet").exists():
        command("extract", write_rows(folder.with_suffix(".csv"), rows), "-o", folder, "--no-cache", *options)
    return folder


def voices_and_faces(data: Path, work: Path, corpus: str, *, worse: bool = False, short: bool = False) -> Path:
    """Its training and validation clips, without words. MOSI's reviewers stand for ordinary voices and faces."""
    rows = [row for row in clips(data, corpus) if row["mode"] != "test"]
    if corpus == "cremad" and worse:  # it is most of the work, and has enough of each actor and emotion
        rows = rows[::3]
    if corpus == "mosi":
        rows = [row | {"label": "neutral"} for row in rows]
    folder = work / "-".join([corpus, *["short"] * short, *["worse"] * worse])
    return extracted(list(_excerpts(rows)) if short else rows, folder, *WITHOUT_WORDS, "--degrade", int(worse))


def _excerpts(rows: list[dict[str, str]]) -> Iterator[dict[str, str]]:
    """All acted clips are short and most calm ones long, so without these a model hears emotion in any short reply."""
    from r3dg.extractors.decode.media import probe

    random = Random(0)
    for row in rows:
        seconds = probe(Path(row["path"])).duration
        for number in range(EXCERPTS if row["mode"] == "train" else 0):
            length = min(SHORTEST_SECONDS * (LONGEST_SECONDS / SHORTEST_SECONDS) ** random.random(), seconds)
            start = random.uniform(0, seconds - length)
            place = {
                "video_id": row["path"],
                "clip_id": str(number),
                "start": f"{start:.2f}",
                "end": f"{start + length:.2f}",
            }
            yield row | place
