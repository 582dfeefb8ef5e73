"""A checkpoint's training history: its settings, its losses, and the data and models that it came from."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from r3dg import __version__
from r3dg.models.config import TrainConfig
from r3dg.runtime.files import digest

FINGERPRINT_DIGITS = 12
# A header leaves these keys out where they do not apply.
OPTIONAL_KEYS = ("label_range", "fold", "held_out")


def fingerprint(identity: object) -> str:
    """Returns a short digest of an utterance or a speaker.

    A checkpoint gets shared, so it holds these in place of the user's paths, names and sentences.
    """
    return digest(identity)[:FINGERPRINT_DIGITS]


@dataclass(frozen=True)
class DataSource:
    """One dataset, pickle or table that a model was trained on."""

    digest: str
    rows: int  # that have a label
    part: str | None  # the one modality that was taken from it, under --words, --voices or --faces
    weight: float


@dataclass(frozen=True)
class Parent:
    """A checkpoint that a training took its first weights from."""

    digest: str
    bundled_name: str | None  # None if it was the user's own file

    def to_dict(self) -> dict[str, Any]:
        return {"digest": self.digest, "bundled": self.bundled_name or False}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Parent":
        return cls(values["digest"], values["bundled"] or None)


@dataclass(frozen=True, kw_only=True)
class TrainingHistory:
    """How a model was trained. The defaults describe a model that was never trained."""

    # The values of the `TrainConfig` fields that existed then. Today's defaults would misreport the later ones.
    settings: dict[str, Any] = field(default_factory=dict)
    epoch: int = 0  # the one whose weights were kept, counted from 1
    validation_losses: tuple[float, ...] = ()  # by epoch
    relabel: dict[str, str] = field(default_factory=dict)
    # Fingerprints, joined by spaces: of each split's utterances, and under "speakers" of the speakers trained on.
    seen: dict[str, str] = field(default_factory=dict)
    label_range: tuple[float, float] | None = None  # the lowest and highest score; None for a classifier
    data: tuple[DataSource, ...] | None = None  # None if it was not recorded, and then neither was `init`
    init: Parent | None = None
    text_from: Parent | None = None
    version: str = __version__  # of r3dg-pipeline
    constant_loss: float | None = None  # the validation loss of always predicting the training split's mean
    fold: tuple[int, int] | None = None  # under --folds: its number, counted from 1, and the number of folds
    held_out: tuple[str, ...] | None = None  # the test groups of a fold that has names in place of fingerprints

    @property
    def validation_loss(self) -> float:
        """The validation loss of the epoch that was kept."""
        return self.validation_losses[self.epoch - 1]

    @property
    def is_fold(self) -> bool:
        return self.fold is not None or self.held_out is not None

    def fingerprints(self, name: str) -> set[str]:
        """Returns the fingerprints of one split's utterances, or with "speakers" of the speakers trained on."""
        return set(self.seen.get(name, "").split())

    def known_splits(self, groups: Sequence[str], identities: Sequence[object]) -> list[str | None]:
        """Returns, for each utterance, the split in which the model met its group (its speaker or recording).

        A group was met if any of its utterances was. If it was met in several splits, training counts before
        validation, and validation before test.
        """
        if self.held_out is not None:
            test_groups = set(self.held_out)
            return ["test" if group in test_groups else "train" for group in groups]
        fingerprints = [fingerprint(identity) for identity in identities]
        split_of_group: dict[str, str] = {}
        for split in ("train", "valid", "test"):
            seen = self.fingerprints(split)
            for group, utterance in zip(groups, fingerprints, strict=True):
                if utterance in seen:
                    split_of_group.setdefault(group, split)
        return [split_of_group.get(group) for group in groups]

    def to_dict(self) -> dict[str, Any]:
        """Returns the header's `training` entry, in which the settings stand beside the other fields."""
        values = asdict(self)
        settings = values.pop("settings")
        values["init"] = self.init.to_dict() if self.init else None
        values["text_from"] = self.text_from.to_dict() if self.text_from else None
        for key in OPTIONAL_KEYS:
            if values[key] is None:
                del values[key]
        return settings | values

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "TrainingHistory":
        """The inverse of `to_dict`, after a trip through JSON. A key that is absent or null gives the default."""
        values = {field.name: stored[field.name] for field in fields(cls) if stored.get(field.name) is not None}
        values["settings"] = {field.name: stored[field.name] for field in fields(TrainConfig) if field.name in stored}
        for key, value in values.items():
            if key == "data":
                values[key] = tuple(DataSource(**source) for source in value)
            elif key in ("init", "text_from"):
                values[key] = Parent.from_dict(value)
            elif isinstance(value, list):
                values[key] = tuple(value)
        return cls(**values)
