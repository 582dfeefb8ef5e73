"""The user's names and terms. Whisper is told of a term only where it wrote the like, and may change only that.

A prompt with the whole list would plant names in speech that lacks them, and change the style of all the rest.
"""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache

import numpy as np

from r3dg.extractors.speech.words import join_words, plain, split_words

CANDIDATE, REPLACEABLE = 0.6, 0.6  # least likeness to be prompted; and to be replaced by what the prompt brought
MOST_PROMPTED = 8
SPLIT_INTO = 2  # more words than a term has, in which it may have been misheard
ALIKE_SOUNDS = (
    *(("ph", "f"), ("[sc]h|sch", "s"), ("c(?=[eiy])|z|x", "s"), ("[cqg]", "k"), ("d", "t"), ("b", "p")),
    *(("v", "f"), ("h", ""), ("[eiyj]+", "i"), ("[ouw]+", "o"), (r"(.)\1+", r"\1")),
)


def _sound(words: Sequence[str]) -> str:
    letters = plain("".join(words))
    for pattern, sound in ALIKE_SOUNDS:
        letters = re.sub(pattern, sound, letters)
    return letters


@lru_cache(4)
def _of_terms(terms: tuple[str, ...]) -> tuple[list[str], int]:
    """Each one's sound, and the most words in which any could be heard."""
    return [_sound([term]) for term in terms], max(len(split_words(term)) for term in terms) + SPLIT_INTO


def candidates(text: str, terms: Sequence[str]) -> list[str]:
    """The terms that the text does not have but comes closest to."""
    from rapidfuzz import fuzz, process

    words = split_words(text)
    sounds, longest = _of_terms(tuple(terms))
    phrases = list(
        {_sound(words[first : first + size]) for first in range(len(words)) for size in range(1, longest + 1)}
    )
    # This quick measure is never below difflib's, so it only rules phrases out.
    near = process.cdist(sounds, phrases, scorer=fuzz.ratio, score_cutoff=100 * CANDIDATE - 1e-6)
    likeness = {
        term: max((SequenceMatcher(None, phrases[index], sound).ratio() for index in np.flatnonzero(row)), default=0.0)
        for term, sound, row in zip(terms, sounds, near, strict=True)
    }
    close = [term for term in terms if likeness[term] >= CANDIDATE]
    return sorted(close, key=lambda term: -likeness[term])[:MOST_PROMPTED]


def with_terms(text: str, prompted: str, terms: Sequence[str]) -> str:
    """The text, but for the places where the prompted one has a term in place of something that sounds like it."""
    known = {plain(word) for term in terms for word in split_words(term)}
    own, other = split_words(text), split_words(prompted)
    words = []
    changes = SequenceMatcher(None, list(map(_bare, own)), list(map(_bare, other)), autojunk=False).get_opcodes()
    for kind, first, past, other_first, other_past in changes:
        before, after = own[first:past], other[other_first:other_past]
        has_term = kind == "replace" and any(_bare(word) in known for word in after)
        if has_term and SequenceMatcher(None, _sound(before), _sound(after)).ratio() >= REPLACEABLE:
            ending = before[-1][len(before[-1].rstrip(".,?!;:")) :]  # the sentences stay as they were
            before = [*after[:-1], after[-1].rstrip(".,?!;:") + ending]
        words += before
    return join_words(words)


def _bare(word: str) -> str:
    return plain(re.sub(r"['’]s\W*$", "", word))
