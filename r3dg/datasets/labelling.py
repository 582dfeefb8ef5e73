"""`labels page`: a dataset in the report's page, to be labelled by ear and eye."""

from collections.abc import Sequence
from pathlib import Path

from r3dg.datasets.labels import REJECTED, Label
from r3dg.datasets.store import Dataset
from r3dg.errors import DataError, UsageError
from r3dg.formats import report
from r3dg.formats.output import put
from r3dg.formats.tables import Row
from r3dg.runtime import progress
from r3dg.runtime.outputs import check_outputs

SENTIMENT = ("-3", "-2", "-1", "0", "1", "2", "3")
MOST_CHOICES = 10  # one for each digit


def write_page(folder: str | Path, page: str | Path, *, labels: Sequence[str | float] = ()) -> int:
    """Returns the number of utterances. `labels` are the choices; by default the dataset's classes, or -3 to 3."""
    dataset, page = Dataset(folder), Path(page)
    if page.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"The page is HTML. Name it {page.with_suffix('.html')}.")
    check_outputs([page])
    if not dataset.rows:
        raise DataError(f"{folder} has no utterances to label.")
    classes = sorted({row["label"] for row in dataset.rows if isinstance(row["label"], str)})
    choices = list(dict.fromkeys(str(label).strip() for label in labels or classes or SENTIMENT))
    _check_choices(choices, dataset.column("label"))
    if missing := [path for path in dict.fromkeys(dataset.column("path")) if not Path(path).is_file()]:
        progress.log.warning(
            "%d recording(s) are not where `extract` read them, such as %s. Run this in the same folder.",
            len(missing),
            missing[0],
        )
    put(report.labelling_page(dataset.folder.resolve().name, dataset.rows, choices, page.parent), page)
    return len(dataset.rows)


def _check_choices(choices: Sequence[str], known: Sequence[Label | None]) -> None:
    """All that `labels read` would object to is refused now, before anyone has labelled."""
    if not 2 <= len(choices) <= MOST_CHOICES:
        raise UsageError(f"--labels takes 2 to {MOST_CHOICES} names or numbers.")
    if any(choice.lower() in (REJECTED, "rejected") for choice in choices):
        raise UsageError(f"--labels cannot have {REJECTED}, which the key X always gives.")
    read = {choice: Row(Path(), 0, {"label": choice}, False, {}).label() for choice in choices}
    if empty := [choice for choice, label in read.items() if label is None]:
        raise UsageError(f"--labels cannot have {empty[0]!r}, which a table means as empty. The key X rejects a line.")
    if len({label.lower() if isinstance(label, str) else label for label in read.values()}) < len(choices):
        raise UsageError("--labels has one label twice, in two spellings.")
    if len(set(map(type, read.values()))) > 1:
        raise UsageError(
            "--labels must be all numbers or all names. For an utterance that is unclear, the key X rejects."
        )
    if len({type(label) for label in (*read.values(), *known) if label is not None}) > 1:
        raise UsageError("--labels must be numbers if the dataset's labels are, and names if they are names.")
