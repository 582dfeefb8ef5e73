"""Cuts timed words into utterances, at sentences and pauses."""

import re
from collections.abc import Callable, Sequence
from itertools import zip_longest

from r3dg.extractors.speech.words import plain
from r3dg.records import Word

PAUSE_SECONDS = 1.2
BARE_PAUSE_SECONDS = 0.5  # in text without punctuation
BARE_WORDS = 16  # a longer stretch with no mark but its last is such text too
FRAGMENT_SECONDS = 3.0  # a fragment joins a sentence that is this near
OPENERS = {"and", "but", "so", "or", "because", "then", "the", "a", "i", "if", "like", "well", "um", "uh", "er"}
MAX_SECONDS = 20.0
SENTENCE_END = re.compile(r"[.?!。？！؟।][\"'”’»)\]」』]*$")
NOT_AN_END = re.compile(r"(?i:\W*(mrs?|ms|dr|prof|st|vs|jr|sr|([a-z]\.)+[a-z]))\.|[A-HJ-Z]\.|.*\.\.\.")
CLAUSE_END = re.compile(r"[,;:，、；：…]$|\.\.\.$")
CLAUSE_BONUS = 0.3  # seconds of pause that a comma is worth


def ends_sentence(word: str) -> bool:
    return bool(SENTENCE_END.search(word)) and not NOT_AN_END.fullmatch(word)


def cut_utterances(words: Sequence[Word]) -> list[list[Word]]:
    sentences = _split(words, lambda before, pause: ends_sentence(before.word) or pause >= PAUSE_SECONDS)
    phrases = [phrase for sentence in sentences for phrase in _at_pauses_if_bare(sentence)]
    return [part for phrase in _without_fragments(phrases) for part in _shortened(phrase)]


def is_unfinished(words: Sequence[Word]) -> bool:
    return not ends_sentence(words[-1].word) or _is_fragment(words)


def _split(words: Sequence[Word], breaks: Callable[[Word, float], bool]) -> list[list[Word]]:
    """`breaks` is asked of each word and the pause after it."""
    parts: list[list[Word]] = []
    for index, word in enumerate(words):
        if index == 0 or breaks(words[index - 1], word.start - words[index - 1].end):
            parts.append([])
        parts[-1].append(word)
    return parts


def _at_pauses_if_bare(words: list[Word]) -> list[list[Word]]:
    has_commas = any(CLAUSE_END.search(word.word) for word in words)
    if has_commas or (ends_sentence(words[-1].word) and len(words) < BARE_WORDS):
        return [words]
    return _split(words, lambda _, pause: pause >= BARE_PAUSE_SECONDS)


def _is_fragment(words: Sequence[Word]) -> bool:
    """Such as "and" or "So,". "So?" is a reply."""
    return len(words) <= 2 and all(plain(word.word) in OPENERS for word in words) and words[-1].word[-1] not in "?!"


def _without_fragments(phrases: list[list[Word]]) -> list[list[Word]]:
    """A fragment opens the next phrase, or else closes an unfinished one before it."""
    joined: list[list[Word]] = []
    for phrase, following in zip_longest(phrases, phrases[1:]):
        near = bool(joined) and phrase[0].start - joined[-1][-1].end < FRAGMENT_SECONDS
        opens_next = following and following[0].start - phrase[-1].end < FRAGMENT_SECONDS
        if near and (
            _is_fragment(joined[-1]) or (_is_fragment(phrase) and not opens_next and is_unfinished(joined[-1]))
        ):
            joined[-1] += phrase
        else:
            joined.append(phrase)
    return joined


def _shortened(words: list[Word]) -> list[list[Word]]:
    """Splits a run-on sentence at its clearest break, favouring the middle."""
    length = words[-1].end - words[0].start
    if length <= MAX_SECONDS or len(words) == 1:
        return [words]

    def clarity(index: int) -> float:
        pause = (
            words[index].start - words[index - 1].end + CLAUSE_BONUS * bool(CLAUSE_END.search(words[index - 1].word))
        )
        place = (words[index].start - words[0].start) / length
        return (pause + 0.05) * place * (1 - place)

    best = max(range(1, len(words)), key=clarity)
    return _shortened(words[:best]) + _shortened(words[best:])
