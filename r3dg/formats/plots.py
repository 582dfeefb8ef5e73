"""Figures. They belong to no window, so they work on a server; `savefig` writes one, and a notebook shows it."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from r3dg.errors import UsageError
from r3dg.records import Recording
from r3dg.runtime.outputs import check_outputs, writing

BLUE, ORANGE = "#0072b2", "#d55e00"  # told apart under every common colour blindness
MAX_PANELS = 24
PLAIN = {"parse_math": False}  # a name with dollar signs is not a formula


class Plot(Figure):
    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png")
        return png.getvalue()


def check_target(path: Path, inputs: Iterable[Path]) -> None:
    known = Plot().canvas.get_supported_filetypes()
    if (path.suffix[1:].lower() or "png") not in known:
        raise UsageError(f"Cannot draw a {path.suffix} file. Use one of: {', '.join(known)}.")
    check_outputs([path], inputs)


def save(figure: Figure, path: Path) -> None:
    with writing(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:].lower() or "png", dpi=150)


def timeline(recordings: Sequence[Recording]) -> Figure:
    if not 0 < len(recordings) <= MAX_PANELS:
        raise UsageError(f"A plot shows 1 to {MAX_PANELS} recordings, not {len(recordings)}. Use to_pandas().")
    figure = Plot((9, 0.5 + 2.2 * len(recordings)), layout="constrained")
    for recording, (axes,) in zip(recordings, figure.subplots(len(recordings), squeeze=False), strict=True):
        rows = [row for row in recording.utterances if row.score is not None]
        starts, lengths = [row.start for row in rows], [row.end - row.start for row in rows]
        if classes := list(rows[0].probabilities or ()) if rows else []:
            axes.barh([classes.index(str(row.label)) for row in rows], lengths, left=starts, color=BLUE)
            axes.set_yticks(range(len(classes)), classes, **PLAIN)
        else:
            scores = [row.score or 0 for row in rows]
            axes.bar(starts, scores, lengths, align="edge", color=[BLUE if score > 0 else ORANGE for score in scores])
            axes.axhline(0, color="grey", linewidth=0.8)
            axes.set(ylim=(min([-3, *scores]), max([3, *scores])), ylabel="score")
        axes.set(xlim=(0, recording.duration or 1), xlabel="seconds")
        axes.set_title(recording.video, loc="left", **PLAIN)
    return figure
