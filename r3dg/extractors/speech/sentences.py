"""Cuts timed words into utterances, at sentences and pauses."""

import re
from collections.abc import Sequence

from r3dg.records import Word

PAUSE_SECONDS = 1.2
MAX_SECONDS = 20.0
SENTENCE_END = re.compile(r"[.?!。？！؟।][\"'”’»)\]」』]*$")
NOT_AN_END = re.compile(r"(?i:\W*(mrs?|ms|dr|prof|st|vs|jr|sr|([a-z]\.)+[a-z]))\.|[A-HJ-Z]\.|.*\.\.\.")
CLAUSE_END = re.compile(r"[,;:，、；：…]$|\.\.\.$")
CLAUSE_BONUS = 0.3  # seconds of pause that a comma is worth


def ends_sentence(word: str) -> bool:
    return bool(SENTENCE_END.search(word)) and not NOT_AN_END.fullmatch(word)


def cut_utterances(words: Sequence[Word]) -> list[list[Word]]:
    sentences: list[list[Word]] = []
    for index, word in enumerate(words):
        if index == 0 or ends_sentence(words[index - 1].word) or word.start - words[index - 1].end >= PAUSE_SECONDS:
            sentences.append([])
        sentences[-1].append(word)
    return [part for sentence in sentences for part in _shortened(sentence)]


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
