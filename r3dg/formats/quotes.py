"""Picks quotes from a group of utterances: the strongest opinions of each kind, as whole sentences."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from r3dg.extractors.speech.sentences import CLAUSE_END, ends_sentence
from r3dg.extractors.speech.text import join_words, split_words
from r3dg.formats.origin import Origin, has_new_text
from r3dg.records import SERIOUS_FLAGS, Utterance

UNQUOTED_LABELS = ("neutral", "ordinary")
# Below these two, a row is hardly an opinion.
MIN_SCORE = 1.0
MIN_PROBABILITY = 0.5
MIN_WORDS = 4  # where only the voice makes a row stand out
# A sentence is followed beyond its row, in each direction, across pauses this long and for this many words.
SENTENCE_GAP_SECONDS = 3
SENTENCE_WORDS = 40
CONTEXT_SECONDS = 10  # what ended longer than this before a quote is not shown with it


class Sentence(NamedTuple):
    """The consecutive rows into which pauses have cut one sentence."""

    rows: Sequence[Utterance]

    @property
    def text(self) -> str:
        return join_words([row.text for row in self.rows])


class Quote(NamedTuple):
    """A sentence that one model's score makes worth quoting."""

    model: str
    row: Utterance  # the one whose score chose it
    sentence: Sentence
    before: Sentence | None  # what was said just before, by anyone


class Conversations:
    """The rows of each recording in order of time, in which a quote's whole sentence and its context are found."""

    def __init__(self, rows: Iterable[Utterance]) -> None:
        self.by_video: dict[str, list[Utterance]] = defaultdict(list)
        self.positions: dict[int, int] = {}  # by a row's `id`: its index in `by_video`
        for row in sorted(rows, key=lambda row: row.start):
            if row.text.strip():
                self.positions[id(row)] = len(self.by_video[row.video])
                self.by_video[row.video].append(row)

    def quotes(self, rows: Sequence[Utterance], model: str, count: int) -> list[Quote]:
        """Returns the strongest rows of each label in turn, so that the best and the worst both come up."""
        quotes: dict[int, Quote] = {}  # by the `id` of their sentences' first rows
        for row in _strongest_in_turn(rows, model):
            if len(quotes) == count:
                break
            sentence = self._sentence(row)
            quotes.setdefault(id(sentence.rows[0]), Quote(model, row, sentence, self._before(sentence)))
        return list(quotes.values())

    def _sentence(self, row: Utterance) -> Sentence:
        """Returns the sentence that a row is part of."""
        rows = self.by_video[row.video]
        position = self.positions[id(row)]
        start = position
        while start > 0 and _continues(rows[start - 1], rows[start]) and _is_short(rows[start - 1 : position]):
            start -= 1
        stop = position + 1
        while stop < len(rows) and _continues(rows[stop - 1], rows[stop]) and _is_short(rows[position + 1 : stop + 1]):
            stop += 1
        return Sentence(rows[start:stop])

    def _before(self, sentence: Sentence) -> Sentence | None:
        """Returns the sentence that was said just before this one, if any was."""
        opening = sentence.rows[0]
        position = self.positions[id(opening)]
        if position == 0:
            return None
        previous = self.by_video[opening.video][position - 1]
        if opening.start - previous.end > CONTEXT_SECONDS:
            return None
        return Sentence([row for row in self._sentence(previous).rows if self.positions[id(row)] < position])


def _strongest_in_turn(rows: Sequence[Utterance], model: str) -> list[Utterance]:
    """Returns the quotable rows: the strongest of each label, then the second strongest of each, and so on."""
    quotable = [row for row in rows if _is_quotable(row, model)]
    quotable.sort(key=lambda row: abs(row.scores[model].score or 0), reverse=True)
    by_label: dict[str | None, list[Utterance]] = defaultdict(list)
    for row in quotable:
        by_label[row.scores[model].label].append(row)
    return [row for same_rank in zip_longest(*by_label.values()) for row in same_rank if row is not None]


def is_edited(row: Utterance) -> bool:
    """Tells whether a row's text was changed after it was scored."""
    return has_new_text(row.text, Origin.read(row.made_from), row.words, row.flags)


def _is_quotable(row: Utterance, model: str) -> bool:
    """Tells whether a row is a clear opinion. A quote is read and not heard, so its words must show its label."""
    score = row.scores.get(model)
    if score is None or score.score is None or score.label in UNQUOTED_LABELS or not row.text.strip():
        return False
    threshold = MIN_PROBABILITY if score.probabilities else MIN_SCORE
    if abs(score.score) < threshold:
        return False
    if is_edited(row) or any(flag in SERIOUS_FLAGS for flag in row.flags):
        return False
    if words_reading := score.readings["words"]:
        return words_reading.label == score.label
    has_other_readings = any(score.readings.values())
    return not has_other_readings or len(split_words(row.text)) >= MIN_WORDS


def _continues(row: Utterance, following: Utterance) -> bool:
    """Tells whether a row's sentence goes on in the following row."""
    if row.speaker != following.speaker or following.start - row.end > SENTENCE_GAP_SECONDS:
        return False
    last_word = row.text.split()[-1]
    next_word = following.text.split()[0]
    if CLAUSE_END.search(last_word):
        return True
    starts_sentence = next_word[0].isupper() and next_word.partition("'")[0] != "I"
    return not ends_sentence(last_word) and not starts_sentence


def _is_short(rows: Sequence[Utterance]) -> bool:
    return sum(len(split_words(row.text)) for row in rows) <= SENTENCE_WORDS
