"""What the reader of every transcript format returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from r3dg.formats.tables import Cells
from r3dg.records import Cut, Passage


@dataclass(frozen=True)
class Script:
    """A user's transcript.

    It has either cuts, which become the rows, or passages, which are aligned and cut as Whisper's words are.
    """

    cuts: Sequence[Cut] = ()
    passages: Sequence[Passage] = ()
    columns: Sequence[Cells] = ()  # each cut's other cells, if the transcript is a table
    is_free_text: bool = False  # its passages are a document's lines, and some may be headers or notes

    def in_order(self) -> "Script":
        """Returns a copy whose cuts are sorted by their start."""
        order = sorted(range(len(self.cuts)), key=lambda index: self.cuts[index].start)
        cuts = [self.cuts[index] for index in order]
        columns = [self.columns[index] for index in order] if self.columns else []
        return replace(self, cuts=cuts, columns=columns)
