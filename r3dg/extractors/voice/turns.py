"""Gives each word to a voice, so that speakers change between words, and rather at pauses and sentence ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from r3dg.extractors.speech.sentences import CLAUSE_END, ends_sentence
from r3dg.records import Word

# Evidence and costs are in seconds of speech times likeness.
CHANGE_COST = 0.1
SENTENCE_DISCOUNT, CLAUSE_DISCOUNT = 0.25, 0.7
PAUSE_SECONDS = 0.3  # each pause of this length takes the cost down to a third
CLEAR_LEAD = 0.08  # in likeness


@dataclass(frozen=True)
class Voices:
    """One feed's pieces of speech, in order, and how much each sounds like each voice."""

    spans: np.ndarray  # (pieces, 2) seconds
    likeness: np.ndarray  # (pieces, voices)

    @property
    def count(self) -> int:
        return self.likeness.shape[1]

    def evidence(self, start: float, end: float) -> np.ndarray:
        """For each voice, between these times."""
        first, past = np.searchsorted(self.spans[:, 1], start, "right"), np.searchsorted(self.spans[:, 0], end)
        near = self.spans[first:past]
        return (np.minimum(near[:, 1], end) - np.maximum(near[:, 0], start)) @ self.likeness[first:past]

    def main(self, start: float, end: float) -> int:
        return int(self.evidence(start, end).argmax())

    def is_doubtful(self, voice: int, start: float, end: float) -> bool:
        evidence = self.evidence(start, end)
        return self.count > 1 and evidence[voice] - np.delete(evidence, voice).max() <= CLEAR_LEAD * (end - start)

    def changes(self, start: float, end: float) -> list[float]:
        """The times between these at which another voice takes over."""
        first, past = np.searchsorted(self.spans[:, 0], [start, end])
        spans, best = self.spans[first:past], self.likeness[first:past].argmax(axis=1)
        return [float(spans[index, 1] + spans[index + 1, 0]) / 2 for index in np.flatnonzero(np.diff(best))]

    def of_words(self, words: Sequence[Word]) -> list[int]:
        """The sequence of voices with the most evidence, less the cost of its changes."""
        if self.count == 1 or not words:
            return [0] * len(words)
        merits, origins = self.evidence(words[0].start, words[0].end), []
        for before, word in pairwise(words):
            changed = merits.max() - _change_cost(before, word)
            origins.append(np.where(merits >= changed, np.arange(self.count), merits.argmax()))
            merits = np.maximum(merits, changed) + self.evidence(word.start, word.end)
        voices = [int(merits.argmax())]
        for origin in reversed(origins):
            voices.append(int(origin[voices[-1]]))
        return voices[::-1]


def _change_cost(before: Word, word: Word) -> float:
    discount = (
        SENTENCE_DISCOUNT if ends_sentence(before.word) else CLAUSE_DISCOUNT if CLAUSE_END.search(before.word) else 1
    )
    return CHANGE_COST * discount * 3 ** -((word.start - before.end) / PAUSE_SECONDS)
