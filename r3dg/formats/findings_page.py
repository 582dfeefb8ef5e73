"""Writes a summary as one page, for someone who will not open a spreadsheet. It has no script, and loads nothing."""

import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import NamedTuple

from r3dg.formats import findings_charts
from r3dg.formats.display import clock, join_filled, verdict
from r3dg.formats.findings import Line, describe_figures, has_score
from r3dg.records import Score, Utterance
from r3dg.runtime.progress import counted, printable

TEMPLATE = Path(__file__).parent / "web" / "findings.html"
MAX_BARS = 60  # in a chart by group
MAX_RECORDINGS = 12  # that get a chart over time
Models = Mapping[str, Sequence[str]]  # with their classes


class Group(NamedTuple):
    """One row of the summary, with its quotes."""

    title: str
    figures: Line
    quotes: Sequence[Line]


def page(groups: Sequence[Group], models: Models, rows: Sequence[Utterance]) -> str:
    """Returns the page's HTML. It gets shared, so it leaves out the folders that all its recordings lie in."""
    folder = _shared_folder({row.video for row in rows})
    groups = [_without_folder(group, folder) for group in groups]
    recordings: dict[str, list[Utterance]] = defaultdict(list)
    for row in rows:
        recordings[row.video.removeprefix(folder)].append(row)
    speaking_time = _duration(sum(row.end - row.start for row in rows))
    counts = f"{counted(len(rows), 'utterance')} from {counted(len(recordings), 'recording')}"
    return Template(TEMPLATE.read_text("utf-8")).substitute(
        size=f"{counts}, with {speaking_time} of speech.",
        table=_table(groups, models),
        by_group="\n".join(_by_group(groups, models)),
        quotes="\n".join(_quotes(group, models) for group in groups),
        over_time="\n".join(_over_time(recordings, models)),
    )


def _shared_folder(videos: set[str]) -> str:
    """Returns the deepest folder that holds all the videos, with its last slash, or "" if that is only the root.

    Results may come from another operating system, so both kinds of slash count.
    """
    first = min(videos)
    shared = ""
    for slash in re.finditer(r"[/\\]", first):
        folder = first[: slash.end()]
        if len(folder) > 1 and all(video.startswith(folder) for video in videos):
            shared = folder
    return shared


def _without_folder(group: Group, folder: str) -> Group:
    quotes = [quote | {"video": quote["video"].removeprefix(folder)} for quote in group.quotes]
    return Group(group.title.replace(folder, ""), group.figures, quotes)


def _duration(seconds: float) -> str:
    return clock(round(seconds)).removesuffix(".0")


def _escaped(value: object) -> str:
    return escape(printable(str(value)))


def _chart(svg: str, caption: str) -> str:
    """Embeds a chart as an image, in which no script can run."""
    source = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
    return (
        f'<figure><figcaption>{_escaped(caption)}</figcaption><img alt="{_escaped(caption)}" src="{source}"></figure>'
    )


def _table_row(tag: str, *cells: object) -> str:
    content = "".join(f"<{tag}>{_escaped(cell)}</{tag}>" for cell in cells)
    return f"<tr>{content}</tr>"


def _table(groups: Sequence[Group], models: Models) -> str:
    model_titles = [model.capitalize() for model in models]
    lines = [_table_row("th", "", "Utterances", "Speaking time", *model_titles)]
    for title, figures, _ in groups:
        verdicts = [describe_figures(figures, model, classes) for model, classes in models.items()]
        lines.append(_table_row("td", title, figures["utterances"], _duration(figures["seconds"]), *verdicts))
    return "\n".join(lines)


def _by_group(groups: Sequence[Group], models: Models) -> Iterator[str]:
    titles = [group.title for group in groups[:MAX_BARS]]
    lines = [group.figures for group in groups[:MAX_BARS]]
    for model, classes in models.items():
        yield _chart(findings_charts.by_group(titles, lines, model, classes), model.capitalize())
    if len(groups) > MAX_BARS:
        yield f"<p>The charts show the first {MAX_BARS} of {len(groups)} groups. The table has all.</p>"


def _over_time(recordings: Mapping[str, Sequence[Utterance]], models: Models) -> Iterator[str]:
    for video, rows in list(recordings.items())[:MAX_RECORDINGS]:
        for model, classes in models.items():
            if scored := [row for row in rows if has_score(row, model)]:
                yield _chart(findings_charts.over_time(scored, model, classes), f"{video}: {model}")
    if len(recordings) > MAX_RECORDINGS:
        yield f"<p>These are the first {MAX_RECORDINGS} of {len(recordings)} recordings.</p>"


def _quotes(group: Group, models: Models) -> str:
    """Returns a group's section of quotes. A sentence that several models chose is shown once."""
    sentences: dict[object, list[Line]] = defaultdict(list)
    for quote in group.quotes:
        sentences[quote["video"], quote["start"], quote["speaker"]].append(quote)
    quotes = "".join(_quote(by_model, models) for by_model in sentences.values())
    return f"<section><h3>{_escaped(group.title)}</h3>{quotes or '<p class=soft>Nothing stands out.</p>'}</section>"


def _quote(by_model: Sequence[Line], models: Models) -> str:
    """Returns one sentence's HTML. `by_model` has its quote from each model that chose it."""
    quote = by_model[0]
    verdicts = []
    for choice in by_model:
        # `verdict` only asks whether there are probabilities, so zeros will do.
        probabilities = dict.fromkeys(models[choice["model"]], 0.0)
        verdicts.append(verdict(Score(choice["score"], choice["label"], probabilities)))
    time, _, _tenths = clock(quote["start"]).partition(".")
    source = join_filled(", ", quote["speaker"], quote["video"], time)
    if quote["overruled"]:
        source += ", scored by hand"

    parts = [f'<blockquote data-label="{_escaped(quote["label"])}">']
    if before := join_filled(": ", quote["before_speaker"], quote["before"]):
        parts.append(f'<p class="soft" dir="auto">{_escaped(before)}</p>')
    parts.append(f'<p class="said" dir="auto">{_escaped(quote["text"])}</p>')
    parts.append(f"<footer><b>{_escaped(', '.join(verdicts))}</b> · {_escaped(source)}</footer></blockquote>")
    return "".join(parts)
