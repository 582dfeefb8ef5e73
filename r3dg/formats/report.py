"""Builds the HTML report, its labelling mode and a folder's index. Each is one file that loads only the recordings."""

import json
from collections.abc import Sequence
from html import escape
from pathlib import Path
from statistics import fmean
from string import Template
from typing import Any

from r3dg.formats.display import link
from r3dg.formats.findings import WeightedRow, figures, grouped
from r3dg.formats.layout import Layout
from r3dg.formats.playback import media_facts, portraits
from r3dg.formats.tables import NEEDS_GUARD
from r3dg.records import FLAGS, SERIOUS_FLAGS, Recording, Utterance, confidence
from r3dg.runtime.files import digest
from r3dg.runtime.progress import printable

WEB = Path(__file__).parent / "web"
SHARED_SCRIPTS = ("common.js", "saving.js", "work.js", "player.js", "lines.js")  # what both modes of the page share
# The fields of a row that the report's scripts read.
PAGE_FIELDS = (
    "start",
    "end",
    "text",
    "speaker",
    "flags",
    "scores",
    "face_coverage",
    "face_frames",
    "details_by_model",
)


def _read_web_files(*names: str) -> str:
    return "\n".join((WEB / name).read_text("utf-8") for name in names)


def _fill(body: str, scripts: Sequence[str], title: str, data: object) -> str:
    """Returns a page made of the files in `web/` that `body` and `scripts` name, with `data` for the scripts.

    Users' text travels as JSON without a "<" in it, and the scripts insert it only as text.
    """
    return Template(_read_web_files("shell.html")).substitute(
        title=escape(printable(title)),
        style=_read_web_files("style.css"),
        body=_read_web_files(body),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script=_read_web_files(*scripts),
    )


def _models(layout: Layout) -> list[dict[str, Any]]:
    return [
        {"name": name, "classes": classes, "labels": layout.labels(name)} for name, classes in layout.models.items()
    ]


def _page_id(recording: Recording) -> str:
    """Returns the key under which a browser keeps the page's edits."""
    return digest(recording.video, [(row.start, row.end, row.text, row.speaker) for row in recording.utterances])


def _table_facts(layout: Layout) -> dict[str, Any]:
    """Returns what a page needs in order to save its rows as a table."""
    predictions = ["score", "label", "probabilities", "scores", *layout.prediction_columns]
    return {"columns": layout.columns, "predictions": predictions, "guard": NEEDS_GUARD.pattern}


def _page_row(row: Utterance, layout: Layout) -> dict[str, Any]:
    values = row.to_dict(full=True)
    return {name: values[name] for name in PAGE_FIELDS} | {"media": 0, "cells": layout.cells(row)}


def page(recording: Recording, layout: Layout, folder: Path, index: Path | None) -> str:
    """Returns one recording's report, for a file in `folder`. It links back to `index`, if there is one."""
    rows = recording.utterances
    data = {
        "id": _page_id(recording),
        "media": [media_facts(recording.video, folder, recording.audio_track) | {"duration": recording.duration}],
        "size": recording.picture_size,
        "notes": recording.notes,
        "index": link(index, folder) if index else None,
        "models": _models(layout),
        "made_by": layout.made_by,
        "flags": FLAGS,
        "serious": SERIOUS_FLAGS,
        "portraits": list(portraits(recording.video, rows).items()),
        **_table_facts(layout),
        "rows": [_page_row(row, layout) for row in rows],
    }
    scripts = (*SHARED_SCRIPTS, "scores.js", "details.js", "timeline.js", "corrections.js", "editor.js", "report.js")
    return _fill("report.html", scripts, Path(recording.video).name, data)


def labelling_page(name: str, rows: Sequence[dict[str, Any]], choices: Sequence[str], folder: Path) -> str:
    """Returns the page on which a dataset's rows are labelled. It holds neither their labels nor any prediction."""
    paths = dict.fromkeys(row["path"] for row in rows)
    media_indices = {path: index for index, path in enumerate(paths)}
    page_rows = []
    for row in rows:
        page_row = {name: row[name] for name in ("id", "path", "start", "end", "text")}
        page_row["media"] = media_indices[row["path"]]
        page_row["key"] = f"{row['source']} {row['start']} {row['end']}"
        page_rows.append(page_row)
    data = {
        "id": digest(name),
        "earlier_id": digest(name, choices),  # under which earlier versions kept the labels
        "media": [media_facts(path, folder) for path in paths],
        "choices": choices,
        "guard": NEEDS_GUARD.pattern,
        "rows": page_rows,
    }
    return _fill("report.html", (*SHARED_SCRIPTS, "annotators.js", "labelling.js"), f"Label {name}", data)


def index_row(recording: Recording, layout: Layout, target: Path, folder: Path) -> dict[str, Any]:
    """Returns a recording's line in an index that lies in `folder`. `target` is the recording's own report."""
    rows = recording.utterances
    pictures = portraits(recording.video, rows)
    speakers = [
        figures(shares, layout) | group | {"portrait": pictures.get(group["speaker"])}
        for group, shares in grouped(rows, ["speaker"], None)
    ]
    flagged = [row for row in rows if any(flag in SERIOUS_FLAGS for flag in row.flags)]
    return {
        "id": _page_id(recording),
        "cells": list(map(layout.cells, rows)),
        "video": printable(recording.video),
        "href": None if recording.error else link(target, folder),
        "duration": None if recording.error else recording.duration,
        "figures": figures([WeightedRow(row, row.end - row.start) for row in rows], layout),
        "speakers": speakers,
        "faces": fmean(row.face_coverage for row in rows) if rows else None,
        "alignment": confidence([word for row in rows for word in row.words]),
        "flagged": len(flagged) if rows else None,
        "problem": printable(recording.error or " ".join(recording.notes)) or None,
    }


def index(rows: list[dict[str, Any]], layout: Layout) -> str:
    """Returns the page that lists several recordings, given each one's `index_row`."""
    data = {"recordings": rows, "models": _models(layout), "made_by": layout.made_by} | _table_facts(layout)
    scripts = "common.js", "saving.js", "scores.js", "corrections.js", "index.js"
    return _fill("index.html", scripts, f"{len(rows)} recordings", data)
