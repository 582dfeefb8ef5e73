"""Times for every word, by forcing a text through a CTC model's letters."""

import math
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from r3dg.extractors.speech.sentences import ends_sentence
from r3dg.extractors.speech.words import plain
from r3dg.extractors.timing import STEP_RATE, Window
from r3dg.records import Word

# CTC letters fire late and stop early; the corrections are in seconds.
START_LAG, END_LEAD = 0.05, 0.03
JOIN_SECONDS = 0.2  # words closer than this meet
LEAST_FIT = 0.34  # chosen on MOSI and TIMIT clips, with their own and with others' texts
PHRASE_LETTERS, PHRASE_SECONDS = 10, 0.4
SYMBOL_SECONDS, SYMBOL_LETTERS = 0.6, 6  # the most that a digit or sign takes to say
# Three tokens of our own match any sound, at a cost for each letter, so they take only what nothing else explains.
# The costs are close, or a number would drag its neighbours into speech that the text leaves out.
ANYTHING, ANYTHING_COST, PAUSE_COST = -2, 1.7, 0.03  # a word that the alphabet cannot spell; and each pause in it
BETWEEN, BETWEEN_COST = -1, 2.0  # the break between words, or speech there that the text leaves out
INSIDE, INSIDE_COST = -3, 2.2  # the same within a sentence, which should rather stay in one piece


class Alphabet:
    def __init__(self, letters: Mapping[str, int], blank: int) -> None:
        self.blank, self.separator = blank, letters.get("|", blank)
        self.letters = {name.lower(): token for name, token in letters.items() if len(name) == 1 and name != "|"}

    def spell(self, word: str) -> list[int] | None:
        """None for a word with digits, or in another script."""
        tokens = []
        for letter in unicodedata.normalize("NFC", word.lower().replace("’", "'")).strip("'\".,"):
            if letter in self.letters and (letter.isalnum() or letter == "'" or unicodedata.combining(letter)):
                tokens.append(self.letters[letter])
            elif all(base in self.letters for base in plain(letter)):
                tokens += [self.letters[base] for base in plain(letter)]
            else:
                return None
        return tokens or None


def align(words: Sequence[str], times: np.ndarray, letters: np.ndarray, alphabet: Alphabet) -> list[Word]:
    """`letters` (steps, alphabet) are log chances at `times`, which may skip silences. Times come out in order."""
    spellings = [alphabet.spell(word) for word in words]
    if (
        not any(spellings)
        or sum(not s and plain(w).isalpha() for w, s in zip(words, spellings, strict=True)) > len(words) / 2
    ):
        return estimate(words, times)
    tokens, owners = [BETWEEN], [-1]
    for index, spelling in enumerate(spellings):
        is_last = index == len(words) - 1 or ends_sentence(words[index])
        tokens += [*(spelling or [ANYTHING]), BETWEEN if is_last else INSIDE]
        owners += [index] * len(spelling or [ANYTHING]) + [-1]
    best, pause = letters.max(axis=1), letters[:, [alphabet.blank, alphabet.separator]].max(axis=1)
    inside, between = (np.maximum(pause, best - cost) for cost in (INSIDE_COST, BETWEEN_COST))
    anything = np.maximum(pause - PAUSE_COST, best - ANYTHING_COST)
    chances = np.column_stack([letters, inside, anything, between]).astype(np.float32)
    path = best_path(chances, np.array(tokens), alphabet.blank)
    if path is None:
        return estimate(words, times)

    steps = np.flatnonzero((path >= 0) & (np.array(owners)[path] >= 0))
    firsts = np.searchsorted(np.array(owners)[path[steps]], np.arange(len(words) + 1))
    confidences = np.add.reduceat(np.exp(chances[steps, np.array(tokens)[path[steps]]]), firsts[:-1]) / np.diff(firsts)
    starts = times[steps[firsts[:-1]]] - START_LAG
    ends = times[steps[firsts[1:] - 1]] + 1 / STEP_RATE + END_LEAD
    # A word that matches any sound also takes any neighbouring speech that the text leaves out.
    for index in (index for index, spelling in enumerate(spellings) if not spelling):
        longest = SYMBOL_SECONDS * (len(words[index].strip(".,?!")) + 0.5)
        if index and not ends_sentence(words[index - 1]):
            ends[index] = min(ends[index], starts[index] + longest)
        else:
            starts[index] = max(starts[index], ends[index] - longest)
    meeting = np.flatnonzero(starts[1:] - ends[:-1] < JOIN_SECONDS)
    ends[meeting] = starts[meeting + 1] = (ends[meeting] + starts[meeting + 1]) / 2
    starts, ends = (edges.clip(times[0], times[-1] + 1 / STEP_RATE).round(3).tolist() for edges in (starts, ends))
    return [
        Word(word, start, end, round(float(confidence), 3) if spelling else 0.0, estimated=not spelling)
        for word, start, end, confidence, spelling in zip(words, starts, ends, confidences, spellings, strict=True)
    ]


def unexplained(
    words: Sequence[Word], window: Window, letters: np.ndarray, alphabet: Alphabet
) -> list[tuple[float, float]]:
    """The stretches between words in which speech was detected, and a phrase's worth of letters was heard."""
    times, voiced, heard = window.step_times, window.voiced_steps, _heard(letters, alphabet)
    edges = [times[0], *(edge for word in words for edge in (word.start, word.end)), times[-1]]
    stretches = []
    for start, end in np.reshape(edges, (-1, 2)).tolist():
        between = (start < times) & (times < end)
        if heard[between].sum() >= PHRASE_LETTERS and voiced[between].sum() >= PHRASE_SECONDS * STEP_RATE:
            stretches.append((start, end))
    return stretches


def fits(words: Sequence[Word], letters: np.ndarray, alphabet: Alphabet) -> bool:
    """Whether the words can be what was said during these steps.

    A short text finds its few letters in any long speech, so the share of the heard letters that it covers counts too.
    """
    spelled = np.array([len(alphabet.spell(word.word) or ()) for word in words])
    if all(word.estimated for word in words):
        return spelled.sum() < len(letters) / 2  # else there was no room to align them
    sureness = np.average([word.confidence for word in words], weights=spelled)
    said = spelled.sum() + SYMBOL_LETTERS * sum(len(word.word) for word in words if word.estimated)
    return sureness * math.sqrt(min(1, said / max(1, _heard(letters, alphabet).sum()))) >= LEAST_FIT


def clarity(letters: np.ndarray, alphabet: Alphabet) -> float:
    """How sure the aligner is of the letters that it hears, whatever the text. Another language leaves it unsure."""
    heard = _heard(letters, alphabet)
    return float(np.exp(letters[heard].max(axis=1).astype(float)).mean()) if heard.any() else 0.0


def _heard(letters: np.ndarray, alphabet: Alphabet) -> np.ndarray:
    """Whether a new letter is the likeliest token, at each step."""
    best = letters.argmax(axis=1)
    return (np.diff(best, prepend=-1) != 0) & np.isin(best, list(alphabet.letters.values()))


def best_path(chances: np.ndarray, tokens: np.ndarray, blank: int) -> np.ndarray | None:
    """Viterbi: at each step, the position in `tokens`, or -1 for a blank. None if the steps are too few.

    torchaudio has this too, but importing torch would take longer than the rest of a short clip.
    """
    if len(chances) < len(tokens) + (tokens[1:] == tokens[:-1]).sum():
        return None
    states = np.full(2 * len(tokens) + 1, blank)
    states[1::2] = tokens
    leap = np.full(len(states), -np.inf, np.float32)  # the cost of passing over the blank before a state
    leap[3::2][tokens[1:] != tokens[:-1]] = 0
    scores = np.full((len(chances), len(states) + 2), -np.inf, np.float32)  # with two unreachable states in front
    scores[0, 2:4] = chances[0, states[:2]]
    for before, now, row in zip(scores, scores[1:], chances[1:], strict=False):
        np.add(np.maximum(np.maximum(before[2:], before[1:-1]), before[:-2] + leap), row[states], out=now[2:])

    state = len(states) - 2 + int(scores[-1, -2:].argmax())
    path = [state]
    for before in scores[-2::-1]:
        leapt, moved, stayed = before[state : state + 3].tolist()
        options = [stayed, moved, leapt + leap[state]]
        state -= options.index(max(options))
        path.append(state)
    visited = np.array(path[::-1])
    return np.where(visited % 2, visited // 2, -1)


def estimate(words: Sequence[str], times: np.ndarray) -> list[Word]:
    """Shares the steps among the words by their length."""
    shares = np.cumsum([0, *(len(plain(word)) + 1 for word in words)])
    edges = np.append(times, times[-1] + 1 / STEP_RATE)
    edges = np.interp(shares / max(shares[-1], 1) * len(times), np.arange(len(edges)), edges).round(3).tolist()
    return [Word(word, start, end, 0.0, True) for word, start, end in zip(words, edges, edges[1:], strict=False)]
