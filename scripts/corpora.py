"""The corpora of the data folder as datasets, made through the public commands. A finished one is left alone."""

import csv
import subprocess
import sys
from pathlib import Path

TABLES = {
    "mosi": "mosi-clips/label.csv",
    "ravdess": "ravdess-clips/label.csv",
    "sitcom": "sitcom-clips/labels.csv",
    **{name: f"voices/{name}/labels.csv" for name in ("cremad", "emodb", "nemo", "readers", "tess", "emovo", "urdu")},
}


def command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "r3dg", *map(str, arguments)], check=True)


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


def voices_and_faces(data: Path, work: Path, corpus: str, *, worse: bool = False) -> Path:
    """Its training and validation clips, without words. MOSI's reviewers stand for ordinary voices and faces."""
    rows = [row for row in clips(data, corpus) if row["mode"] != "test"]
    if corpus == "mosi":
        rows = [row | {"label": "neutral"} for row in rows]
    folder = work / (f"{corpus}-worse" if worse else corpus)
    return extracted(rows, folder, "--transcribe", "--whisper", "none", "--aligner", "none", "--degrade", int(worse))
