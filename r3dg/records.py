"""What is known of one utterance, and of one recording."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from r3dg.errors import InternalError, MediaError

FLAGS = {
    "no_speech": "No words were heard here.",
    "no_audio": "The file has no sound.",
    "outside_recording": "The given times lie past the end of the file.",
    "unsupported_language": "The model does not know this language. --translate scores a translation.",
    "translated": "The text is Whisper's translation into English.",
    "language_uncertain": "There was too little evidence of the language, so it was assumed.",
    "transcript_doubtful": "Whisper fell into a loop here, and the repeats were removed.",
    "words_missing": "There is speech in or beside it in which no words could be made out.",
    "times_estimated": "Some words could not be aligned, so their times are estimates.",
    "low_alignment": "The text matches the sound poorly.",
    "no_video": "The file has no picture.",
    "no_face": "No speaker's face was found, so no face was used.",
    "silent_faces": "Faces were visible, but none of them was talking.",
    "speaker_uncertain": "Another face matched the sound nearly as well.",
    "unsure": "The model itself gives this label less than an even chance, or barely more of two.",
    "partial_file": "The file is cut off before its end.",
}


@dataclass(frozen=True)
class Cut:
    """An utterance that the user chose. The defaults are the whole file, in Whisper's words."""

    start: float = 0.0
    end: float | None = None
    text: str | None = None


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


@dataclass(frozen=True, repr=False)
class Utterance:
    """Its fields, but for the last two, are the columns of every output and dataset, in this order."""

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
    face_frames: tuple[FaceFrame, ...] = ()
    details: Details | None = None

    def __repr__(self) -> str:
        return f"Utterance({self.start:.2f}-{self.end:.2f} s, {self.text!r}, score={self.score}, label={self.label!r})"

    def to_dict(self, *, full: bool = False) -> dict[str, Any]:
        """The output row; `full` adds `face_frames` and `details`."""
        row = {name: getattr(self, name) for name in ROW_FIELDS} | {"words": [dict(vars(word)) for word in self.words]}
        return row | {"face_frames": self.face_frames, "details": self.details and vars(self.details)} if full else row

    @classmethod
    def from_dict(cls, row: dict[str, Any]) -> "Utterance":
        """The inverse of `to_dict(full=True)`, after a trip through JSON."""
        details = row["details"]
        typed: dict[str, Any] = {
            "words": tuple(Word(**word) for word in row["words"]),
            "face_box": row["face_box"] and Box(*row["face_box"]),
            "flags": tuple(row["flags"]),
            "face_frames": tuple(FaceFrame(time, box and Box(*box)) for time, box in row["face_frames"]),
            "details": details
            and Details(details["without"], {k: [(a, b) for a, b in spans] for k, spans in details["windows"].items()}),
        }
        return cls(**row | typed)


ROW_FIELDS = {field.name: field.type for field in fields(Utterance) if field.name not in ("face_frames", "details")}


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
