"""Finds the lines of a document that nobody was heard to say, such as a header, a footer or a speaker's name."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, batched
from typing import NamedTuple

from r3dg.extractors.speech.text import match_points, plain_words

MIN_AGREEMENT = 0.3  # of the heard words. With less, the text or Whisper is wrong throughout, and nothing is judged
MAX_LENGTH_RATIO = 1.6  # a line may have this many times the letters that Whisper wrote for it
MAX_NUMBER_LETTERS = 30  # in a line that is only a number, spelt out
MIN_SIMILARITY = 0.35  # the share of a line's letters that must be among those heard in its place


class Unheard(NamedTuple):
    line: int
    windows: range  # in which it would have been said


def unheard_lines(lines: Sequence[str], heard: Sequence[str]) -> Iterator[Unheard]:
    """Yields the lines that were not said, given the text that Whisper `heard` in each window.

    Such a line shares no run of words with Whisper's text, and Whisper wrote nothing in its place that it could be.
    """
    given_words, line_edges = _words_and_edges(lines)
    heard_words, window_edges = _words_and_edges(heard)
    gaps = list(batched(match_points(heard_words, given_words), 2, strict=True))  # around the shared runs
    unmatched_count = sum(end.heard - start.heard for start, end in gaps)
    if not heard_words or unmatched_count > (1 - MIN_AGREEMENT) * len(heard_words):
        return

    for start, end in gaps:
        first_line = bisect_left(line_edges, start.given)
        past_line = bisect_right(line_edges, end.given) - 1
        if first_line >= past_line:  # no whole line lies in this gap
            continue
        letters_by_line = {
            line: "".join(given_words[line_edges[line] : line_edges[line + 1]]) for line in range(first_line, past_line)
        }
        heard_letters = "".join(heard_words[start.heard : end.heard])
        # The gap also holds the end of the line before and the start of the line after, which were said.
        end_of_line_before = "".join(given_words[start.given : line_edges[first_line]])
        start_of_line_after = "".join(given_words[line_edges[past_line] : end.given])
        spare_letters = len(heard_letters) - len(end_of_line_before) - len(start_of_line_after)

        first_window = max(0, bisect_left(window_edges, start.heard) - 1)
        past_window = min(len(heard), bisect_right(window_edges, end.heard))
        for line in sorted(_lines_left_over(letters_by_line, heard_letters, spare_letters)):
            yield Unheard(line, range(first_window, past_window))


def _words_and_edges(texts: Sequence[str]) -> tuple[list[str], list[int]]:
    """Returns the words of all texts in one list, and the index at which each text starts, followed by the end."""
    words_by_text = [plain_words(text) for text in texts]
    words = [word for text_words in words_by_text for word in text_words]
    return words, list(accumulate(map(len, words_by_text), initial=0))


def _lines_left_over(letters_by_line: dict[int, str], heard_letters: str, spare_letters: int) -> Iterator[int]:
    """Lets the lines that are most like what was heard use up its spare letters, and yields the other lines."""
    if spare_letters <= 0:
        yield from letters_by_line
        return
    matcher = SequenceMatcher(None, "", heard_letters, autojunk=False)

    def similarity_of(letters: str) -> float:
        matcher.set_seq1(letters)
        shared = sum(block.size for block in matcher.get_matching_blocks() if block.size > 1)
        return shared / max(len(letters), 1)

    # Whisper writes a number in digits, which share no letters with a line that spells it out.
    has_unclaimed_number = any(character.isdigit() for character in heard_letters)
    ranked = sorted(((similarity_of(letters), line) for line, letters in letters_by_line.items()), reverse=True)
    for similarity, line in ranked:
        letters = letters_by_line[line]
        may_spell_a_number = letters.isalpha() and len(letters) <= MAX_NUMBER_LETTERS
        may_be_the_number = may_spell_a_number or letters.rstrip("0") == heard_letters
        if has_unclaimed_number and may_be_the_number:
            has_unclaimed_number = False
        elif similarity >= MIN_SIMILARITY and len(letters) <= MAX_LENGTH_RATIO * spare_letters:
            spare_letters -= len(letters)
        else:
            yield line
