"""A summary as one page for someone who will not open a spreadsheet. It has no script, and loads nothing."""

import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import NamedTuple

from r3dg.formats import findings_charts
from r3dg.formats.display import clock, verdict
from r3dg.formats.findings import Line, in_words
from r3dg.records import Score, Utterance
from r3dg.runtime.progress import printable

TEMPLATE = Path(__file__).parent / "web" / "findings.html"
MOST_BARS, MOST_RECORDINGS = 60, 12  # in the charts
Models = Mapping[str, Sequence[str]]  # with their classes


class Group(NamedTuple):
    title: str
    figures: Line
    quotes: Sequence[Line]


def page(groups: Sequence[Group], models: Models, rows: Sequence[Utterance]) -> str:
    """It gets sent on, so it leaves out the folders that all its recordings lie in."""
    folder = _shared_folder({row.video for row in rows})
    groups = [
        Group(
            title.replace(folder, ""), figures, [one | {"video": one["video"].removeprefix(folder)} for one in quotes]
        )
        for title, figures, quotes in groups
    ]
    recordings: dict[str, list[Utterance]] = defaultdict(list)
    for row in rows:
        recordings[row.video.removeprefix(folder)].append(row)
    talk = _minutes(sum(row.end - row.start for row in rows))
    counts = f"{_counted(len(rows), 'utterance')} from {_counted(len(recordings), 'recording')}"
    return Template(TEMPLATE.read_text("utf-8")).substitute(
        size=f"{counts}, with {talk} of speech.",
        table=_table(groups, models),
        by_group="\n".join(_by_group(groups, models)),
        quotes="\n".join(_quotes(group, models) for group in groups),
        over_time="\n".join(_over_time(recordings, models)),
    )


def _shared_folder(videos: set[str]) -> str:
    """With its last slash. Results may come from another system, so both kinds count."""
    first = min(videos)
    folders = (first[: slash.end()] for slash in re.finditer(r"[/\\]", first))
    return max(
        (folder for folder in folders if len(folder) > 1 and all(video.startswith(folder) for video in videos)),
        default="",
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _minutes(seconds: float) -> str:
    return clock(round(seconds)).removesuffix(".0")


def _text(value: object) -> str:
    return escape(printable(str(value)))


def _chart(svg: str, caption: str) -> str:
    """As an image, in which nothing can run."""
    source = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
    return f'<figure><figcaption>{_text(caption)}</figcaption><img alt="{_text(caption)}" src="{source}"></figure>'


def _table(groups: Sequence[Group], models: Models) -> str:
    def line(tag: str, *cells: object) -> str:
        return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"

    lines = [line("th", "", "Utterances", "Speaking time", *(model.capitalize() for model in models))]
    for title, figures, _ in groups:
        verdicts = (in_words(figures, model, classes) for model, classes in models.items())
        lines.append(line("td", title, figures["utterances"], _minutes(figures["seconds"]), *verdicts))
    return "\n".join(lines)


def _by_group(groups: Sequence[Group], models: Models) -> Iterator[str]:
    titles, lines, _ = zip(*groups[:MOST_BARS], strict=True)
    for model, classes in models.items():
        yield _chart(findings_charts.by_group(titles, lines, model, classes), model.capitalize())
    if len(groups) > MOST_BARS:
        yield f"<p>The charts show the first {MOST_BARS} of {len(groups)} groups. The table has all.</p>"


def _over_time(recordings: Mapping[str, Sequence[Utterance]], models: Models) -> Iterator[str]:
    for video, rows in list(recordings.items())[:MOST_RECORDINGS]:
        for model, classes in models.items():
            if scored := [row for row in rows if row.scores.get(model, Score()).score is not None]:
                yield _chart(findings_charts.over_time(scored, model, classes), f"{video}: {model}")
    if len(recordings) > MOST_RECORDINGS:
        yield f"<p>These are the first {MOST_RECORDINGS} of {len(recordings)} recordings.</p>"


def _quotes(group: Group, models: Models) -> str:
    """A sentence that several models chose is shown once."""
    sentences: dict[object, list[Line]] = defaultdict(list)
    for quote in group.quotes:
        sentences[quote["video"], quote["start"], quote["speaker"]].append(quote)
    quotes = "".join(_quote(by_model, models) for by_model in sentences.values())
    return f"<section><h3>{_text(group.title)}</h3>{quotes or '<p class=soft>Nothing stands out.</p>'}</section>"


def _quote(by_model: Sequence[Line], models: Models) -> str:
    quote = by_model[0]
    verdicts = (
        verdict(Score(one["score"], one["label"], dict.fromkeys(models[one["model"]], 0.0))) for one in by_model
    )
    place = ", ".join(filter(None, [quote["speaker"], quote["video"], clock(quote["start"])[:-2]]))
    place += ", scored by hand" if quote["overruled"] else ""
    before = ": ".join(filter(None, [quote["before_speaker"], quote["before"]]))
    return (
        f'<blockquote data-label="{_text(quote["label"])}">'
        + (f'<p class="soft" dir="auto">{_text(before)}</p>' if before else "")
        + f'<p class="said" dir="auto">{_text(quote["text"])}</p>'
        + f"<footer><b>{_text(', '.join(verdicts))}</b> · {_text(place)}</footer></blockquote>"
    )
