"""Figures of an experiment's results."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from r3dg.formats.plots import BLUE, NO_MATH_TEXT, Plot


def confusion(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    """Draws a confusion matrix (labels, predictions), with each cell shaded by its share of its row."""
    side_inches = 2.5 + 0.55 * len(classes)
    figure = Plot((side_inches, side_inches), layout="constrained")
    axes = figure.subplots()
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=colour)
    axes.set_xticks(range(len(classes)), classes, rotation=45, ha="right", **NO_MATH_TEXT)
    axes.set_yticks(range(len(classes)), classes, **NO_MATH_TEXT)
    axes.set(xlabel="predicted", ylabel="label")
    return figure


def scatter(predicted: np.ndarray, true: np.ndarray) -> Figure:
    """Draws predicted scores against their labels."""
    figure = Plot((5, 5), layout="constrained")
    axes = figure.subplots()
    axes.scatter(true, predicted, s=12, alpha=0.4, color=BLUE, linewidths=0)
    axes.axline((0, 0), slope=1, color="grey", linewidth=0.8)
    axes.set(xlabel="label", ylabel="predicted", aspect="equal")
    return figure


def selections(shares: Mapping[str, Sequence[float]], granularities: Sequence[int]) -> Figure:
    """Draws, for each stream and granularity, a strip of the candidates, shaded by how often each was selected."""
    figure = Plot((8, 0.6 + 2 * len(shares)), layout="constrained")
    panels = figure.subplots(len(shares), squeeze=False)[:, 0]
    for axes, (stream, values) in zip(panels, shares.items(), strict=True):
        strips = np.split(np.array(values), np.cumsum(granularities)[:-1])
        for row, strip in enumerate(strips):
            edges = np.linspace(0, 1, len(strip) + 1)
            mesh = axes.pcolormesh(edges, [row - 0.5, row + 0.5], strip[None], vmin=0, vmax=max(values), cmap="Blues")
        axes.set_yticks(range(len(granularities)), [f"{count} spans" for count in granularities])
        axes.set(title=stream, xlabel="place in the utterance")
        figure.colorbar(mesh, ax=axes, label="share selected")
    return figure
