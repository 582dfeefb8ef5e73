"""Matplotlib figures that need no display, so they work on a server. `savefig` writes one, and notebooks show it."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from r3dg.errors import UsageError
from r3dg.records import Recording, Utterance
from r3dg.runtime.outputs import check_outputs, writing

BLUE, ORANGE = "#0072b2", "#d55e00"  # told apart under every common colour blindness
MAX_PANELS = 24
NO_MATH_TEXT: dict[str, Any] = {"parse_math": False}  # a name with dollar signs is not a formula


class Plot(Figure):
    """A figure that a notebook can show without pyplot."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()


def check_target(path: Path, inputs: Iterable[Path]) -> None:
    """Checks, before the work, that a figure can be saved at `path` and would overwrite none of the `inputs`."""
    known = Plot().canvas.get_supported_filetypes()
    if _image_format(path) not in known:
        raise UsageError(f"Cannot draw a {path.suffix} file. Use one of: {', '.join(known)}.")
    check_outputs([path], inputs)


def save(figure: Figure, path: Path) -> None:
    with writing(path) as scratch:
        figure.savefig(scratch, format=_image_format(path), dpi=150)


def _image_format(path: Path) -> str:
    return path.suffix[1:].lower() or "png"


def timeline(recordings: Sequence[Recording]) -> Figure:
    """Draws the first model's scores over time, in a panel for each recording."""
    if not 0 < len(recordings) <= MAX_PANELS:
        raise UsageError(f"A plot shows 1 to {MAX_PANELS} recordings, not {len(recordings)}. Use to_pandas().")
    figure = Plot((9, 0.5 + 2.2 * len(recordings)), layout="constrained")
    panels = figure.subplots(len(recordings), squeeze=False)[:, 0]
    for recording, axes in zip(recordings, panels, strict=True):
        _draw_rows(axes, [row for row in recording.utterances if row.score is not None])
        axes.set(xlim=(0, recording.duration or 1), xlabel="seconds")
        axes.set_title(recording.video, loc="left", **NO_MATH_TEXT)
    return figure


def _draw_rows(axes: Axes, rows: Sequence[Utterance]) -> None:
    """Draws a bar for each scored row: on its class's line, or as high as its score."""
    starts = [row.start for row in rows]
    durations = [row.end - row.start for row in rows]
    if rows and rows[0].probabilities:
        classes = list(rows[0].probabilities)
        axes.barh([classes.index(str(row.label)) for row in rows], durations, left=starts, color=BLUE)
        axes.set_yticks(range(len(classes)), classes, **NO_MATH_TEXT)
    else:
        scores = [row.score or 0 for row in rows]
        colours = [BLUE if score > 0 else ORANGE for score in scores]
        axes.bar(starts, scores, durations, align="edge", color=colours)
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.set(ylim=(min([-3, *scores]), max([3, *scores])), ylabel="score")
