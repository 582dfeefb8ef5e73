"""What is known of one utterance, and of one recording."""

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
    "language_uncertain": "There was too little evidence of the language, so it was assumed.",
    "transcript_doubtful": "Whisper fell into a loop here, and the repeats were removed.",
    "words_missing": "There is speech in or beside it in which no words could be made out, or a word was bleeped.",
    "times_estimated": "Some words could not be aligned, so their times are estimates.",
    "low_alignment": "The text matches the sound poorly.",
    "overlap": "Someone else talks at the same time.",
    "voice_uncertain": "The voice could be another speaker's.",
    "no_video": "The file has no picture.",
    "no_face": "No speaker's face was found, or there is no face detector, so no face was used.",
    "silent_faces": "Faces were visible, but none of them was the speaker's.",
    "speaker_uncertain": "Another face matched the sound nearly as well.",
    "unsure": "The model is not sure of this label.",
    "mixed_signals": "Two of the words, the voice and the face clearly disagree.",
    "overruled": "A score or a class was typed by hand, in place of the model's.",
    "partial_file": "The file is cut off before its end.",
}
# The others only describe the recording or the method.
SERIOUS_FLAGS = (
    *("no_speech", "no_audio", "outside_recording", "unsupported_language", "transcript_doubtful", "words_missing"),
    *("low_alignment", "overlap", "voice_uncertain", "speaker_uncertain", "partial_file"),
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
    """What a score is called. A class is called by its own name."""
    if not isinstance(label, float):
        return str(label)
    high, middle, low = names
    if abs(label) <= NEUTRAL_BAND:
        return middle
    return high if label > 0 else low


def language_code(name: str) -> str:
    """en-GB is en."""
    return name.lower().replace("_", "-").partition("-")[0]


def language_of_text(text: str, spoken: str | None = None, flags: Sequence[str] = ()) -> str:
    """That of the speech, or else English. But a text in another script is never English, whatever was heard."""
    if spoken not in (None, "en") and "translated" not in flags:
        return str(spoken)
    latin = ["LATIN" in unicodedata.name(letter, "") for letter in text if letter.isalpha()]
    return "en" if 2 * sum(latin) >= len(latin) else UNKNOWN_LANGUAGE


@dataclass(frozen=True)
class Word:
    word: str
    start: float  # seconds
    end: float
    confidence: float  # 0..1: how clearly its letters were heard there
    estimated: bool = False  # the aligner could not time it


def confidence(words: Sequence[Word]) -> float | None:
    """The mean over the words that were aligned."""
    aligned = [word.confidence for word in words if not word.estimated]
    return round(sum(aligned) / len(aligned), 3) if aligned else None


class Seen(NamedTuple):
    """The face that an earlier run chose for an utterance."""

    box: tuple[int, ...] | None  # None if every face was silent
    flags: tuple[str, ...]


class Typed(NamedTuple):
    """A verdict that a user typed in place of a model's."""

    model: str
    score: float
    label: str | None
    classes: tuple[str, ...]

    def as_score(self) -> "Score":
        return Score(self.score, self.label, {name: float(name == self.label) for name in self.classes} or None)


class Heard(NamedTuple):
    """What an earlier run made of an utterance's sound."""

    words: tuple[Word, ...]
    language: str | None
    flags: tuple[str, ...]
    text_mark: str | None = None  # these two are from its `formats.origin.Origin`, if it has one
    first_times: tuple[float, float] | None = None
    overruled: tuple[Typed, ...] = ()


@dataclass(frozen=True)
class Cut:
    """An utterance that the user chose. The defaults are the whole file, in Whisper's words."""

    start: float = 0.0
    end: float | None = None
    text: str | None = None
    speaker: str | None = None
    earlier: Heard | None = None  # if it is a row of our own output
    seen: Seen | None = None  # and if its times and its speaker are as they were


class Passage(NamedTuple):
    """A part of a transcript that has the words but not the cuts."""

    text: str
    speaker: str | None = None
    stamp: float | None = None  # about when it begins


class Box(NamedTuple):
    """In displayed pixels, from the top left."""

    x: int
    y: int
    width: int
    height: int


class FaceFrame(NamedTuple):
    time: float
    box: Box | None  # None where the speaker's face was not seen


@dataclass(frozen=True)
class Details:
    """A closer look at one score. The windows are what R3DG selected, which does not make them its reasons."""

    without: dict[str, float]  # by modality: the score with it left out; for classes, the same label's probability
    windows: dict[str, list[tuple[float, float]]]  # by "audio" and "face": start and end, best first


@dataclass(frozen=True)
class Reading:
    """What one model makes of the words, the voice or the face alone."""

    score: float
    label: str | None


@dataclass(frozen=True)
class Score:
    """One model's verdict on an utterance."""

    score: float | None = None
    label: str | None = None
    probabilities: dict[str, float] | None = None
    readings: dict[str, Reading | None] = field(default_factory=lambda: dict.fromkeys(PARTS.values()))

    def as_fields(self) -> dict[str, Any]:
        """Those that a row repeats of its first model."""
        return {"score": self.score, "label": self.label, "probabilities": self.probabilities}

    def to_dict(self) -> dict[str, Any]:
        readings = {part: reading and dict(vars(reading)) for part, reading in self.readings.items()}
        return self.as_fields() | {"readings": readings}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Score":
        """Results from before version 0.4 have no readings."""
        stored = dict(values.get("readings") or ())
        readings = {part: Reading(**stored[part]) if stored.get(part) else None for part in PARTS.values()}
        return cls(values.get("score"), values.get("label"), values.get("probabilities"), readings)


@dataclass(frozen=True, repr=False)
class Utterance:
    """Its fields, but for the last four, are the columns of every output and dataset, in this order."""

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
    face_box: Box | None = None  # the median
    face_track: int | None = None  # the same number is the same person, within one file
    flags: tuple[str, ...] = ()  # see FLAGS
    speaker: str | None = None  # S1, S2 and so on within one file, or a name
    scores: dict[str, Score] = field(default_factory=dict)  # by model; the three fields above are the first one's
    face_frames: tuple[FaceFrame, ...] = ()
    details_by_model: dict[str, Details] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)  # the other cells of its row in an input table
    made_from: str = field(default="", compare=False)  # see `formats.origin`

    @property
    def readings(self) -> dict[str, Reading | None]:
        """The first model's."""
        return next(iter(self.scores.values()), Score()).readings

    @property
    def details(self) -> Details | None:
        """The first model's."""
        return self.details_by_model.get(next(iter(self.scores), ""))

    def __repr__(self) -> str:
        return f"Utterance({self.start:.2f}-{self.end:.2f} s, {self.text!r}, score={self.score}, label={self.label!r})"

    def to_dict(self, *, full: bool = False) -> dict[str, Any]:
        """The output row; `full` adds `face_frames` and the details."""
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
        typed: dict[str, Any] = {
            "words": tuple(Word(**word) for word in row["words"]),
            "face_box": row["face_box"] and Box(*row["face_box"]),
            "flags": tuple(row["flags"]),
            "scores": {model: Score.from_dict(score) for model, score in row["scores"].items()},
            "face_frames": tuple(FaceFrame(time, box and Box(*box)) for time, box in row.get("face_frames", ())),
            "details_by_model": {
                model: Details(
                    one["without"], {name: list(map(tuple, spans)) for name, spans in one["windows"].items()}
                )
                for model, one in row.get("details_by_model", {}).items()
            },
        }
        return cls(**row | typed)


ROW_FIELDS = {field.name: field.type for field in fields(Utterance)[:-4]}


def is_numbered(speaker: str) -> bool:
    """Whether it is a name such as S1, spk_0, Speaker A, 0 or A, which is another person in every recording."""
    return bool(re.fullmatch(r"(?i)s\d+|(speaker|spk)([ _-]?\d+|[ _-][a-z])|[a-z\d]", speaker))


@dataclass(frozen=True)
class Recording:
    """One input file's outcome."""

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
        if self.error:
            raise (InternalError if self.internal else MediaError)(self.error)

    def events(self) -> Iterator["Utterance | Recording"]:
        """In the order of a live run: the utterances, then the recording."""
        yield from self.utterances
        yield self
