"""Results as a table in a notebook."""

from collections.abc import Sequence
from html import escape

from r3dg.formats.display import all_readings, clock, verdicts
from r3dg.formats.layout import Layout
from r3dg.records import Utterance

SHOWN = 50


def table(utterances: Sequence[Utterance], layout: Layout) -> str:
    def line(tag: str, *cells: str) -> str:
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"

    lines = [line("th", "video", "start", "end", "score", "readings", "speaker", "text", "flags")]
    for row in utterances[:SHOWN]:
        place = row.video, clock(row.start), clock(row.end)
        scores = verdicts(row), all_readings(row, layout.models)
        lines.append(line("td", *place, *scores, row.speaker or "", row.text, ", ".join(row.flags)))
    rest = f"<p>and {len(utterances) - SHOWN} more</p>" if len(utterances) > SHOWN else ""
    return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(lines)}</table>{rest}'
