"""Sums up results by group, as a table of figures with quotes."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from r3dg.errors import DataError, UsageError
from r3dg.formats.display import clock, verdict
from r3dg.formats.findings import Line, figures, grouped
from r3dg.formats.joining import joined
from r3dg.formats.layout import Layout, as_json
from r3dg.formats.quotes import Conversations, Quote, is_edited
from r3dg.formats.saved_results import read_results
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
    """The figures and the quotes of each group of utterances, such as those of each speaker in each video."""

    rows: list[Line]  # one for each group
    quotes: list[list[Line]]  # for each row
    groups: tuple[str, ...]  # the columns that say which group a row is
    models: dict[str, tuple[str, ...]]  # each model's classes, if it has any
    stretches: bool = False  # the groups are also stretches of time, and their last two columns are "from" and "to"
    utterances: Sequence[Utterance] = field(default=(), compare=False, repr=False)
    sources: Sequence[Path] = field(default=(), compare=False, repr=False)  # the files that they were read from

    def to_pandas(self) -> "pandas.DataFrame":
        """Returns the rows, without their quotes."""
        import pandas

        return pandas.DataFrame(self.rows)

    def to_dicts(self) -> list[Line]:
        """Returns the rows, each with its quotes under the key "quotes"."""
        return [row | {"quotes": quotes} for row, quotes in zip(self.rows, self.quotes, strict=True)]

    def save(self, path: str | Path) -> None:
        """Writes CSV, XLSX, JSON or an HTML page, by the path's suffix.

        CSV has the quotes in its last columns, and XLSX on a sheet of their own.
        """
        path = Path(path)
        suffix = ".csv" if is_stream(path) else path.suffix.lower()
        if suffix not in SUFFIXES:
            raise UsageError(f"A summary is written as {', '.join(SUFFIXES)}, not as {path.name}.")
        check_outputs([path], self.sources)
        with writing(path) as scratch:
            if suffix == ".json":
                scratch.write_text(as_json(self.to_dicts()), "utf-8", "backslashreplace")
            elif suffix == ".html":
                scratch.write_text(self._html(), "utf-8", "backslashreplace")
            elif suffix == ".xlsx":
                self._write_xlsx(scratch)
            else:
                self._write_csv(scratch)

    def _html(self) -> str:
        from r3dg.formats.findings_page import Group, page

        groups = [Group(self.title(row), row, quotes) for row, quotes in zip(self.rows, self.quotes, strict=True)]
        return page(groups, self.models, self.utterances)

    def _write_xlsx(self, path: Path) -> None:
        from r3dg.formats.spreadsheets import write_sheets

        quote_rows = []
        for row, quotes in zip(self.rows, self.quotes, strict=True):
            group_cells = {column: row[column] for column in self.groups}
            quote_rows += [group_cells | quote for quote in quotes]
        sheets = {"Summary": _as_table(self.rows)}
        if quote_rows:
            sheets["Quotes"] = _as_table(quote_rows)
        write_sheets(path, sheets)

    def _write_csv(self, path: Path) -> None:
        rows = []
        for row, quotes in zip(self.rows, self.quotes, strict=True):
            quote_cells = {f"quote_{number}": self.format_quote(quote) for number, quote in enumerate(quotes, 1)}
            rows.append(row | quote_cells)
        with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
            write_rows(file, _as_table(rows))

    def group_cells(self, row: Line) -> list[str]:
        """Returns the cells that say which group a row is, as text for a reader."""
        cells = []
        for column in self.groups:
            if self.stretches and column in ("from", "to"):
                cells.append(clock(row[column])[:-2])  # without the tenths of a second
            else:
                cells.append(row[column] or "-")
        return cells

    def title(self, row: Line) -> str:
        """Returns the heading of a row's group, such as "talk.mp4, S1, 0:00 to 5:00"."""
        cells = self.group_cells(row)
        if self.stretches:
            *cells, start, end = cells
            cells.append(f"{start} to {end}")
        return ", ".join(cells) or "All"

    def format_quote(self, quote: Line) -> str:
        """Returns a quote as one line: where it was said, its score and its text."""
        # `verdict` only asks of the probabilities whether the model has classes.
        probabilities = dict.fromkeys(self.models[quote["model"]], 0.0)
        score = Score(quote["score"], quote["label"], probabilities)
        place = [quote[column] for column in ("video", "speaker") if column not in self.groups and quote[column]]
        place.append(clock(quote["start"]))
        return f"{' '.join(place)} ({verdict(score)}) {quote['text']}"


def _as_table(rows: Sequence[Line]) -> list[list[object]]:
    """Returns a header with every column of any row, and then each row's cells."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    table: list[list[object]] = [list(columns)]
    for row in rows:
        table.append([row.get(column) for column in columns])
    return table


def summary(
    results: File | Iterable[File] | Iterable[Utterance],
    *,
    by: str | Sequence[str] = ("video", "speaker"),
    every: str | float | None = None,
    quotes: int = 3,
) -> Summary:
    """Sums up results, or files of results, for each group of utterances.

    `by` names what to group by: video, speaker, language or columns of the input table.
    `every` also groups by stretches of time of this length: a number of seconds, or a text such as "90s" or "5m".
    `quotes` is the number of quotes for each group and model.
    """
    given = [results] if isinstance(results, str | os.PathLike) else list(results)
    sources = [Path(item) for item in given if not isinstance(item, Utterance)]
    utterances = [item for item in given if isinstance(item, Utterance)] + _read_utterances(sources)
    layout = _layout_of_scored_models(utterances)

    if quotes < 0:
        raise UsageError(f"--quotes must be 0 or more, not {quotes}.")
    group_columns = _parse_by(by)
    stretch_seconds = _parse_every(every)
    clashing = set(group_columns) & figures([], layout).keys()
    if clashing:
        raise UsageError(f"--by {min(clashing)} is also a column of the summary. Rename yours.")

    groups = list(grouped(utterances, group_columns, stretch_seconds))
    conversations = Conversations(utterances)
    rows, quotes_by_row = [], []
    for group_cells, shares in groups:
        rows.append(group_cells | figures(shares, layout))
        members = [share.row for share in shares]
        chosen = [quote for model in layout.models for quote in conversations.quotes(members, model, quotes)]
        quotes_by_row.append([_quote_cells(quote) for quote in chosen])

    first_group_cells, _ = groups[0]
    return Summary(
        rows=rows,
        quotes=quotes_by_row,
        groups=tuple(first_group_cells),
        models={model: tuple(classes) for model, classes in layout.models.items()},
        stretches=stretch_seconds is not None,
        utterances=utterances,
        sources=sources,
    )


def _read_utterances(sources: Sequence[Path]) -> list[Utterance]:
    saved_rows = [saved for path in sources for saved in read_results(path)]
    edited_places = [saved.place for saved in saved_rows if is_edited(saved.row)]
    if edited_places:
        progress.log.warning(
            "The text of %s was changed after scoring, first in %s. Such rows have their old scores or none, "
            "and are not quoted. `run` the table to score them.",
            progress.counted(len(edited_places), "row"),
            edited_places[0],
        )
    return joined(saved_rows)


def _layout_of_scored_models(utterances: Sequence[Utterance]) -> Layout:
    """Returns the layout of the utterances, with only the models that gave at least one of them a score."""
    layout = Layout.of({}, [], utterances)
    scored_models = {model for row in utterances for model, score in row.scores.items() if score.score is not None}
    if not scored_models:
        if any(reading for row in utterances for reading in row.readings.values()):
            raise DataError("There are no scores to sum up, since no words were read. `--model arousal` needs none.")
        raise DataError("There are no scores to sum up. If you have corrected the table, `run` it first.")
    models = {model: classes for model, classes in layout.models.items() if model in scored_models}
    return replace(layout, models=models)


def _quote_cells(quote: Quote) -> Line:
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


def _parse_by(by: str | Sequence[str]) -> list[str]:
    """Returns the columns to group by, in lower case. "recording" is another name for "video"."""
    typed = by.split(",") if isinstance(by, str) else by
    columns = [name.strip().lower() for name in typed if name.strip()]
    return ["video" if column == "recording" else column for column in columns]


def _parse_every(every: str | float | None) -> float | None:
    """Returns the length of a stretch in seconds."""
    if every is None:
        return None
    match = re.fullmatch(r"(?P<number>\d+\.?\d*) ?(?P<unit>s|m|min|h|)", str(every).strip().lower())
    if match:
        seconds = float(match["number"]) * UNIT_SECONDS[match["unit"]]
        if seconds >= SHORTEST_STRETCH_SECONDS:
            return seconds
    raise UsageError(f"--every takes a length of 1 s or more, such as 60s or 5m, not {every!r}.")
