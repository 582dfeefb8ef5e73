"""Cuts timed words into utterances, at sentences and pauses."""

import re
from collections.abc import Callable, Sequence
from itertools import zip_longest

from r3dg.extractors.speech.text import plain
from r3dg.records import Word

PAUSE_SECONDS = 1.2  # a pause this long ends an utterance
UNPUNCTUATED_PAUSE_SECONDS = 0.5  # the same in text without punctuation
UNPUNCTUATED_WORDS = 16  # a sentence this long with no mark but its last counts as text without punctuation
FRAGMENT_SECONDS = 3.0  # a fragment joins a sentence that is this near
MAX_SECONDS = 20.0  # of an utterance
CLAUSE_BONUS_SECONDS = 0.3  # the pause that a comma is worth

OPENERS = {"and", "but", "so", "or", "because", "then", "the", "a", "i", "if", "like", "well", "um", "uh", "er"}
SENTENCE_END = re.compile(r"[.?!。？！؟।][\"'”’»)\]」』]*$")
# Titles, abbreviations with full stops, initials and ellipses.
NOT_AN_END = re.compile(r"(?i:\W*(mrs?|ms|dr|prof|st|vs|jr|sr|([a-z]\.)+[a-z]))\.|[A-HJ-Z]\.|.*\.\.\.")
CLAUSE_END = re.compile(r"[,;:，、；：…]$|\.\.\.$")


def cut_utterances(words: Sequence[Word]) -> list[list[Word]]:
    """Returns the words of each utterance."""
    sentences = _split(words, lambda word, pause: ends_sentence(word.word) or pause >= PAUSE_SECONDS)
    phrases = [phrase for sentence in sentences for phrase in _split_if_unpunctuated(sentence)]
    return [part for phrase in _join_fragments(phrases) for part in _split_if_too_long(phrase)]


def ends_sentence(word: str) -> bool:
    return bool(SENTENCE_END.search(word)) and not NOT_AN_END.fullmatch(word)


def is_unfinished(words: Sequence[Word]) -> bool:
    return not ends_sentence(words[-1].word) or _is_fragment(words)


def _pause(before: Word, after: Word) -> float:
    return after.start - before.end


def _split(words: Sequence[Word], is_break: Callable[[Word, float], bool]) -> list[list[Word]]:
    """Splits after each word for which `is_break` holds. It is given the word and the seconds of pause after it."""
    parts: list[list[Word]] = []
    previous = None
    for word in words:
        if previous is None or is_break(previous, _pause(previous, word)):
            parts.append([])
        parts[-1].append(word)
        previous = word
    return parts


def _split_if_unpunctuated(words: list[Word]) -> list[list[Word]]:
    has_commas = any(CLAUSE_END.search(word.word) for word in words)
    is_short_sentence = ends_sentence(words[-1].word) and len(words) < UNPUNCTUATED_WORDS
    if has_commas or is_short_sentence:
        return [words]
    return _split(words, lambda _, pause: pause >= UNPUNCTUATED_PAUSE_SECONDS)


def _is_fragment(words: Sequence[Word]) -> bool:
    """Returns whether the words only open a sentence, as "and" or "So," do. "So?" is a reply, and no fragment."""
    return len(words) <= 2 and all(plain(word.word) in OPENERS for word in words) and words[-1].word[-1] not in "?!"


def _join_fragments(phrases: list[list[Word]]) -> list[list[Word]]:
    """Joins each fragment to the next phrase, or else to an unfinished one before it."""
    joined: list[list[Word]] = []
    for phrase, following in zip_longest(phrases, phrases[1:]):
        if joined and _continues(joined[-1], phrase, following):
            joined[-1] += phrase
        else:
            joined.append(phrase)
    return joined


def _continues(previous: list[Word], phrase: list[Word], following: list[Word] | None) -> bool:
    """Returns whether `phrase` belongs to the one before it."""
    if _pause(previous[-1], phrase[0]) >= FRAGMENT_SECONDS:
        return False
    if _is_fragment(previous):
        return True
    can_open_following = following is not None and _pause(phrase[-1], following[0]) < FRAGMENT_SECONDS
    return _is_fragment(phrase) and not can_open_following and is_unfinished(previous)


def _split_if_too_long(words: list[Word]) -> list[list[Word]]:
    """Splits a run-on sentence at its clearest break, favouring the middle."""
    seconds = words[-1].end - words[0].start
    if seconds <= MAX_SECONDS or len(words) == 1:
        return [words]

    def score_of_break_before(index: int) -> float:
        pause = _pause(words[index - 1], words[index])
        if CLAUSE_END.search(words[index - 1].word):
            pause += CLAUSE_BONUS_SECONDS
        position = (words[index].start - words[0].start) / seconds
        return (pause + 0.05) * position * (1 - position)

    best = max(range(1, len(words)), key=score_of_break_before)
    return _split_if_too_long(words[:best]) + _split_if_too_long(words[best:])
