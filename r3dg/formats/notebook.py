"""Results as a table in a notebook."""

from collections.abc import Sequence
from html import escape

from r3dg.formats.display import clock, verdicts
from r3dg.records import Utterance

SHOWN = 50


def table(utterances: Sequence[Utterance]) -> str:
    def line(tag: str, *cells: str) -> str:
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"

    lines = [line("th", "video", "start", "end", "score", "speaker", "text", "flags")]
    lines += [
        line("td", r.video, clock(r.start), clock(r.end), verdicts(r), r.speaker or "", r.text, ", ".join(r.flags))
        for r in utterances[:SHOWN]
    ]
    rest = f"<p>and {len(utterances) - SHOWN} more</p>" if len(utterances) > SHOWN else ""
    return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(lines)}</table>{rest}'
