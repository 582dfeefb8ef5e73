"""The things worth quoting in a group of utterances: opinions of every kind, as whole sentences."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from r3dg.extractors.speech.sentences import CLAUSE_END, ends_sentence
from r3dg.extractors.speech.words import join_words, split_words
from r3dg.formats.origin import Origin, has_new_text
from r3dg.records import SERIOUS_FLAGS, Utterance

NOTHING_SHOWN = ("neutral", "ordinary")
LEAST_SCORE, LEAST_PROBABILITY = 1.0, 0.5  # below these, a row is hardly an opinion
LEAST_WORDS = 4  # where only the voice makes a row stand out
SENTENCE_GAP_SECONDS, SENTENCE_WORDS = 3, 40  # a sentence is followed this far beyond its row, in each direction
CONTEXT_SECONDS = 10


class Sentence(NamedTuple):
    rows: Sequence[Utterance]

    @property
    def text(self) -> str:
        return join_words([row.text for row in self.rows])


class Quote(NamedTuple):
    model: str
    row: Utterance  # the one whose score chose it
    sentence: Sentence
    before: Sentence | None  # what was said just before, by anyone


class Conversations:
    """Knows each row's neighbours in its recording."""

    def __init__(self, rows: Iterable[Utterance]) -> None:
        self.by_video: dict[str, list[Utterance]] = defaultdict(list)
        self.places: dict[int, int] = {}
        for row in sorted(rows, key=lambda row: row.start):
            if row.text.strip():
                self.places[id(row)] = len(self.by_video[row.video])
                self.by_video[row.video].append(row)

    def quotes(self, rows: Sequence[Utterance], model: str, count: int) -> list[Quote]:
        """The strongest of each label in turn, so that the best and the worst both come up."""
        by_label: dict[str | None, list[Utterance]] = defaultdict(list)
        quotable = (row for row in rows if _is_quotable(row, model))
        for row in sorted(quotable, key=lambda row: -abs(row.scores[model].score or 0)):
            by_label[row.scores[model].label].append(row)
        found: dict[int, Quote] = {}  # by their sentences' first rows
        for row in filter(None, chain.from_iterable(zip_longest(*by_label.values()))):
            if len(found) == count:
                break
            sentence = self._sentence(row)
            found.setdefault(id(sentence.rows[0]), Quote(model, row, sentence, self._before(sentence)))
        return list(found.values())

    def _sentence(self, row: Utterance) -> Sentence:
        """A long pause cuts a sentence into several rows."""
        rows, place = self.by_video[row.video], self.places[id(row)]
        first = last = place
        while first > 0 and _runs_on(rows[first - 1], rows[first]) and _is_short(rows[first - 1 : place]):
            first -= 1
        while last + 1 < len(rows) and _runs_on(rows[last], rows[last + 1]) and _is_short(rows[place + 1 : last + 2]):
            last += 1
        return Sentence(rows[first : last + 1])

    def _before(self, sentence: Sentence) -> Sentence | None:
        opening = sentence.rows[0]
        place = self.places[id(opening)]
        previous = self.by_video[opening.video][place - 1]
        if place == 0 or opening.start - previous.end > CONTEXT_SECONDS:
            return None
        return Sentence([row for row in self._sentence(previous).rows if self.places[id(row)] < place])


def is_edited(row: Utterance) -> bool:
    """Whether its text was changed after it was scored."""
    return has_new_text(row.text, Origin.read(row.made_from), row.words, row.flags)


def _is_quotable(row: Utterance, model: str) -> bool:
    """A quote is read and not heard, so its words must show what its score does."""
    score = row.scores.get(model)
    if not (score and row.text.strip()) or score.score is None or score.label in NOTHING_SHOWN:
        return False
    if abs(score.score) < (LEAST_PROBABILITY if score.probabilities else LEAST_SCORE):
        return False
    if is_edited(row) or any(flag in SERIOUS_FLAGS for flag in row.flags):
        return False
    if words := score.readings["words"]:
        return words.label == score.label
    return not any(score.readings.values()) or len(split_words(row.text)) >= LEAST_WORDS


def _runs_on(row: Utterance, following: Utterance) -> bool:
    if row.speaker != following.speaker or following.start - row.end > SENTENCE_GAP_SECONDS:
        return False
    last, first = row.text.split()[-1], following.text.split()[0]
    begins_anew = first[0].isupper() and first.partition("'")[0] != "I"
    return bool(CLAUSE_END.search(last)) or not (ends_sentence(last) or begins_anew)


def _is_short(rows: Sequence[Utterance]) -> bool:
    return sum(len(split_words(row.text)) for row in rows) <= SENTENCE_WORDS
