"""The HTML report and a folder's index: single files that load nothing but the video."""

import json
from html import escape
from pathlib import Path
from statistics import fmean, mode
from string import Template
from typing import Any

from r3dg.formats.display import link, verdict
from r3dg.records import FLAGS, Recording, confidence

WEB = Path(__file__).parent / "web"


def _fill(name: str, title: str, data: object) -> str:
    """Users' text travels as JSON without a "<" in it, and the scripts insert it only as text."""

    def read(*files: str) -> str:
        return "\n".join((WEB / file).read_text("utf-8") for file in files)

    return Template(read("shell.html")).substitute(
        title=escape(title),
        style=read("style.css"),
        body=read(f"{name}.html"),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script=read("common.js", f"{name}.js"),
    )


def page(recording: Recording, folder: Path) -> str:
    data = {
        "source": link(recording.video, folder),
        "duration": recording.duration,
        "size": recording.picture_size,
        "notes": recording.notes,
        "flags": FLAGS,
        "rows": [row.to_dict(full=True) | {"video": None, "verdict": verdict(row)} for row in recording.utterances],
    }
    return _fill("report", Path(recording.video).name, data)


def index_row(recording: Recording, target: Path, folder: Path) -> dict[str, Any]:
    rows = recording.utterances
    scored = [row for row in rows if row.score is not None]
    overall: float | str | None = None
    if scored:
        overall = (
            mode(row.label for row in scored) if scored[0].probabilities else fmean(row.score or 0 for row in scored)
        )
    return {
        "video": recording.video,
        "href": None if recording.error else link(target, folder),
        "duration": None if recording.error else recording.duration,
        "utterances": None if recording.error else len(rows),
        "overall": overall,
        "faces": fmean(row.face_coverage for row in rows) if rows else None,
        "alignment": confidence([word for row in rows for word in row.words]),
        "flagged": sum(bool(row.flags) for row in rows) if rows else None,
        "problem": recording.error or " ".join(recording.notes) or None,
    }


def index(rows: list[dict[str, Any]]) -> str:
    return _fill("index", f"{len(rows)} recordings", rows)
