"""Tells a transcript's spoken words from its speakers' names and its notes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from r3dg.formats.times import CLOCK
from r3dg.records import BLEEP, Cut

# How the words begin with which transcribers describe sounds.
SOUNDS = (
    "laugh|chuckl|giggl|sigh|cough|sniff|sob|cr(?:y|ies)|gasp|groan|breath|throat|pause|silence|music|applau|clap|cheer"
    r"|boo(?:s|ed|ing)?\b|noise|audible|intelligible|unclear|indistinct|crosstalk|overlap|whisper|shout|ring|speak"
)
# Text in brackets that has none of these words is a description, and not an aside of the speaker's.
IMPERSONAL = r"(?![^)*]*\b(?i:i|we|you|my|it|is|was|are|were|but)\b)"
UNSPOKEN = re.compile(
    rf"""\[(?!bleep\])[^\]]*\]               # [music], [00:00:04]
    | [♪♫][^♪♫\n]*[♪♫]?                      # singing
    | ^[-–\ ]*\({IMPERSONAL}[^)\ ]*(?:\ [^)\ ]*){{0,2}}\) (?=\ *$|\ +[A-Z])  # (door slams), alone or before a sentence
    | \( (?:[.\d\ ]*\.[.\d\ ]* | {CLOCK}) \)      # (.) and (1.5) are pauses
    | (?i: [(*]{IMPERSONAL} (?:\w+\ ){{0,3}} (?:in)?(?:un)?(?:{SOUNDS})\w* (?:\ \w+){{0,3}} [)*] )
    | \#{CLOCK}(?:-\d)?\#                      # f4's timestamps
    | ^\ *(?:[-–]\ |[-–](?=[A-Z])) | >>       # the marks of a new speaker
    """,
    re.VERBOSE | re.MULTILINE,
)
BLEEPED = re.compile(r"\[\s*(?:_+|\*+|bleep\w*|censored|expletive\w*)\s*\]|\(bleep\w*\)", re.IGNORECASE)
# "Ana: " or "[Ana]: " at the start of a line.
NAME_PREFIX = re.compile(r"\s*(?:>>\s*|-\s*)?(?:\[([^\]]{1,50})\]|([^\s:.?!\[][^:?!\n]{0,49})):(?:\s+|$)")
MAX_NAME_WORDS = 6
HEADER_FIELDS = ("audio file", "file", "date", "title", "duration", "speakers", "source")  # these are never names
NEARLY_ALL = 0.8  # if this share of the lines has a prefix, every prefix is a name


def spoken(text: str) -> str:
    """Returns the text without sound descriptions, timestamps and marks, or "" if no word is left."""
    text = BLEEPED.sub(BLEEP, text)
    text = UNSPOKEN.sub(" ", text)
    text = " ".join(text.split())
    text = re.sub(r" ([,.?!])(?= |$)", r"\1", text)  # a removed note may leave a space before the punctuation
    return text if any(character.isalnum() for character in text) else ""


def with_spoken_text(cuts: Sequence[Cut]) -> list[Cut]:
    """Reduces each cut's text to its spoken words.

    A cut that describes only a sound is dropped. One whose text is None stays, for Whisper to fill.
    """
    kept = []
    for cut in cuts:
        if cut.text is None:
            kept.append(cut)
        elif text := spoken(cut.text):
            kept.append(replace(cut, text=text))
    return kept


def split_names(texts: Sequence[str]) -> list[tuple[str | None, str]]:
    """Splits each text, such as "Ana: Hello", into its speaker's name, if it has one, and the rest.

    The texts are judged together, since one "Note: ..." among many lines is no name.
    """
    splits = [_split_prefix(text) for text in texts]
    counts = Counter(prefix for prefix, _ in splits if prefix)
    prefixed = counts.total()
    nearly_all_have_one = prefixed > 1 and prefixed >= NEARLY_ALL * len(texts)
    most_have_one = prefixed >= max(2, len(texts) / 2)

    def is_name(prefix: str) -> bool:
        if nearly_all_have_one:
            return True
        words = prefix.split()
        if words[0][0].islower() or words[-1][0].islower():
            return most_have_one and prefix.islower() and len(words) <= 2
        is_in_capitals = prefix.isupper() and not re.fullmatch("P+S|NB|OK", prefix)
        return most_have_one or counts[prefix] > 1 or is_in_capitals

    return [
        (prefix, rest) if prefix and is_name(prefix) else (None, text)
        for text, (prefix, rest) in zip(texts, splits, strict=True)
    ]


def _split_prefix(text: str) -> tuple[str, str]:
    """Returns what stands before a text's colon and what follows it. The prefix is "" if it cannot be a name."""
    match = NAME_PREFIX.match(text)
    if not match:
        return "", text
    prefix = (match[1] or match[2]).strip()
    if len(prefix.split()) > MAX_NAME_WORDS or prefix.lower() in HEADER_FIELDS:
        return "", text
    return prefix, text[match.end() :]


def with_names(cuts: Sequence[Cut]) -> list[Cut]:
    """Moves a name from the start of a cut's text to its speaker, unless the cut has a speaker already."""
    splits = split_names([cut.text or "" for cut in cuts])
    return [
        replace(cut, text=text, speaker=name) if name and not cut.speaker else cut
        for cut, (name, text) in zip(cuts, splits, strict=True)
    ]
