"""Draws the charts of a summary's page as SVG. The browser draws their text, so it can be in any writing system."""

import io
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from r3dg.formats.display import clock
from r3dg.formats.findings import SCALE_LIMIT, Line
from r3dg.formats.plots import BLUE, ORANGE, Plot
from r3dg.records import NEUTRAL, Utterance, polarity_of
from r3dg.runtime.progress import printable

WIDTH_INCHES = 8
MAX_NAME_LENGTH = 42
STYLE: Any = {"svg.fonttype": "none", "text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
CLASS_COLOURS = ("#d55e00", "#009e73", "#cc79a7", "#e69f00", "#0072b2", "#56b4e9", "#f0e442")  # Okabe and Ito's
NEUTRAL_CLASS_COLOUR = "#d0d4da"
POLARITY_COLOURS = {"positive": BLUE, NEUTRAL: "#9aa2ad", "negative": ORANGE}
MAX_LANES = 8  # speakers in a chart over time


def _class_colours(classes: Sequence[str]) -> dict[str, str]:
    palette = cycle(CLASS_COLOURS)
    return {name: NEUTRAL_CLASS_COLOUR if name == NEUTRAL else next(palette) for name in classes}


def _score_colour(score: float) -> str:
    return POLARITY_COLOURS[polarity_of(float(score))]  # it would take an int for the name of a class


def _shortened(name: str) -> str:
    """Cuts a long name at its start, since paths differ at their ends."""
    name = printable(name)
    if len(name) <= MAX_NAME_LENGTH:
        return name
    return "…" + name[-(MAX_NAME_LENGTH - 1) :]


def _svg(figure: Plot) -> str:
    text = io.StringIO()
    with warnings.catch_warnings(action="ignore"):  # matplotlib warns of letters that its own font lacks
        figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()


def _legend(figure: Plot, colours: Mapping[str, str]) -> None:
    patches = [Patch(color=colour) for colour in colours.values()]
    figure.legend(patches, map(printable, colours), loc="outside upper center", ncols=7, frameon=False)


@matplotlib.rc_context(STYLE)
def by_group(titles: Sequence[str], lines: Sequence[Line], model: str, classes: Sequence[str]) -> str:
    """Draws a bar for each group: its mean score with the interval, or each class's share of the time."""
    figure = Plot((WIDTH_INCHES, 1 + 0.34 * len(lines)), layout="constrained")
    axes = figure.subplots()
    if classes:
        colours = _class_colours(classes)
        _draw_class_shares(axes, lines, model, colours)
        _legend(figure, colours)
    else:
        _draw_means(axes, lines, model)
    axes.set_yticks(range(len(lines)), map(_shortened, titles))
    axes.set_ylim(len(lines) - 0.4, -0.6)  # the first group is at the top
    return _svg(figure)


def _draw_class_shares(axes: Axes, lines: Sequence[Line], model: str, colours: Mapping[str, str]) -> None:
    for position, line in enumerate(lines):
        if line[model] is None:
            continue
        left = 0.0
        for name, colour in colours.items():
            share = line[f"{model}_{name}"]
            axes.barh(position, share, left=left, color=colour)
            left += share
    axes.set(xlim=(0, 1), xlabel="share of speaking time")
    axes.xaxis.set_major_formatter("{x:.0%}")


def _draw_means(axes: Axes, lines: Sequence[Line], model: str) -> None:
    for position, line in enumerate(lines):
        mean, low, high = line[model], line[f"{model}_low"], line[f"{model}_high"]
        if mean is not None:
            axes.barh(position, mean, color=_score_colour(mean))
        if low is not None:
            axes.plot([low, high], [position, position], color="black", linewidth=1)
    axes.axvline(0, color="grey", linewidth=0.8)
    left, right = axes.get_xlim()
    axes.set(xlim=(min(-SCALE_LIMIT, left), max(SCALE_LIMIT, right)), xlabel="mean score")


@matplotlib.rc_context(STYLE)
def over_time(rows: Sequence[Utterance], model: str, classes: Sequence[str]) -> str:
    """Draws one recording's scored rows as bars, in a lane for each of the speakers who talk most."""
    lanes = _lanes(rows)
    colours = _class_colours(classes)
    lane_inches = 0.4 if classes else 1
    figure = Plot((WIDTH_INCHES, 0.9 + lane_inches * len(lanes)), layout="constrained")
    panels = figure.subplots(len(lanes), sharex=True, squeeze=False)[:, 0]
    for axes, (speaker, lane_rows) in zip(panels, lanes.items(), strict=True):
        _draw_lane(axes, lane_rows, model, colours)
        axes.set_ylabel(_shortened(speaker), rotation=0, ha="right", va="center")
    bottom = panels[-1]
    bottom.set_xlim(0, max(row.end for row in rows) or 1)
    bottom.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: clock(seconds).removesuffix(".0")))
    if classes:
        _legend(figure, colours)
    return _svg(figure)


def _lanes(rows: Sequence[Utterance]) -> dict[str, list[Utterance]]:
    """Returns the rows of the speakers who talk most, in the order in which they first speak."""
    by_speaker: dict[str, list[Utterance]] = defaultdict(list)
    for row in rows:
        by_speaker[row.speaker or ""].append(row)
    seconds = {speaker: sum(row.end - row.start for row in spoken) for speaker, spoken in by_speaker.items()}
    shown = sorted(seconds, key=lambda speaker: seconds[speaker], reverse=True)[:MAX_LANES]
    return {speaker: spoken for speaker, spoken in by_speaker.items() if speaker in shown}


def _draw_lane(axes: Axes, rows: Sequence[Utterance], model: str, class_colours: Mapping[str, str]) -> None:
    if class_colours:
        heights = [1.0] * len(rows)
        fills = [class_colours.get(row.scores[model].label or "", NEUTRAL_CLASS_COLOUR) for row in rows]
        axes.set(ylim=(0, 1), yticks=[])
    else:
        heights = [row.scores[model].score or 0 for row in rows]
        fills = [_score_colour(height) for height in heights]
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.set_ylim(min(-SCALE_LIMIT, *heights), max(SCALE_LIMIT, *heights))
    bars = [
        [(row.start, 0), (row.start, height), (row.end, height), (row.end, 0)]
        for row, height in zip(rows, heights, strict=True)
    ]
    axes.add_collection(PolyCollection(bars, color=fills, linewidth=0.5))  # far quicker than drawing each bar
