"""`labels page`: a web page that plays each utterance of a dataset and takes its label."""

from collections.abc import Sequence
from pathlib import Path

from r3dg.datasets.labels import REJECTED, REJECTED_SPELLINGS
from r3dg.datasets.rows import Label
from r3dg.datasets.store import Dataset
from r3dg.errors import DataError, UsageError
from r3dg.formats import report
from r3dg.formats.output import put
from r3dg.formats.tables import Row
from r3dg.runtime import progress
from r3dg.runtime.outputs import check_outputs

SENTIMENT_CHOICES = ("-3", "-2", "-1", "0", "1", "2", "3")
MAX_CHOICES = 10  # one for each digit key


def write_page(folder: str | Path, page: str | Path, *, labels: Sequence[str | float] = ()) -> int:
    """Writes the page, and returns its number of utterances.

    `labels` are the choices. By default they are the dataset's classes, or else -3 to 3.
    """
    dataset = Dataset(folder)
    page = Path(page)
    if page.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"The page is HTML. Name it {page.with_suffix('.html')}.")
    check_outputs([page])
    rows = dataset.records_without_words
    if not rows:
        raise DataError(f"{folder} has no utterances to label.")

    classes = sorted({row.label for row in rows if isinstance(row.label, str)})
    offered = labels or classes or SENTIMENT_CHOICES
    choices = list(dict.fromkeys(str(label).strip() for label in offered))
    _check_choices(choices, [row.label for row in rows])
    paths = dict.fromkeys(row.path for row in rows)
    missing = [path for path in paths if not Path(path).is_file()]
    if missing:
        progress.log.warning(
            "%s cannot be found, such as %s. Run this in the folder in which you ran `extract`.",
            progress.counted(len(missing), "recording"),
            missing[0],
        )
    name = dataset.folder.resolve().name
    put(report.labelling_page(name, [row.to_dict() for row in rows], choices, page.parent), page)
    return len(rows)


def _check_choices(choices: Sequence[str], dataset_labels: Sequence[Label | None]) -> None:
    """Refuses choices that `labels read` would refuse, before anyone has spent time labelling."""
    if not 2 <= len(choices) <= MAX_CHOICES:
        raise UsageError(f"--labels takes 2 to {MAX_CHOICES} names or numbers.")
    if any(choice.lower() in REJECTED_SPELLINGS for choice in choices):
        raise UsageError(f"--labels cannot have {REJECTED}, which the key X always gives.")
    labels = [_read_as_cell(choice) for choice in choices]
    if None in labels:
        empty = choices[labels.index(None)]
        raise UsageError(f"--labels cannot have {empty!r}, which a table means as empty. The key X rejects a line.")
    distinct = {label.lower() if isinstance(label, str) else label for label in labels}
    if len(distinct) < len(choices):
        raise UsageError("--labels has one label twice, in two spellings.")
    kinds = {type(label) for label in labels}
    if len(kinds) > 1:
        raise UsageError(
            "--labels must be all numbers or all names. For an utterance that is unclear, the key X rejects."
        )
    if any(label is not None and type(label) not in kinds for label in dataset_labels):
        raise UsageError("--labels must be numbers if the dataset's labels are, and names if they are names.")


def _read_as_cell(choice: str) -> Label | None:
    """Returns the label that a choice will give when it is read back from a sheet."""
    return Row(Path(), 0, {"label": choice}, False, {}).label()
