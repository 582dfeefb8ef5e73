"""Shows results as a table in a notebook."""

from collections.abc import Sequence
from html import escape

from r3dg.formats.display import all_readings, clock, verdicts
from r3dg.formats.layout import Layout
from r3dg.records import Utterance

MAX_ROWS = 50
HEADER = ("video", "start", "end", "score", "readings", "speaker", "text", "flags")


def table(utterances: Sequence[Utterance], layout: Layout) -> str:
    """Returns the first rows as HTML. The table's CSS classes keep dollar signs from being read as formulas."""
    lines = [_table_row("th", HEADER)]
    for row in utterances[:MAX_ROWS]:
        cells = (
            row.video,
            clock(row.start),
            clock(row.end),
            verdicts(row),
            all_readings(row, layout.models),
            row.speaker or "",
            row.text,
            ", ".join(row.flags),
        )
        lines.append(_table_row("td", cells))
    html = f'<table class="tex2jax_ignore mathjax_ignore">{"".join(lines)}</table>'
    if len(utterances) > MAX_ROWS:
        html += f"<p>and {len(utterances) - MAX_ROWS} more</p>"
    return html


def _table_row(tag: str, cells: Sequence[str]) -> str:
    content = "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells)
    return f"<tr>{content}</tr>"
