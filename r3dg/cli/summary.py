"""The command `summary`, which sums up results or a dataset."""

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
    given = options.given(settings)
    if len(sources) == 1 and sources[0].is_dir():
        if output or given:
            raise UsageError("--by, --every, --quotes and -o go with a file of results, and not with a dataset.")
        _print_dataset(sources[0], as_json=as_json)
        return
    from r3dg.api.summary import summary as sum_up

    check_outputs([output] if output else [], sources)
    findings = sum_up(sources, **given)
    if output:
        findings.save(output)
    elif as_json:
        printing.as_json(findings.to_dicts())
    else:
        _print_figures(findings)
        _print_quotes(findings)


def _print_dataset(folder: Path, *, as_json: bool) -> None:
    from r3dg.datasets.store import Dataset

    facts = Dataset(folder).summary()
    if as_json:
        printing.as_json(facts)
        return
    labels = {
        split: ", ".join(f"{label} ({count}×)" for label, count in counts.items()) or "none"
        for split, counts in facts["labels"].items()
    }
    printing.outline(facts | {"labels": labels})


def _print_figures(findings: "Summary") -> None:
    from r3dg.formats.findings import describe_figures

    table = [[*findings.groups, "utterances", "talk", *findings.models]]
    for row in findings.rows:
        scores = [describe_figures(row, model, classes) for model, classes in findings.models.items()]
        table.append([*findings.group_cells(row), row["utterances"], clock(row["seconds"]), *scores])
    printing.columns(table)


def _print_quotes(findings: "Summary") -> None:
    for row, quotes in zip(findings.rows, findings.quotes, strict=True):
        if quotes:
            click.echo("\n" + progress.printable(findings.title(row)))
        for quote in quotes:
            click.echo(f"  {progress.printable(findings.format_quote(quote))}")
            said_before = quote["before"]
            if said_before:
                if quote["before_speaker"]:
                    said_before = f"{quote['before_speaker']}: {said_before}"
                click.secho(f"      after {progress.printable(said_before)}", dim=True)
