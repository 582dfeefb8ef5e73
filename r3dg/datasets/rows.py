"""One utterance of a dataset, as a typed record and as a row of the manifest."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from r3dg.records import ROW_FIELDS, Utterance

Label = float | str
# A dataset stores neither an utterance's place in a run nor any prediction.
NOT_STORED = ("video", "index", "score", "label", "probabilities", "scores")
UTTERANCE_COLUMNS = tuple(name for name in ROW_FIELDS if name not in NOT_STORED)


@dataclass(frozen=True, kw_only=True)
class DatasetRow:
    """An utterance with its ids, its label, its split and the place of its features.

    Each field is a column of the manifest, except that `utterance` stands for all of `UTTERANCE_COLUMNS`.
    """

    id: str  # "<video_id>$_$<clip_id>", as in MMSA
    video_id: str
    clip_id: str
    path: str  # of its recording, as `extract` was given it
    source: str  # the digest of its recording's content
    utterance: Utterance  # of which the fields in `NOT_STORED` mean nothing here
    alignment_confidence: float | None
    label: Label | None
    votes: dict[str, float] | None  # the raters' votes for each class
    rejected: bool  # by its annotators
    speaker_given: bool  # the user named its speaker
    mode: str  # its split: "train", "valid" or "test"; empty until `extract` has assigned one
    mode_given: bool  # the user's table chose its split
    shard: str  # the file that holds its features
    slot: int  # their number in that file
    context: str | None  # the text that came before it
    context_shard: str | None  # None if the context is only text
    context_slot: int | None

    @property
    def start(self) -> float:
        return self.utterance.start

    @property
    def end(self) -> float:
        return self.utterance.end

    @property
    def text(self) -> str:
        return self.utterance.text

    @property
    def speaker(self) -> str | None:
        return self.utterance.speaker

    def updated(self, values: Mapping[str, Any]) -> "DatasetRow":
        """Returns a copy with those of `values` that are columns of the manifest."""
        if not values:
            return self
        own = {name: value for name, value in values.items() if name in OWN_COLUMNS}
        of_utterance = {name: value for name, value in values.items() if name in UTTERANCE_COLUMNS}
        utterance = replace(self.utterance, **of_utterance) if of_utterance else self.utterance
        return replace(self, utterance=utterance, **own)

    def to_dict(self) -> dict[str, Any]:
        """Returns the value of each column of the manifest."""
        own = {name: getattr(self, name) for name in OWN_COLUMNS}
        utterance = self.utterance.to_dict()
        return own | {name: utterance[name] for name in UTTERANCE_COLUMNS}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "DatasetRow":
        """The inverse of `to_dict`."""
        stored = {name: values[name] for name in UTTERANCE_COLUMNS}
        utterance = Utterance.from_dict(stored | {"video": values["path"], "index": 0, "scores": {}})
        return cls(utterance=utterance, **{name: values[name] for name in OWN_COLUMNS})


OWN_COLUMNS = tuple(field.name for field in fields(DatasetRow) if field.name != "utterance")
