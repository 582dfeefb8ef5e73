"""Corrects the spelling of the user's names and terms in Whisper's text.

Whisper is prompted with a term only if it wrote something similar, and may change only those words. A prompt with
the whole list would plant names in speech that lacks them, and change the style of all the rest.
"""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache

import numpy as np

from r3dg.extractors.speech.text import join_words, plain, split_words

MIN_SIMILARITY_TO_PROMPT = 0.6
MIN_SIMILARITY_TO_REPLACE = 0.6
MAX_PROMPTED_TERMS = 8
EXTRA_WORDS = 2  # a term may have been misheard as this many more words than it has
PUNCTUATION = ".,?!;:"
# Spellings that sound alike become the same. The rules apply in this order.
PHONETIC_RULES = (
    ("ph", "f"),
    ("[sc]h|sch", "s"),
    ("c(?=[eiy])|z|x", "s"),
    ("[cqg]", "k"),
    ("d", "t"),
    ("b", "p"),
    ("v", "f"),
    ("h", ""),
    ("[eiyj]+", "i"),
    ("[ouw]+", "o"),
    (r"(.)\1+", r"\1"),
)


def candidates(text: str, terms: Sequence[str]) -> list[str]:
    """Returns the terms that sound most like some phrase of the text, the most similar first."""
    from rapidfuzz import fuzz, process

    words = split_words(text)
    term_keys, max_words = _keys_and_max_words(tuple(terms))
    phrases = [words[first : first + size] for first in range(len(words)) for size in range(1, max_words + 1)]
    phrase_keys = list({_phonetic_key(phrase) for phrase in phrases})
    # This quick measure is never below difflib's, so it only rules phrases out.
    cutoff = 100 * MIN_SIMILARITY_TO_PROMPT - 1e-6
    quick_scores = process.cdist(term_keys, phrase_keys, scorer=fuzz.ratio, score_cutoff=cutoff)

    similarity = {}
    for term, term_key, scores in zip(terms, term_keys, quick_scores, strict=True):
        ratios = [_similarity(phrase_keys[index], term_key) for index in np.flatnonzero(scores)]
        similarity[term] = max(ratios, default=0.0)
    similar_terms = [term for term in terms if similarity[term] >= MIN_SIMILARITY_TO_PROMPT]
    return sorted(similar_terms, key=lambda term: -similarity[term])[:MAX_PROMPTED_TERMS]


def with_terms(text: str, prompted: str, terms: Sequence[str]) -> str:
    """Returns `text`, but with each term that the `prompted` text has in place of words that sound like it."""
    term_words = {plain(word) for term in terms for word in split_words(term)}
    text_words = split_words(text)
    prompted_words = split_words(prompted)
    matcher = SequenceMatcher(None, list(map(_stem, text_words)), list(map(_stem, prompted_words)), autojunk=False)

    words = []
    for change, first, past, prompted_first, prompted_past in matcher.get_opcodes():
        old = text_words[first:past]
        new = prompted_words[prompted_first:prompted_past]
        brings_term = change == "replace" and any(_stem(word) in term_words for word in new)
        if brings_term and _similarity(_phonetic_key(old), _phonetic_key(new)) >= MIN_SIMILARITY_TO_REPLACE:
            words += new[:-1]
            words.append(_with_punctuation_of(new[-1], old[-1]))  # the sentences stay as they were
        else:
            words += old
    return join_words(words)


def _phonetic_key(words: Sequence[str]) -> str:
    key = plain("".join(words))
    for pattern, replacement in PHONETIC_RULES:
        key = re.sub(pattern, replacement, key)
    return key


@lru_cache(4)
def _keys_and_max_words(terms: tuple[str, ...]) -> tuple[list[str], int]:
    """Returns each term's phonetic key, and the most words as which any term could be heard."""
    keys = [_phonetic_key([term]) for term in terms]
    max_words = max(len(split_words(term)) for term in terms) + EXTRA_WORDS
    return keys, max_words


def _similarity(key: str, other_key: str) -> float:
    return SequenceMatcher(None, key, other_key).ratio()


def _stem(word: str) -> str:
    """Returns the word's letters and digits, without a possessive 's."""
    return plain(re.sub(r"['’]s\W*$", "", word))


def _with_punctuation_of(word: str, other: str) -> str:
    ending = other.removeprefix(other.rstrip(PUNCTUATION))
    return word.rstrip(PUNCTUATION) + ending
