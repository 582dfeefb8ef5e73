"""Words: what counts as one, in any script, and how a long text is shared among windows."""

import re
import unicodedata
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise

import numpy as np

# Chinese and Japanese are written without spaces, so each character counts as a word.
UNSPACED = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
WIDE = re.compile(f"[{UNSPACED}\u3000-\u303f\uff00-\uffef]")
WORD = re.compile(rf"[^\s\w]*[{UNSPACED}][^\s\w]*|[^\s{UNSPACED}]+")
ANCHOR_WORDS = 600  # heard words that are matched at once; matching is quadratic


@dataclass(frozen=True)
class Request:
    """What is asked of Whisper."""

    language: str | None = None  # None: detect it
    expected: str = "en"  # the language to assume when detection is unsure
    translate: bool = False
    words: bool = True  # False: only find the language
    vocabulary: tuple[str, ...] = ()
    only_english: bool = False  # of another language, only say which it is


@dataclass(frozen=True)
class Transcript:
    text: str
    language: str
    guessed: bool = False  # the language is the expected one, for want of evidence
    flags: tuple[str, ...] = ()


def split_words(text: str) -> list[str]:
    """Punctuation stays with a neighbouring word."""
    words: list[str] = []
    for piece in WORD.findall(text):
        if words and not (plain(piece) and plain(words[-1])):
            words[-1] = join_words([words[-1], piece])
        else:
            words.append(piece)
    return words


def join_words(words: Sequence[str]) -> str:
    return "".join(
        word if index == 0 or WIDE.match(words[index - 1][-1]) or WIDE.match(word[0]) else f" {word}"
        for index, word in enumerate(words)
    )


def plain(word: str) -> str:
    """Its letters and digits, without case or accents."""
    return "".join(letter for letter in unicodedata.normalize("NFKD", word.casefold()) if letter.isalnum())


def common_runs(spoken: Sequence[str], given: Sequence[str]) -> list[tuple[int, int]]:
    """Places in both lists: their start, the start and the end of each run of words that they share, and their end."""
    matches = [(0, 0)]
    for start in range(0, len(spoken), ANCHOR_WORDS):
        # Look further ahead the longer nothing has matched.
        offset, reach = matches[-1][1], 2 * (start + ANCHOR_WORDS - matches[-1][0])
        matcher = SequenceMatcher(None, spoken[start : start + ANCHOR_WORDS], given[offset : offset + reach], False)
        for a, b, size in matcher.get_matching_blocks():
            if size >= 2:
                matches += [(start + a, offset + b), (start + a + size, offset + b + size)]
    return [*matches, (len(spoken), len(given))]


def anchor(text: str, heard: Sequence[str], hints: Sequence[tuple[float, int]] = ()) -> list[str]:
    """Divides an untimed text among windows, by what Whisper heard in each. No word is lost.

    A hint says at which place among the windows, such as 2.5, a word of the text comes. It counts between matches.
    """
    words = split_words(text)
    given = [plain(word) for word in words]
    by_window = [[plain(word) for word in split_words(window)] for window in heard]
    spoken = [word for window in by_window for word in window]
    if not spoken:
        edges = np.linspace(0, len(words), len(heard) + 1)
    else:
        matches = common_runs(spoken, given)
        firsts = np.cumsum([0, *map(len, by_window)])
        for place, word in hints:
            hint = round(np.interp(place, np.arange(len(firsts)), firsts)), word
            after = bisect(matches, hint)
            if 0 < after < len(matches) and matches[after - 1][1] < word < matches[after][1]:
                matches.insert(after, hint)
        edges = np.interp(firsts, *np.transpose(matches))
    cuts = [0, *edges[1:-1].round().astype(int), len(words)]
    return [join_words(words[first:past]) for first, past in pairwise(cuts)]
