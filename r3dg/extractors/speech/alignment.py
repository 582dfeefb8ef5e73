"""Forced alignment: finds the time of every word of a text in a CTC model's logits.

Throughout, `logits` (steps, tokens) are log probabilities, with a row for each step of 20 ms.
"""

import math
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from r3dg.extractors.speech.sentences import ends_sentence
from r3dg.extractors.speech.text import plain
from r3dg.extractors.timing import STEP_RATE, Window
from r3dg.records import Word

# A CTC model emits a word's first letter late and its last letter early, by about this much.
START_LAG_SECONDS, END_LEAD_SECONDS = 0.05, 0.03
JOIN_SECONDS = 0.2  # words closer than this meet
MIN_FIT = 0.34  # chosen on MOSI and TIMIT clips, with their own and with others' texts
MIN_PHRASE_LETTERS, MIN_PHRASE_SECONDS = 10, 0.4  # of speech that the text leaves out, for it to count
SYMBOL_SECONDS, SYMBOL_LETTERS = 0.6, 6  # the most that a digit or sign takes to say

# Three wildcard tokens match any sound, at a cost for each letter, so they take only what nothing else explains.
# The costs are close, or a number would drag its neighbours into speech that the text leaves out.
# Their columns are added after the model's own, so their ids count from the end.
SENTENCE_GAP, SENTENCE_GAP_COST = -1, 2.0  # the break between sentences, or speech there that the text leaves out
UNSPELT_WORD, UNSPELT_WORD_COST = -2, 1.7  # a word that the alphabet cannot spell
WORD_GAP, WORD_GAP_COST = -3, 2.2  # a break within a sentence, which should rather stay in one piece
UNSPELT_PAUSE_COST = 0.03  # for each step of pause within an unspelt word

NO_WORD = -1  # in place of a word's index, for a gap
Spelling = list[int] | None  # a word's tokens, or None if the alphabet cannot spell it


class Alphabet:
    """The characters that a CTC model can write, and their tokens."""

    def __init__(self, letters: Mapping[str, int], blank: int) -> None:
        self.blank = blank
        self.separator = letters.get("|", blank)  # between words
        self.letters = {name.lower(): token for name, token in letters.items() if len(name) == 1 and name != "|"}

    def spell(self, word: str) -> Spelling:
        """Returns the word's tokens, or None for a word with digits or in another script."""
        characters = unicodedata.normalize("NFC", word.lower().replace("’", "'")).strip("'\".,")
        tokens = []
        for character in characters:
            is_spoken = character.isalnum() or character == "'" or unicodedata.combining(character)
            if is_spoken and character in self.letters:
                tokens.append(self.letters[character])
                continue
            for letter in plain(character):  # without its accent; nothing is left of punctuation
                if letter not in self.letters:
                    return None
                tokens.append(self.letters[letter])
        return tokens or None


def align(words: Sequence[str], times: np.ndarray, logits: np.ndarray, alphabet: Alphabet) -> list[Word]:
    """Returns the words with their times, in order. `times` has the start of each step, and may skip silences."""
    spellings = [alphabet.spell(word) for word in words]
    if not _can_align(words, spellings):
        return estimate(words, times)
    tokens, word_of_token = _target_tokens(words, spellings)
    logits = _with_wildcards(logits, alphabet)
    path = best_path(logits, tokens, alphabet.blank)
    if path is None:
        return estimate(words, times)

    # Only the steps at which the path is on a word's token count. Each word has a run of them, between two edges.
    steps = np.flatnonzero((path >= 0) & (word_of_token[path] != NO_WORD))
    edges = np.searchsorted(word_of_token[path[steps]], np.arange(len(words) + 1))
    probabilities = np.exp(logits[steps, tokens[path[steps]]])
    confidences = np.add.reduceat(probabilities, edges[:-1]) / np.diff(edges)
    starts = times[steps[edges[:-1]]] - START_LAG_SECONDS
    ends = times[steps[edges[1:] - 1]] + 1 / STEP_RATE + END_LEAD_SECONDS

    _shorten_unspelt_words(words, spellings, starts, ends)
    _close_short_gaps(starts, ends)
    earliest, latest = times[0], times[-1] + 1 / STEP_RATE
    starts = starts.clip(earliest, latest).round(3).tolist()
    ends = ends.clip(earliest, latest).round(3).tolist()
    return [
        Word(word, start, end, round(float(confidence), 3) if spelling else 0.0, estimated=not spelling)
        for word, start, end, confidence, spelling in zip(words, starts, ends, confidences, spellings, strict=True)
    ]


def _can_align(words: Sequence[str], spellings: Sequence[Spelling]) -> bool:
    """Returns False if the alphabet spells none of the words, or most are in another script."""
    unspelt = [word for word, spelling in zip(words, spellings, strict=True) if not spelling]
    in_other_script = sum(plain(word).isalpha() for word in unspelt)
    return any(spellings) and in_other_script <= len(words) / 2


def _target_tokens(words: Sequence[str], spellings: Sequence[Spelling]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the tokens that the path must pass through, and the index of the word that each belongs to."""
    tokens = [SENTENCE_GAP]
    word_of_token = [NO_WORD]
    for index, spelling in enumerate(spellings):
        for token in spelling or [UNSPELT_WORD]:
            tokens.append(token)
            word_of_token.append(index)
        is_sentence_end = index == len(words) - 1 or ends_sentence(words[index])
        tokens.append(SENTENCE_GAP if is_sentence_end else WORD_GAP)
        word_of_token.append(NO_WORD)
    return np.array(tokens), np.array(word_of_token)


def _with_wildcards(logits: np.ndarray, alphabet: Alphabet) -> np.ndarray:
    """Returns the logits with a column added for each wildcard token."""
    best = logits.max(axis=1)
    pause = logits[:, [alphabet.blank, alphabet.separator]].max(axis=1)
    word_gap = np.maximum(pause, best - WORD_GAP_COST)
    unspelt_word = np.maximum(pause - UNSPELT_PAUSE_COST, best - UNSPELT_WORD_COST)
    sentence_gap = np.maximum(pause, best - SENTENCE_GAP_COST)
    return np.column_stack([logits, word_gap, unspelt_word, sentence_gap]).astype(np.float32)


def _shorten_unspelt_words(
    words: Sequence[str], spellings: Sequence[Spelling], starts: np.ndarray, ends: np.ndarray
) -> None:
    """Limits their length in place, since a wildcard also takes any neighbouring speech that the text leaves out."""
    for index, word in enumerate(words):
        if spellings[index]:
            continue
        max_seconds = SYMBOL_SECONDS * (len(word.strip(".,?!")) + 0.5)
        opens_sentence = index == 0 or ends_sentence(words[index - 1])
        if opens_sentence:
            starts[index] = max(starts[index], ends[index] - max_seconds)
        else:
            ends[index] = min(ends[index], starts[index] + max_seconds)


def _close_short_gaps(starts: np.ndarray, ends: np.ndarray) -> None:
    """Moves the edges of words that nearly touch, or overlap, to their midpoint, in place."""
    before_gap = np.flatnonzero(starts[1:] - ends[:-1] < JOIN_SECONDS)
    midpoints = (ends[before_gap] + starts[before_gap + 1]) / 2
    ends[before_gap] = midpoints
    starts[before_gap + 1] = midpoints


def best_path(logits: np.ndarray, tokens: np.ndarray, blank: int) -> np.ndarray | None:
    """Finds the Viterbi path: at each step, the position in `tokens`, or -1 for a blank. None if steps are too few.

    torchaudio has this too, but importing torch would take longer than the rest of a short clip.
    """
    needed_blanks = (tokens[1:] == tokens[:-1]).sum()  # a blank must part two equal tokens
    if len(logits) < len(tokens) + needed_blanks:
        return None
    # Odd states are the tokens, and even states the blanks around them. From one step to the next, the path stays in
    # its state, advances by one, or skips a blank between two different tokens.
    state_tokens = np.full(2 * len(tokens) + 1, blank)
    state_tokens[1::2] = tokens
    skip_scores = np.full(len(state_tokens), -np.inf, np.float32)  # 0 where a state can be reached by skipping
    skip_scores[3::2][tokens[1:] != tokens[:-1]] = 0

    # Two unreachable columns in front give every state two predecessors, so state s is column s + 2.
    scores = np.full((len(logits), len(state_tokens) + 2), -np.inf, np.float32)
    scores[0, 2:4] = logits[0, state_tokens[:2]]
    for previous, current, step_logits in zip(scores, scores[1:], logits[1:], strict=False):
        best_previous = np.maximum(previous[2:], previous[1:-1])
        best_previous = np.maximum(best_previous, previous[:-2] + skip_scores)
        np.add(best_previous, step_logits[state_tokens], out=current[2:])

    state = len(state_tokens) - 2 + int(scores[-1, -2:].argmax())  # the last token, or the blank after it
    states_backwards = [state]
    for previous in scores[-2::-1]:
        skipped, advanced, stayed = previous[state : state + 3].tolist()
        scores_by_distance = [stayed, advanced, skipped + skip_scores[state]]
        state -= scores_by_distance.index(max(scores_by_distance))
        states_backwards.append(state)
    states = np.array(states_backwards[::-1])
    return np.where(states % 2, states // 2, -1)


def estimate(words: Sequence[str], times: np.ndarray) -> list[Word]:
    """Times words that cannot be aligned, by sharing the steps at `times` among them according to their length."""
    letter_edges = np.cumsum([0, *(len(plain(word)) + 1 for word in words)])
    step_edges = letter_edges / max(letter_edges[-1], 1) * len(times)
    step_times = np.append(times, times[-1] + 1 / STEP_RATE)
    edges = np.interp(step_edges, np.arange(len(step_times)), step_times).round(3).tolist()
    return [
        Word(word, start, end, confidence=0.0, estimated=True)
        for word, start, end in zip(words, edges[:-1], edges[1:], strict=True)
    ]


def unexplained(
    words: Sequence[Word], window: Window, logits: np.ndarray, alphabet: Alphabet
) -> list[tuple[float, float]]:
    """Returns the gaps between words in which speech was detected, and a phrase's worth of letters was heard."""
    times = window.step_times
    is_voiced = window.voiced_steps
    is_new_letter = _new_letters(logits, alphabet)
    gap_starts = [float(times[0]), *(word.end for word in words)]
    gap_ends = [*(word.start for word in words), float(times[-1])]
    gaps = []
    for start, end in zip(gap_starts, gap_ends, strict=True):
        in_gap = (start < times) & (times < end)
        has_letters = is_new_letter[in_gap].sum() >= MIN_PHRASE_LETTERS
        if has_letters and is_voiced[in_gap].sum() >= MIN_PHRASE_SECONDS * STEP_RATE:
            gaps.append((float(start), float(end)))
    return gaps


def fits(words: Sequence[Word], logits: np.ndarray, alphabet: Alphabet) -> bool:
    """Returns whether the aligned words can be what was said during these steps.

    A short text finds its few letters in any long speech, so the share of the heard letters that it covers counts too.
    """
    letter_counts = np.array([len(alphabet.spell(word.word) or ()) for word in words])
    if all(word.estimated for word in words):
        return letter_counts.sum() < len(logits) / 2  # else there was no room to align them
    confidence = np.average([word.confidence for word in words], weights=letter_counts)
    symbol_count = sum(len(word.word) for word in words if word.estimated)
    letters_in_text = letter_counts.sum() + SYMBOL_LETTERS * symbol_count
    letters_heard = max(1, _new_letters(logits, alphabet).sum())
    coverage = min(1, letters_in_text / letters_heard)
    return confidence * math.sqrt(coverage) >= MIN_FIT


def clarity(logits: np.ndarray, alphabet: Alphabet) -> float:
    """Returns the mean probability of the letters that the model hears, whatever the text. In a language that the
    model does not know, it is low.
    """
    is_new_letter = _new_letters(logits, alphabet)
    if not is_new_letter.any():
        return 0.0
    probabilities = np.exp(logits[is_new_letter].max(axis=1).astype(float))
    return float(probabilities.mean())


def _new_letters(logits: np.ndarray, alphabet: Alphabet) -> np.ndarray:
    """Returns, for each step, whether the likeliest token is a letter and differs from that of the step before."""
    likeliest = logits.argmax(axis=1)
    has_changed = np.diff(likeliest, prepend=-1) != 0
    return has_changed & np.isin(likeliest, list(alphabet.letters.values()))
