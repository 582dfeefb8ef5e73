"""Figures. They belong to no window, so they work on a server; `savefig` writes one, and a notebook shows it."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from r3dg.errors import UsageError, first_line
from r3dg.files import replacing
from r3dg.pipeline.records import Recording

BLUE, ORANGE = "#0072b2", "#d55e00"  # told apart under every common colour blindness
MAX_PANELS = 24
PLAIN = {"parse_math": False}  # a name with dollar signs is not a formula


class Plot(Figure):
    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png")
        return png.getvalue()


def save(figure: Figure, path: Path) -> None:
    try:
        with replacing(path) as scratch:
            figure.savefig(scratch, format=path.suffix[1:] or "png", dpi=150)
    except ValueError as error:
        raise UsageError(f"Cannot write {path}: {first_line(error)}.") from error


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


def confusion(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    figure = Plot((2.5 + 0.55 * len(classes),) * 2, layout="constrained")
    axes, shares = figure.subplots(), counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        axes.text(
            column, row, str(count), ha="center", va="center", color="white" if shares[row, column] > 0.5 else "black"
        )
    axes.set_xticks(range(len(classes)), classes, rotation=45, ha="right", **PLAIN)
    axes.set_yticks(range(len(classes)), classes, **PLAIN)
    axes.set(xlabel="predicted", ylabel="label")
    return figure


def scatter(predicted: np.ndarray, true: np.ndarray) -> Figure:
    figure = Plot((5, 5), layout="constrained")
    axes = figure.subplots()
    axes.scatter(true, predicted, s=12, alpha=0.4, color=BLUE, linewidths=0)
    axes.axline((0, 0), slope=1, color="grey", linewidth=0.8)
    axes.set(xlabel="label", ylabel="predicted", aspect="equal")
    return figure


def selections(shares: Mapping[str, Sequence[float]], granularities: Sequence[int]) -> Figure:
    """For each stream, a strip for each granularity, shaded by how often each window was selected."""
    figure = Plot((8, 0.6 + 2 * len(shares)), layout="constrained")
    for (name, values), (axes,) in zip(shares.items(), figure.subplots(len(shares), squeeze=False), strict=True):
        for row, strip in enumerate(np.split(np.array(values), np.cumsum(granularities)[:-1])):
            edges = np.linspace(0, 1, len(strip) + 1)
            mesh = axes.pcolormesh(edges, [row - 0.5, row + 0.5], strip[None], vmin=0, vmax=max(values), cmap="Blues")
        axes.set_yticks(range(len(granularities)), [f"{count} windows" for count in granularities])
        axes.set(title=name, xlabel="place in the utterance")
        figure.colorbar(mesh, ax=axes, label="share selected")
    return figure
