"""The text of a transcript: what counts as a word in any script, and how a long text is divided among windows."""

import re
import unicodedata
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from r3dg.records import Word

# Chinese and Japanese are written without spaces, so each character counts as a word.
UNSPACED = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
WIDE_CHARACTER = re.compile(f"[{UNSPACED}\u3000-\u303f\uff00-\uffef]")  # also those scripts' punctuation
WORD = re.compile(rf"[^\s\w]*[{UNSPACED}][^\s\w]*|[^\s{UNSPACED}]+")
WORDS_PER_MATCH = 600  # heard words that are matched at once, since matching takes quadratic time
MIN_RUN_WORDS = 2  # a single shared word may be chance


@dataclass(frozen=True)
class Request:
    """What is asked of Whisper."""

    language: str | None = None  # None: detect it
    expected: str = "en"  # the language to assume when detection is unsure
    translate: bool = False
    words: bool = True  # False: only find the language
    vocabulary: tuple[str, ...] = ()  # the user's names and terms
    only_english: bool = False  # of another language, only say which it is


@dataclass(frozen=True)
class Transcript:
    """What Whisper heard in one window."""

    text: str
    language: str
    guessed: bool = False  # the evidence for the language is weak, so that of the speech before it should count
    flags: tuple[str, ...] = ()


class MatchPoint(NamedTuple):
    """A place at which the words that Whisper heard and the words of a given text line up, as an index into each."""

    heard: int
    given: int


def split_words(text: str) -> list[str]:
    """Splits a text into words. Punctuation stays with a neighbouring word."""
    words: list[str] = []
    for piece in WORD.findall(text):
        starts_word = not words or (plain(piece) and plain(words[-1]))
        if starts_word:
            words.append(piece)
        else:
            words[-1] = join_words([words[-1], piece])
    return words


def text_of(words: Sequence[Word]) -> str:
    """Returns the text that timed words spell."""
    return join_words([word.word for word in words])


def join_words(words: Sequence[str]) -> str:
    """Joins words with spaces, except beside Chinese and Japanese characters."""
    parts = list(words[:1])
    for before, word in pairwise(words):
        is_unspaced = WIDE_CHARACTER.match(before[-1]) or WIDE_CHARACTER.match(word[0])
        parts.append(word if is_unspaced else f" {word}")
    return "".join(parts)


def plain(word: str) -> str:
    """Returns the word's letters and digits, without case or accents."""
    return "".join(letter for letter in unicodedata.normalize("NFKD", word.casefold()) if letter.isalnum())


def plain_words(text: str) -> list[str]:
    """Returns the text's words in the form in which they are compared."""
    return [plain(word) for word in split_words(text)]


def match_points(heard: Sequence[str], given: Sequence[str]) -> list[MatchPoint]:
    """Returns the start of both lists, the start and the end of each run of words that they share, and their end."""
    points = [MatchPoint(0, 0)]
    for heard_first in range(0, len(heard), WORDS_PER_MATCH):
        heard_past = heard_first + WORDS_PER_MATCH
        given_first = points[-1].given
        given_past = given_first + 2 * (heard_past - points[-1].heard)  # further, the longer nothing has matched
        matcher = SequenceMatcher(None, heard[heard_first:heard_past], given[given_first:given_past], autojunk=False)
        for heard_offset, given_offset, size in matcher.get_matching_blocks():
            if size >= MIN_RUN_WORDS:
                start = MatchPoint(heard_first + heard_offset, given_first + given_offset)
                points += [start, MatchPoint(start.heard + size, start.given + size)]
    points.append(MatchPoint(len(heard), len(given)))
    return points


def divide_among_windows(text: str, heard: Sequence[str], hints: Sequence[tuple[float, int]] = ()) -> list[str]:
    """Divides an untimed text among windows, by the text that Whisper `heard` in each. No word is lost.

    A hint is a place among the windows, such as 2.5 for the middle of the third, and the index of the word that
    comes there. It counts only between the runs of words that both texts share.
    """
    words = split_words(text)
    heard_by_window = [plain_words(window_text) for window_text in heard]
    heard_words = [word for window_words in heard_by_window for word in window_words]
    if heard_words:
        points = match_points(heard_words, [plain(word) for word in words])
        window_edges = np.cumsum([0, *map(len, heard_by_window)])  # among the heard words
        for place, word_index in hints:
            heard_index = round(np.interp(place, np.arange(len(window_edges)), window_edges))
            _insert_if_in_order(points, MatchPoint(heard_index, word_index))
        edges = np.interp(window_edges, [point.heard for point in points], [point.given for point in points])
    else:
        edges = np.linspace(0, len(words), len(heard) + 1)
    cuts = [0, *edges[1:-1].round().astype(int), len(words)]
    return [join_words(words[first:past]) for first, past in pairwise(cuts)]


def _insert_if_in_order(points: list[MatchPoint], point: MatchPoint) -> None:
    index = bisect(points, point)
    if 0 < index < len(points) and points[index - 1].given < point.given < points[index].given:
        points.insert(index, point)
