"""`summary`, of results or of a dataset."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from r3dg.cli import options, printing
from r3dg.errors import UsageError
from r3dg.formats.display import clock
from r3dg.runtime import progress
from r3dg.runtime.outputs import check_outputs

if TYPE_CHECKING:
    from r3dg.api.summary import Summary


@click.command()
@click.argument("sources", nargs=-1, required=True, type=options.PATH)
@click.option("--by", metavar="COLUMN,...", help="video, speaker, language or your table's.  [default: video,speaker]")
@click.option("--every", metavar="LENGTH", help="Also by stretches of time, such as 60s or 5m.")
@click.option(
    "--quotes", type=int, metavar="N", help="The best and worst quotes of each group and model.  [default: 3]"
)
@click.option("-o", "--output", type=options.PATH, help="Write CSV, XLSX, JSON or a page of HTML here.")
@options.as_json
def summary(sources: tuple[Path, ...], output: Path | None, as_json: bool, **settings: Any) -> None:
    """Sum up the results of `run`; or show a dataset's size, quality, label balance and suspect rows.

    \b
      r3dg-pipeline summary scores.csv
      r3dg-pipeline summary scores.csv --by speaker --every 5m -o findings.xlsx
      r3dg-pipeline summary may.csv june.csv -o findings.html
      r3dg-pipeline summary my-dataset
    """
    if len(sources) == 1 and sources[0].is_dir():
        from r3dg.datasets.store import Dataset

        if output or options.given(settings):
            raise UsageError("--by, --every, --quotes and -o go with a file of results, and not with a dataset.")
        (printing.as_json if as_json else printing.outline)(Dataset(sources[0]).summary())
        return
    from r3dg.api.summary import summary as sum_up

    check_outputs(filter(None, [output]), sources)
    found = sum_up(sources, **options.given(settings))
    if output:
        found.save(output)
    elif as_json:
        printing.as_json(found.to_dicts())
    else:
        printing.columns([(*found.groups, "utterances", "talk", *found.models), *_lines(found)])
        for row, quotes in zip(found.rows, found.quotes, strict=True):
            if quotes:
                click.echo("\n" + progress.printable(found.title(row)))
            for quote in quotes:
                click.echo(f"  {progress.printable(found.quoted(quote))}")
                if quote["before"]:
                    said = ": ".join(filter(None, [quote["before_speaker"], quote["before"]]))
                    click.secho(f"      after {progress.printable(said)}", dim=True)


def _lines(found: "Summary") -> Iterator[list[object]]:
    from r3dg.formats.findings import in_words

    for row in found.rows:
        cells: list[object] = [*found.names(row), row["utterances"], clock(row["seconds"])]
        cells += [in_words(row, model, classes) for model, classes in found.models.items()]
        yield cells
