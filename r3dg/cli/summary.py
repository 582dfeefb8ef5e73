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
    from r3dg.pipeline.summary import Summary

SHOWN_CLASSES = 3


@click.command()
@click.argument("source", type=options.PATH)
@click.option("--by", metavar="COLUMN,...", help="video, speaker, language or your table's.  [default: video,speaker]")
@click.option("--every", metavar="LENGTH", help="Also by stretches of time, such as 60s or 5m.")
@click.option("--quotes", type=int, metavar="N", help="The strongest utterances of each group and model.  [default: 3]")
@click.option("-o", "--output", type=options.PATH, help="Write CSV, XLSX or JSON here.")
@options.as_json
def summary(source: Path, output: Path | None, as_json: bool, **settings: Any) -> None:
    """Sum up the results of `run`; or show a dataset's size, quality, label balance and suspect rows.

    \b
      r3dg-pipeline summary scores.csv
      r3dg-pipeline summary scores.csv --by speaker --every 5m -o findings.xlsx
      r3dg-pipeline summary my-dataset
    """
    if source.is_dir():
        from r3dg.datasets.store import Dataset

        if output or options.given(settings):
            raise UsageError("--by, --every, --quotes and -o go with a file of results, and not with a dataset.")
        (printing.as_json if as_json else printing.outline)(Dataset(source).summary())
        return
    from r3dg.pipeline.summary import summary as sum_up

    check_outputs(filter(None, [output]), [source])
    found = sum_up(source, **options.given(settings))
    if output:
        found.save(output)
    elif as_json:
        printing.as_json(found.to_dicts())
    else:
        printing.columns([(*found.groups, "utterances", "talk", *found.models), *_lines(found)])
        for row, quotes in zip(found.rows, found.quotes, strict=True):
            if quotes:
                click.echo("\n" + progress.printable(", ".join(_group(row, found))))
            for quote in quotes:
                click.echo(f"  {progress.printable(found.quoted(quote))}")


def _group(row: dict[str, Any], found: "Summary") -> list[str]:
    return [clock(row[name])[:-2] if name in ("from", "to") else row[name] or "-" for name in found.groups]


def _lines(found: "Summary") -> Iterator[list[object]]:
    for row in found.rows:
        cells: list[object] = [*_group(row, found), row["utterances"], clock(row["seconds"])]
        for model, classes in found.models.items():
            if row[model] is None:
                cells.append("no score")
            elif classes:
                shares = sorted(((row[f"{model}_{name}"], name) for name in classes), reverse=True)[:SHOWN_CLASSES]
                cells.append(", ".join(f"{share:.0%} {name}" for share, name in shares if share))
            else:
                low, high = row[f"{model}_low"], row[f"{model}_high"]
                cells.append(f"{row[model]:+z.2f}" + ("" if low is None else f" ({low:+z.2f} to {high:+z.2f})"))
        yield cells
