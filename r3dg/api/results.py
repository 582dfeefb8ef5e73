"""`Results`, the scored utterances that `run` returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from r3dg.formats.layout import Layout, Provenance
from r3dg.records import Recording, Utterance
from r3dg.runtime.progress import counted

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

    from r3dg.api.summary import Summary


@dataclass(frozen=True)
class Results(Sequence[Utterance]):
    """A sequence of every recording's utterances, in the order of the inputs."""

    recordings: tuple[Recording, ...]
    provenance: Provenance = field(default_factory=dict, compare=False)  # the version, models and recipe that made them

    @cached_property
    def utterances(self) -> list[Utterance]:
        return [utterance for recording in self.recordings for utterance in recording.utterances]

    @property
    def failures(self) -> list[Recording]:
        """The recordings that could not be scored. Each has its `error`."""
        return [recording for recording in self.recordings if recording.error]

    def __len__(self) -> int:
        return len(self.utterances)

    def __iter__(self) -> Iterator[Utterance]:
        return iter(self.utterances)

    @overload
    def __getitem__(self, index: int) -> Utterance: ...
    @overload
    def __getitem__(self, index: slice) -> list[Utterance]: ...
    def __getitem__(self, index: int | slice) -> Utterance | list[Utterance]:
        return self.utterances[index]

    def __repr__(self) -> str:
        utterances, recordings = counted(len(self), "utterance"), counted(len(self.recordings), "recording")
        return f"Results({utterances}, {recordings}, {len(self.failures)} failed)"

    def save(self, path: str | Path, format: str | None = None, *, plain: bool = False) -> None:
        """Writes the results in any format of the command line, by default the one that the suffix names.

        `plain` leaves the columns that hold JSON, such as `words`, out of CSV and XLSX.
        """
        from r3dg.formats.output import Output

        events = (event for recording in self.recordings for event in recording.events())
        videos = [recording.video for recording in self.recordings]
        output = Output.choose(path, format, videos, plain=plain)
        output.write(events, self._layout())

    def _layout(self) -> Layout:
        return Layout.of(self.provenance, (row.columns for row in self), self)

    def to_pandas(self) -> "pandas.DataFrame":
        """Returns a row for each utterance. The provenance is in the frame's `attrs["r3dg"]`."""
        import pandas

        layout = self._layout()
        frame = pandas.DataFrame([layout.flat(row) for row in self], columns=layout.columns)
        frame.attrs["r3dg"] = self.provenance
        return frame

    def summary(self, **options: Any) -> "Summary":
        """Sums up these results. It takes the options of `r3dg.summary`."""
        from r3dg.api.summary import summary

        return summary(self, **options)

    def plot(self) -> "Figure":
        """Draws the scores over time, with a panel for each recording."""
        from r3dg.formats.plots import timeline

        return timeline(self.recordings)

    def _repr_html_(self) -> str:
        from r3dg.formats.notebook import table

        return table(self, self._layout())
