"""What every reader gives, and how they tell spoken words from names and notes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from r3dg.formats.tables import Cells
from r3dg.records import BLEEP, Cut, Passage

TIME = r"(?:\d+:)?\d{1,3}:\d\d?(?:[.,]\d+)?"
SOUNDS = (
    "laugh|chuckl|giggl|sigh|cough|sniff|sob|cr(?:y|ies)|gasp|groan|breath|throat|pause|silence|music|applau|clap|cheer"
    r"|boo(?:s|ed|ing)?\b|noise|audible|intelligible|unclear|indistinct|crosstalk|overlap|whisper|shout|ring|speak"
)
# What follows in the brackets is a description, and no aside of the speaker's.
IMPERSONAL = r"(?![^)*]*\b(?i:i|we|you|my|it|is|was|are|were|but)\b)"
UNSPOKEN = re.compile(
    rf"""\[(?!bleep\])[^\]]*\]               # [music], [00:00:04]
    | [♪♫][^♪♫\n]*[♪♫]?                      # singing
    | ^[-–\ ]*\({IMPERSONAL}[^)\ ]*(?:\ [^)\ ]*){{0,2}}\) (?=\ *$|\ +[A-Z])  # (door slams), alone or before a sentence
    | \( (?:[.\d\ ]*\.[.\d\ ]* | {TIME}) \)      # (.) and (1.5) are pauses
    | (?i: [(*]{IMPERSONAL} (?:\w+\ ){{0,3}} (?:in)?(?:un)?(?:{SOUNDS})\w* (?:\ \w+){{0,3}} [)*] )
    | \#{TIME}(?:-\d)?\#                      # f4's stamps
    | ^\ *(?:[-–]\ |[-–](?=[A-Z])) | >>       # the marks of a new speaker
    """,
    re.VERBOSE | re.MULTILINE,
)
BLEEPED = re.compile(r"\[\s*(?:_+|\*+|bleep\w*|censored|expletive\w*)\s*\]|\(bleep\w*\)", re.IGNORECASE)
NAME_PREFIX = re.compile(r"\s*(?:>>\s*|-\s*)?(?:\[([^\]]{1,50})\]|([^\s:.?!\[][^:?!\n]{0,49})):(?:\s+|$)")
MOST_NAME_WORDS = 6
FIELDS = ("audio file", "file", "date", "title", "duration", "speakers", "source")  # of a header, so no names


@dataclass(frozen=True)
class Script:
    """Either cuts, which become the rows; or passages, which are aligned and cut as Whisper's words are."""

    cuts: Sequence[Cut] = ()
    passages: Sequence[Passage] = ()
    columns: Sequence[Cells] = ()  # of each cut, if it came from a table
    is_free_text: bool = False  # its passages are a document's lines, and some may be headers or notes

    def in_order(self) -> "Script":
        order = sorted(range(len(self.cuts)), key=lambda index: self.cuts[index].start)
        columns = [self.columns[index] for index in order if self.columns]
        return replace(self, cuts=[self.cuts[index] for index in order], columns=columns)


def seconds(time: str) -> float:
    parts = time.replace(",", ".").split(":")
    return round(sum(float(part) * 60**place for place, part in enumerate(reversed(parts))), 3)


def spoken(text: str) -> str:
    """Without sound descriptions, stamps and marks. Empty if no word is left."""
    left = re.sub(r" ([,.?!])(?= |$)", r"\1", " ".join(UNSPOKEN.sub(" ", BLEEPED.sub(BLEEP, text)).split()))
    return left if any(character.isalnum() for character in left) else ""


def with_spoken_text(cuts: Sequence[Cut]) -> list[Cut]:
    """A cut that describes only a sound is dropped. One with no text at all stays, for Whisper to fill."""
    return [replace(cut, text=text) for cut in cuts if (text := cut.text and spoken(cut.text)) != ""]


def split_names(texts: Sequence[str]) -> list[tuple[str | None, str]]:
    """Each text's speaker and the rest, as in "Ana: Hello". One "Note: ..." among many lines is no name."""
    matches = [NAME_PREFIX.match(text) for text in texts]
    names = [(match[1] or match[2]).strip() if match else "" for match in matches]
    names = [name if len(name.split()) <= MOST_NAME_WORDS and name.lower() not in FIELDS else "" for name in names]
    counts, named = Counter(names), sum(map(bool, names))

    def is_name(name: str) -> bool:
        is_capitalised = not any(word[0].islower() for word in (name.split()[0], name.split()[-1]))
        if named > 1 and named >= 0.8 * len(texts):
            return True
        are_common = named >= max(2, len(texts) / 2)
        if not is_capitalised:
            return are_common and name.islower() and len(name.split()) <= 2
        return are_common or counts[name] > 1 or (name.isupper() and not re.fullmatch("P+S|NB|OK", name))

    return [
        (name, text[match.end() :]) if match and name and is_name(name) else (None, text)
        for text, match, name in zip(texts, matches, names, strict=True)
    ]


def with_names(cuts: Sequence[Cut]) -> list[Cut]:
    pairs = split_names([cut.text or "" for cut in cuts])
    return [
        replace(cut, text=text, speaker=name) if name and not cut.speaker else cut
        for cut, (name, text) in zip(cuts, pairs, strict=True)
    ]
