"""The charts of the page of findings, as SVG. A browser draws their text, so any script can be shown."""

import io
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from r3dg.formats.display import clock
from r3dg.formats.findings import SCALE_LIMIT, Line
from r3dg.formats.plots import BLUE, ORANGE, Plot
from r3dg.records import NEUTRAL_BAND, Utterance
from r3dg.runtime.progress import printable

WIDTH_INCHES, LONGEST_NAME = 8, 42
STYLE: Any = {"svg.fonttype": "none", "text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
CLASS_COLOURS = ("#d55e00", "#009e73", "#cc79a7", "#e69f00", "#0072b2", "#56b4e9", "#f0e442")  # Okabe and Ito's
NEUTRAL_COLOUR = "#d0d4da"
LANE_LIMIT = 8  # speakers in a chart over time


def _colours(classes: Sequence[str]) -> dict[str, str]:
    shown = [name for name in classes if name != "neutral"]
    colours = {name: CLASS_COLOURS[number % len(CLASS_COLOURS)] for number, name in enumerate(shown)}
    return {name: colours.get(name, NEUTRAL_COLOUR) for name in classes}


def _side_colour(score: float) -> str:
    return "#9aa2ad" if abs(score) <= NEUTRAL_BAND else BLUE if score > 0 else ORANGE


def _short(name: str) -> str:
    """Paths differ at their ends."""
    name = printable(name)
    return name if len(name) <= LONGEST_NAME else f"…{name[1 - LONGEST_NAME :]}"


def _svg(figure: Plot) -> str:
    with warnings.catch_warnings(action="ignore"):  # of letters that its own font lacks
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
    return text.getvalue()


def _legend(figure: Plot, colours: Mapping[str, str]) -> None:
    patches = [Patch(color=colour) for colour in colours.values()]
    figure.legend(patches, map(printable, colours), loc="outside upper center", ncols=7, frameon=False)


@matplotlib.rc_context(STYLE)
def by_group(titles: Sequence[str], lines: Sequence[Line], model: str, classes: Sequence[str]) -> str:
    """A bar for each group: its mean score with the interval, or each class's share."""
    figure = Plot((WIDTH_INCHES, 1 + 0.34 * len(lines)), layout="constrained")
    axes, colours = figure.subplots(), _colours(classes)
    for place, line in enumerate(lines):
        if line[model] is None:
            continue
        if classes:
            left = 0.0
            for name, colour in colours.items():
                axes.barh(place, share := line[f"{model}_{name}"], left=left, color=colour)
                left += share
        else:
            axes.barh(place, line[model], color=_side_colour(line[model]))
            if line[f"{model}_low"] is not None:
                axes.plot([line[f"{model}_low"], line[f"{model}_high"]], [place, place], color="black", linewidth=1)
    axes.set_yticks(range(len(lines)), map(_short, titles))
    axes.set_ylim(len(lines) - 0.4, -0.6)
    if classes:
        axes.set(xlim=(0, 1), xlabel="share of speaking time")
        axes.xaxis.set_major_formatter("{x:.0%}")
        _legend(figure, colours)
    else:
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.set(
            xlim=(min(-SCALE_LIMIT, axes.get_xlim()[0]), max(SCALE_LIMIT, axes.get_xlim()[1])), xlabel="mean score"
        )
    return _svg(figure)


@matplotlib.rc_context(STYLE)
def over_time(rows: Sequence[Utterance], model: str, classes: Sequence[str]) -> str:
    """One recording, with a lane for each of those who speak most, and a bar for each of their scored rows."""
    by_speaker: dict[str, list[Utterance]] = defaultdict(list)
    for row in rows:
        by_speaker[row.speaker or ""].append(row)
    longest = sorted(by_speaker, key=lambda name: -sum(row.end - row.start for row in by_speaker[name]))[:LANE_LIMIT]
    speakers = [name for name in by_speaker if name in longest]
    figure = Plot((WIDTH_INCHES, 0.9 + (0.4 if classes else 1) * len(speakers)), layout="constrained")
    for name, (axes,) in zip(speakers, figure.subplots(len(speakers), sharex=True, squeeze=False), strict=True):
        _lane(axes, by_speaker[name], model, _colours(classes))
        axes.set_ylabel(_short(name), rotation=0, ha="right", va="center")
    axes.set_xlim(0, max(row.end for row in rows) or 1)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: clock(seconds).removesuffix(".0")))
    if classes:
        _legend(figure, _colours(classes))
    return _svg(figure)


def _lane(axes: Axes, rows: Sequence[Utterance], model: str, colours: Mapping[str, str]) -> None:
    starts, ends = [row.start for row in rows], [row.end for row in rows]
    if colours:
        heights = [1.0] * len(rows)
        fills = [colours.get(row.scores[model].label or "", NEUTRAL_COLOUR) for row in rows]
        axes.set(ylim=(0, 1), yticks=[])
    else:
        heights = [row.scores[model].score or 0 for row in rows]
        fills = [_side_colour(height) for height in heights]
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.set_ylim(min(-SCALE_LIMIT, *heights), max(SCALE_LIMIT, *heights))
    bars = [[(a, 0), (a, top), (b, top), (b, 0)] for a, b, top in zip(starts, ends, heights, strict=True)]
    axes.add_collection(PolyCollection(bars, color=fills, linewidth=0.5))  # far quicker than a bar each
