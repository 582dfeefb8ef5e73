"""The records that the packages share: an utterance with its words, face and scores, and a recording."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from r3dg.errors import InternalError, MediaError

FLAGS = {
    "no_speech": "No words were heard here.",
    "no_words": "Words were not asked for, so only the voice and the face are read.",
    "no_audio": "The file has no sound.",
    "outside_recording": "The given times lie past the end of the file.",
    "unsupported_language": "The model cannot read this language, so only the voice and the face are read.",
    "unchecked_language": "The model reads this language, but nobody has measured how well.",
    "translated": "The text is Whisper's translation into English.",
    "language_uncertain": "The evidence for this language is weak.",
    "transcript_doubtful": "Whisper fell into a loop here, and the repeats were removed.",
    "words_missing": "There is speech in or beside it in which no words could be made out, or a word was bleeped.",
    "times_estimated": "Some words could not be aligned, so their times are estimates.",
    "low_alignment": "The text matches the sound poorly.",
    "overlap": "Someone else talks at the same time.",
    "voice_uncertain": "The speaker could be wrong: another voice fits nearly as well.",
    "no_video": "The file has no picture.",
    "no_face": "No speaker's face was found, or there is no face detector, so no face was used.",
    "silent_faces": "Faces were visible, but none of them was the speaker's.",
    "speaker_uncertain": "The face could be someone else's: another matched the sound nearly as well.",
    "unsure": "The model is not sure of this label.",
    "mixed_signals": "One of the words, the voice and the face clearly contradicts another.",
    "overruled": "A score or a class was typed by hand, in place of the model's.",
    "partial_file": "The file is cut off before its end.",
}
# The flags that cast doubt on a row. The others only describe the recording or the method.
SERIOUS_FLAGS = (
    "no_speech",
    "no_audio",
    "outside_recording",
    "unsupported_language",
    "transcript_doubtful",
    "words_missing",
    "low_alignment",
    "overlap",
    "voice_uncertain",
    "speaker_uncertain",
    "partial_file",
)
BUNDLED_MODELS = ("sentiment", "emotion", "arousal")
PARTS = {"text": "words", "audio": "voice", "face": "face"}  # what a row calls each modality
NEUTRAL = "neutral"
NEUTRAL_BAND = 0.5  # scores that round to 0
POLARITIES = ("positive", NEUTRAL, "negative")  # what a score is called: above that band, in it, and below it
AROUSAL_LEVELS = ("animated", "ordinary", "subdued")
UNKNOWN_LANGUAGE = "und"  # ISO 639's code for it
BLEEP = "[bleep]"  # in a transcript, a word that was censored
SPOKEN_TEXT = "spoken_text"  # under --translate, the column that keeps the words as they were said


def polarity_of(label: float | str | None, names: tuple[str, str, str] = POLARITIES) -> str:
    """Returns which of `names` (high, middle, low) describes a score. A class name is returned as it is."""
    if not isinstance(label, float):
        return str(label)
    high, middle, low = names
    if abs(label) <= NEUTRAL_BAND:
        return middle
    return high if label > 0 else low


def language_code(name: str) -> str:
    """Returns a language tag in lower case and without its region: "en-GB" gives "en"."""
    return name.lower().replace("_", "-").partition("-")[0]


def language_of_text(text: str, spoken: str | None = None, flags: Sequence[str] = ()) -> str:
    """Returns the language that a text is written in: the `spoken` language, or else English.

    A text that is mostly not in Latin script is never English, whatever language was detected in the sound.
    """
    if spoken not in (None, "en") and "translated" not in flags:
        return str(spoken)
    letters = [character for character in text if character.isalpha()]
    latin_letters = [letter for letter in letters if "LATIN" in unicodedata.name(letter, "")]
    return "en" if len(latin_letters) >= len(letters) / 2 else UNKNOWN_LANGUAGE


@dataclass(frozen=True)
class Word:
    """One word of a transcript, with its time in the recording."""

    word: str
    start: float  # seconds
    end: float
    confidence: float  # 0..1: how well the sound at that time matches its letters
    estimated: bool = False  # the aligner could not time it


def confidence(words: Sequence[Word]) -> float | None:
    """Returns the mean confidence of the words that were aligned, or None if there are none."""
    aligned = [word.confidence for word in words if not word.estimated]
    return round(sum(aligned) / len(aligned), 3) if aligned else None


class EarlierFace(NamedTuple):
    """The face that an earlier run chose for an utterance."""

    box: tuple[int, ...] | None  # None if every face was silent
    flags: tuple[str, ...]


class ManualScore(NamedTuple):
    """A score or class that a user typed into a table of results, in place of a model's."""

    model: str
    score: float
    label: str | None
    classes: tuple[str, ...]

    def as_score(self) -> "Score":
        """Returns it as a `Score`, in which the user's class has all the probability."""
        probabilities = {name: float(name == self.label) for name in self.classes}
        return Score(self.score, self.label, probabilities or None)


class EarlierWords(NamedTuple):
    """The words, language and flags that an earlier run gave an utterance, read back from its table of results."""

    words: tuple[Word, ...]
    language: str | None
    flags: tuple[str, ...]
    # The next two come from the row's `made_from` cell, if it has one. They show what the user has edited since.
    text_mark: str | None = None  # a digest of the original text
    first_times: tuple[float, float] | None = None  # the original start and end
    overruled: tuple[ManualScore, ...] = ()


@dataclass(frozen=True)
class Cut:
    """An utterance whose times or text the user gave. By default it is the whole file, transcribed by Whisper."""

    start: float = 0.0
    end: float | None = None
    text: str | None = None
    speaker: str | None = None
    earlier: EarlierWords | None = None  # set if it is a row of an earlier run's results
    earlier_face: EarlierFace | None = None  # set if that row also has the times and the speaker that it had then


class Passage(NamedTuple):
    """A part of a transcript that gives words, but not the times of their utterances."""

    text: str
    speaker: str | None = None
    stamp: float | None = None  # about when it begins, in seconds


class Box(NamedTuple):
    """A rectangle in a picture, in displayed pixels from the top left."""

    x: int
    y: int
    width: int
    height: int


class FaceFrame(NamedTuple):
    """Where the speaker's face is in one sampled frame."""

    time: float  # seconds
    box: Box | None  # None where the speaker's face was not seen


@dataclass(frozen=True)
class Details:
    """How one score depends on each modality, and which spans R3DG selected.

    That a span was selected does not show that it is the reason for the score.
    """

    without: dict[str, float]  # by modality: the score with it left out; for classes, the same label's probability
    windows: dict[str, list[tuple[float, float]]]  # by "audio" and "face": each span's start and end, best first

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Details":
        windows = {stream: [(start, end) for start, end in spans] for stream, spans in values["windows"].items()}
        return cls(values["without"], windows)


@dataclass(frozen=True)
class Reading:
    """One model's score for the words, the voice or the face alone."""

    score: float
    label: str | None


@dataclass(frozen=True)
class Score:
    """One model's prediction for an utterance."""

    score: float | None = None
    label: str | None = None
    probabilities: dict[str, float] | None = None
    readings: dict[str, Reading | None] = field(default_factory=lambda: dict.fromkeys(PARTS.values()))

    def as_fields(self) -> dict[str, Any]:
        """Returns the fields that an `Utterance` repeats from its first model."""
        return {"score": self.score, "label": self.label, "probabilities": self.probabilities}

    def to_dict(self) -> dict[str, Any]:
        readings = {part: dict(vars(reading)) if reading else None for part, reading in self.readings.items()}
        return self.as_fields() | {"readings": readings}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Score":
        """The inverse of `to_dict`."""
        # Results from before version 0.4 have no readings, and Parquet gives them as a list of pairs.
        stored = dict(values.get("readings") or ())
        readings = {part: Reading(**stored[part]) if stored.get(part) else None for part in PARTS.values()}
        return cls(values.get("score"), values.get("label"), values.get("probabilities"), readings)


@dataclass(frozen=True, repr=False)
class Utterance:
    """One row of results: a stretch of one person's speech, with its words, face and scores.

    Each field is a column of every output, in this order, unless `NOT_COLUMNS` names it. Datasets store most of them.
    Give a new field a default, which rows that were stored without it then get.
    """

    video: str
    index: int
    start: float  # seconds, as a player shows them
    end: float
    text: str
    language: str | None
    score: float | None = None  # sentiment in −3..3, or the label's probability; None comes with a flag
    label: str | None = None
    probabilities: dict[str, float] | None = None
    words: tuple[Word, ...] = ()
    face_coverage: float = 0.0
    face_box: Box | None = None  # the median over its frames
    face_track: int | None = None  # the same number is the same person, within one file
    flags: tuple[str, ...] = ()  # see FLAGS
    speaker: str | None = None  # S1, S2 and so on within one file, or a name
    # By model. `score`, `label` and `probabilities` repeat those of the first model.
    scores: dict[str, Score] = field(default_factory=dict)
    face_frames: tuple[FaceFrame, ...] = ()
    details_by_model: dict[str, Details] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)  # the other cells of its row in an input table
    made_from: str = field(default="", compare=False)  # see `formats.origin`

    @property
    def readings(self) -> dict[str, Reading | None]:
        """The first model's readings of the words, the voice and the face."""
        first_score = next(iter(self.scores.values()), Score())
        return first_score.readings

    @property
    def details(self) -> Details | None:
        """The details of the first model's score, if they were asked for."""
        first_model = next(iter(self.scores), "")
        return self.details_by_model.get(first_model)

    def __repr__(self) -> str:
        return f"Utterance({self.start:.2f}-{self.end:.2f} s, {self.text!r}, score={self.score}, label={self.label!r})"

    def to_dict(self, *, full: bool = False) -> dict[str, Any]:
        """Returns its columns as JSON values. `full` adds `face_frames` and `details_by_model`."""
        row = {name: getattr(self, name) for name in ROW_FIELDS}
        row["words"] = [dict(vars(word)) for word in self.words]
        row["scores"] = {model: score.to_dict() for model, score in self.scores.items()}
        if full:
            row["face_frames"] = self.face_frames
            row["details_by_model"] = {model: vars(details) for model, details in self.details_by_model.items()}
        return row

    @classmethod
    def from_dict(cls, row: dict[str, Any]) -> "Utterance":
        """The inverse of `to_dict`, after a trip through JSON."""
        details = row.get("details_by_model", {})
        converted: dict[str, Any] = {
            "words": tuple(Word(**word) for word in row["words"]),
            "face_box": _box(row["face_box"]),
            "flags": tuple(row["flags"]),
            "scores": {model: Score.from_dict(score) for model, score in row["scores"].items()},
            "face_frames": tuple(FaceFrame(time, _box(box)) for time, box in row.get("face_frames", ())),
            "details_by_model": {model: Details.from_dict(values) for model, values in details.items()},
        }
        return cls(**(row | converted))


def _box(values: Sequence[int] | None) -> Box | None:
    return Box(*values) if values else None


NOT_COLUMNS = ("face_frames", "details_by_model", "columns", "made_from")
# The name and type of each column of a row, in order.
ROW_FIELDS = {field.name: field.type for field in fields(Utterance) if field.name not in NOT_COLUMNS}


def is_numbered(speaker: str) -> bool:
    """Whether a speaker's name is one such as S1, spk_0, Speaker A, 0 or A: another person in every recording."""
    return bool(re.fullmatch(r"(?i)s\d+|(speaker|spk)([ _-]?\d+|[ _-][a-z])|[a-z\d]", speaker))


@dataclass(frozen=True)
class Recording:
    """The result for one input file: its utterances, or the error that stopped it."""

    video: str
    utterances: tuple[Utterance, ...] = ()
    duration: float = 0.0  # seconds
    picture_size: tuple[int, int] | None = None  # displayed width and height, if any picture was read
    audio_track: int | None = None
    notes: tuple[str, ...] = ()  # such as why it has no utterances
    error: str | None = None  # why it failed
    cached: bool = False
    internal: bool = False  # the error is this program's or the machine's, and says nothing about the file
    timings: dict[str, float] = field(default_factory=dict, compare=False)  # seconds in each stage that really ran

    def raise_error(self) -> None:
        """Raises the error that stopped it, if there was one."""
        if not self.error:
            return
        if self.internal:
            raise InternalError(self.error)
        raise MediaError(self.error)

    def events(self) -> Iterator["Utterance | Recording"]:
        """Yields the utterances and then the recording, which is the order in which a run produces them."""
        yield from self.utterances
        yield self
