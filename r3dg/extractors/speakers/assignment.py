"""Assigns each word to a speaker, so that speakers change between words, and rather at pauses and sentence ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from r3dg.extractors.speech.sentences import CLAUSE_END, ends_sentence
from r3dg.records import Word

# Evidence and costs are in seconds of speech times cosine similarity.
CHANGE_COST = 0.1
SENTENCE_END_FACTOR, CLAUSE_END_FACTOR = 0.25, 0.7  # of that cost
PAUSE_SECONDS = 0.3  # each pause of this length takes the cost down to a third
CLEAR_LEAD = 0.08  # in similarity, of one speaker over the next


@dataclass(frozen=True)
class SpeakerPieces:
    """One channel's pieces of speech, in order, and how much each sounds like each speaker."""

    spans: np.ndarray  # (pieces, 2) seconds
    similarities: np.ndarray  # (pieces, speakers) cosine similarity

    @property
    def speaker_count(self) -> int:
        """The number of speakers."""
        return self.similarities.shape[1]

    def evidence(self, start: float, end: float) -> np.ndarray:
        """Returns the evidence for each speaker between these times."""
        starts, ends = self.spans.T
        overlapping = slice(np.searchsorted(ends, start, "right"), np.searchsorted(starts, end))
        shared_seconds = np.minimum(ends[overlapping], end) - np.maximum(starts[overlapping], start)
        return shared_seconds @ self.similarities[overlapping]

    def main_speaker(self, start: float, end: float) -> int:
        """Returns the speaker with the most evidence between these times."""
        return int(self.evidence(start, end).argmax())

    def is_doubtful(self, speaker: int, start: float, end: float) -> bool:
        """Returns whether this speaker lacks a clear lead over the others between these times."""
        if self.speaker_count <= 1:
            return False
        evidence = self.evidence(start, end)
        lead = evidence[speaker] - np.delete(evidence, speaker).max()
        return lead <= CLEAR_LEAD * (end - start)

    def changes(self, start: float, end: float) -> list[float]:
        """Returns the times between these two at which another speaker takes over."""
        first, past = np.searchsorted(self.spans[:, 0], [start, end])
        starts, ends = self.spans[first:past].T
        speakers = self.similarities[first:past].argmax(axis=1)
        return [float(ends[index] + starts[index + 1]) / 2 for index in np.flatnonzero(np.diff(speakers))]

    def of_words(self, words: Sequence[Word]) -> list[int]:
        """Returns each word's speaker: the Viterbi path with the most evidence, less the cost of its changes."""
        if self.speaker_count == 1 or not words:
            return [0] * len(words)
        scores = self.evidence(words[0].start, words[0].end)  # of the best path so far that ends in each speaker
        backpointers = []
        for before, word in pairwise(words):
            score_with_change = scores.max() - _change_cost(before, word)
            stays = scores >= score_with_change
            backpointers.append(np.where(stays, np.arange(self.speaker_count), scores.argmax()))
            scores = np.maximum(scores, score_with_change) + self.evidence(word.start, word.end)

        speakers_backwards = [int(scores.argmax())]
        for previous_speakers in reversed(backpointers):
            speakers_backwards.append(int(previous_speakers[speakers_backwards[-1]]))
        return speakers_backwards[::-1]


def _change_cost(before: Word, word: Word) -> float:
    """Returns the cost of a change of speaker between these two words."""
    cost = CHANGE_COST
    if ends_sentence(before.word):
        cost *= SENTENCE_END_FACTOR
    elif CLAUSE_END.search(before.word):
        cost *= CLAUSE_END_FACTOR
    pause = word.start - before.end
    return cost * 3 ** -(pause / PAUSE_SECONDS)
