"""`summary`: from results to a table of findings, with quotes."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from r3dg.errors import DataError, UsageError
from r3dg.formats.display import clock, verdict
from r3dg.formats.findings import Line, Share, figures, grouped
from r3dg.formats.joining import joined
from r3dg.formats.layout import Layout, as_json
from r3dg.formats.quotes import Conversations, Quote, is_edited
from r3dg.formats.scored import read_results
from r3dg.formats.tables import write_rows
from r3dg.records import Score, Utterance
from r3dg.runtime import progress
from r3dg.runtime.files import is_stream
from r3dg.runtime.outputs import check_outputs, writing

if TYPE_CHECKING:
    import pandas

UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
SHORTEST_STRETCH_SECONDS = 1
SUFFIXES = (".csv", ".xlsx", ".json", ".html")
File = str | os.PathLike[str]


@dataclass(frozen=True)
class Summary:
    rows: list[Line]  # one for each group
    quotes: list[list[Line]]  # for each of those
    groups: tuple[str, ...]  # the columns that say which group a row is
    models: dict[str, tuple[str, ...]]  # with their classes
    stretches: bool = False  # the groups' last two columns are times
    utterances: Sequence[Utterance] = field(default=(), compare=False, repr=False)
    sources: Sequence[Path] = field(default=(), compare=False, repr=False)  # the files that they were read from

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(self.rows)

    def to_dicts(self) -> list[Line]:
        return [row | {"quotes": quotes} for row, quotes in zip(self.rows, self.quotes, strict=True)]

    def save(self, path: str | Path) -> None:
        """As CSV, with the quotes in the last columns; as XLSX, with a sheet for them; as JSON; or as an HTML page."""
        path = Path(path)
        if (suffix := ".csv" if is_stream(path) else path.suffix.lower()) not in SUFFIXES:
            raise UsageError(f"A summary is written as {', '.join(SUFFIXES)}, not as {path.name}.")
        check_outputs([path], self.sources)
        with writing(path) as scratch:
            if suffix == ".json":
                scratch.write_text(as_json(self.to_dicts()), "utf-8", "backslashreplace")
            elif suffix == ".html":
                scratch.write_text(self._page(), "utf-8", "backslashreplace")
            elif suffix == ".xlsx":
                from r3dg.formats.spreadsheets import write_sheets

                quotes = [
                    {name: row[name] for name in self.groups} | quote
                    for row, own in zip(self.rows, self.quotes, strict=True)
                    for quote in own
                ]
                write_sheets(scratch, {"Summary": _table(self.rows)} | ({"Quotes": _table(quotes)} if quotes else {}))
            else:
                rows = [
                    row | {f"quote_{number}": self.quoted(quote) for number, quote in enumerate(own, 1)}
                    for row, own in zip(self.rows, self.quotes, strict=True)
                ]
                with scratch.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
                    write_rows(file, _table(rows))

    def _page(self) -> str:
        from r3dg.formats.findings_page import Group, page

        groups = [Group(self.title(row), row, quotes) for row, quotes in zip(self.rows, self.quotes, strict=True)]
        return page(groups, self.models, self.utterances)

    def names(self, row: Line) -> list[str]:
        """A row's cells that say which group it is, for reading."""
        times = ("from", "to") if self.stretches else ()
        return [clock(row[name])[:-2] if name in times else row[name] or "-" for name in self.groups]

    def title(self, row: Line) -> str:
        names = self.names(row)
        if self.stretches:
            names[-2:] = [" to ".join(names[-2:])]
        return ", ".join(names) or "All"

    def quoted(self, quote: Line) -> str:
        score = Score(quote["score"], quote["label"], dict.fromkeys(self.models[quote["model"]], 0.0))
        where = [quote[name] for name in ("video", "speaker") if name not in self.groups and quote[name]]
        return f"{' '.join([*where, clock(quote['start'])])} ({verdict(score)}) {quote['text']}"


def _table(rows: Sequence[Line]) -> list[list[object]]:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    return [list(columns), *([row.get(name) for name in columns] for row in rows)]


def summary(
    results: File | Iterable[File] | Iterable[Utterance],
    *,
    by: str | Sequence[str] = ("video", "speaker"),
    every: str | float | None = None,
    quotes: int = 3,
) -> Summary:
    """Sums up results, or files of them.

    `by` names video, speaker, language or columns of the input table. `every` is seconds, or such as "90s" or "5m".
    `quotes` is their number for each group and model.
    """
    given = [results] if isinstance(results, str | os.PathLike) else list(results)
    sources = [Path(one) for one in given if not isinstance(one, Utterance)]
    rows = [one for one in given if isinstance(one, Utterance)] + _read(sources)
    layout = Layout.of({}, [], rows)
    scored = {model for row in rows for model, score in row.scores.items() if score.score is not None}
    layout = replace(layout, models={model: classes for model, classes in layout.models.items() if model in scored})
    if not scored:
        if any(reading for row in rows for reading in row.readings.values()):
            raise DataError("There are no scores to sum up, since no words were read. `--model arousal` needs none.")
        raise DataError("There are no scores to sum up. If you have corrected the table, `run` it first.")
    if quotes < 0:
        raise UsageError(f"--quotes must be 0 or more, not {quotes}.")
    names = [name.strip().lower() for name in (by.split(",") if isinstance(by, str) else by) if name.strip()]
    names, seconds = ["video" if name == "recording" else name for name in names], _seconds(every)
    if taken := set(names) & figures([], layout).keys():
        raise UsageError(f"--by {min(taken)} is also a column of the summary. Rename yours.")
    groups, conversations = list(grouped(rows, names, seconds)), Conversations(rows)

    def quotes_of(shares: Sequence[Share]) -> list[Line]:
        own = [share.row for share in shares]
        return [_quote(quote) for model in layout.models for quote in conversations.quotes(own, model, quotes)]

    return Summary(
        [own | figures(shares, layout) for own, shares in groups],
        [quotes_of(shares) for _, shares in groups],
        tuple(groups[0][0]),
        {model: tuple(classes) for model, classes in layout.models.items()},
        stretches=bool(seconds),
        utterances=rows,
        sources=sources,
    )


def _read(sources: Sequence[Path]) -> list[Utterance]:
    saved = [one for path in sources for one in read_results(path)]
    if edited := [one.place for one in saved if is_edited(one.row)]:
        progress.log.warning(
            "%d text(s) were changed after scoring, first in %s. They have their old scores or none, "
            "and are not quoted. "
            "`run` the table to score them.",
            len(edited),
            edited[0],
        )
    return joined(saved)


def _quote(quote: Quote) -> Line:
    row, sentence, before = quote.row, quote.sentence, quote.before
    return {
        "video": row.video,
        "speaker": row.speaker,
        "start": sentence.rows[0].start,
        "end": sentence.rows[-1].end,
        "model": quote.model,
        "score": row.scores[quote.model].score,
        "label": row.scores[quote.model].label,
        "text": sentence.text,
        "overruled": "overruled" in row.flags,
        "before": before.text if before else None,
        "before_speaker": before.rows[0].speaker if before else None,
    }


def _seconds(every: str | float | None) -> float | None:
    if every is None:
        return None
    match = re.fullmatch(r"(\d+\.?\d*) ?(s|m|min|h|)", str(every).strip().lower())
    if not match or (seconds := float(match[1]) * UNIT_SECONDS[match[2]]) < SHORTEST_STRETCH_SECONDS:
        raise UsageError(f"--every takes a length of 1 s or more, such as 60s or 5m, not {every!r}.")
    return seconds
