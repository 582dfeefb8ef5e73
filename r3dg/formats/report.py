"""The report, its labelling mode and a folder's index: single files that load nothing but the recordings."""

import json
from collections.abc import Sequence
from html import escape
from pathlib import Path
from statistics import fmean
from string import Template
from typing import Any

from r3dg.formats.display import link
from r3dg.formats.findings import Share, figures, grouped
from r3dg.formats.layout import Layout
from r3dg.formats.playback import media_facts, portraits
from r3dg.formats.tables import NEEDS_GUARD
from r3dg.records import FLAGS, SERIOUS_FLAGS, Recording, Utterance, confidence
from r3dg.runtime.files import digest
from r3dg.runtime.progress import printable

WEB = Path(__file__).parent / "web"
WORKBENCH = ("common.js", "saving.js", "work.js", "player.js", "lines.js")  # what both modes of the page share
SHOWN = ("start", "end", "text", "speaker", "flags", "scores", "face_coverage", "face_frames", "details_by_model")


def _fill(body: str, scripts: Sequence[str], title: str, data: object) -> str:
    """Users' text travels as JSON without a "<" in it, and the scripts insert it only as text."""

    def read(*files: str) -> str:
        return "\n".join((WEB / file).read_text("utf-8") for file in files)

    return Template(read("shell.html")).substitute(
        title=escape(printable(title)),
        style=read("style.css"),
        body=read(body),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script=read(*scripts),
    )


def _models(layout: Layout) -> list[dict[str, Any]]:
    return [
        {"name": name, "classes": classes, "labels": layout.labels(name)} for name, classes in layout.models.items()
    ]


def _page_id(recording: Recording) -> str:
    """Under which a browser keeps the page's edits."""
    return digest(recording.video, [(row.start, row.end, row.text, row.speaker) for row in recording.utterances])


def _table_facts(layout: Layout) -> dict[str, Any]:
    """What a page needs in order to save its rows as a table."""
    predictions = ["score", "label", "probabilities", "scores", *layout.predictions]
    return {"columns": layout.columns, "predictions": predictions, "guard": NEEDS_GUARD.pattern}


def page(recording: Recording, layout: Layout, folder: Path, index: Path | None) -> str:
    def shown(row: Utterance) -> dict[str, Any]:
        values = row.to_dict(full=True)
        return {name: values[name] for name in SHOWN} | {"media": 0, "cells": layout.cells(row)}

    rows = recording.utterances
    data = {
        "id": _page_id(recording),
        "media": [media_facts(recording.video, folder, recording.audio_track) | {"duration": recording.duration}],
        "size": recording.picture_size,
        "notes": recording.notes,
        "index": index and link(index, folder),
        "models": _models(layout),
        "made_by": layout.made_by,
        "flags": FLAGS,
        "serious": SERIOUS_FLAGS,
        "portraits": list(portraits(recording.video, rows).items()),
        **_table_facts(layout),
        "rows": list(map(shown, rows)),
    }
    scripts = (*WORKBENCH, "scores.js", "details.js", "timeline.js", "corrections.js", "editor.js", "report.js")
    return _fill("report.html", scripts, Path(recording.video).name, data)


def labelling_page(name: str, rows: Sequence[dict[str, Any]], choices: Sequence[str], folder: Path) -> str:
    """For a dataset's rows. It holds neither their labels nor any prediction."""
    places = {path: place for place, path in enumerate(dict.fromkeys(row["path"] for row in rows))}
    shown = [
        {key: row[key] for key in ("id", "path", "start", "end", "text")} | {"media": places[row["path"]]}
        for row in rows
    ]
    data = {
        "id": digest(name),
        "earlier_id": digest(name, choices),  # under which earlier versions kept the labels
        "media": [media_facts(path, folder) for path in places],
        "choices": choices,
        "guard": NEEDS_GUARD.pattern,
        "rows": [
            own | {"key": f"{row['source']} {row['start']} {row['end']}"} for own, row in zip(shown, rows, strict=True)
        ],
    }
    return _fill("report.html", (*WORKBENCH, "annotators.js", "labelling.js"), f"Label {name}", data)


def index_row(recording: Recording, layout: Layout, target: Path, folder: Path) -> dict[str, Any]:
    rows, pictures = recording.utterances, portraits(recording.video, recording.utterances)
    speakers = [
        figures(shares, layout) | own | {"portrait": pictures.get(own["speaker"])}
        for own, shares in grouped(rows, ["speaker"], None)
    ]
    return {
        "id": _page_id(recording),
        "cells": list(map(layout.cells, rows)),
        "video": printable(recording.video),
        "href": None if recording.error else link(target, folder),
        "duration": None if recording.error else recording.duration,
        "figures": figures([Share(row, row.end - row.start) for row in rows], layout),
        "speakers": speakers,
        "faces": fmean(row.face_coverage for row in rows) if rows else None,
        "alignment": confidence([word for row in rows for word in row.words]),
        "flagged": sum(bool(set(row.flags) & set(SERIOUS_FLAGS)) for row in rows) if rows else None,
        "problem": printable(recording.error or " ".join(recording.notes)) or None,
    }


def index(rows: list[dict[str, Any]], layout: Layout) -> str:
    data = {"recordings": rows, "models": _models(layout), "made_by": layout.made_by} | _table_facts(layout)
    scripts = "common.js", "saving.js", "scores.js", "corrections.js", "index.js"
    return _fill("index.html", scripts, f"{len(rows)} recordings", data)
