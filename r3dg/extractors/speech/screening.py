"""Which lines of a document nobody was heard to say, such as a header, a footer or a name on a line of its own."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, batched
from typing import NamedTuple

from r3dg.extractors.speech.words import common_runs, plain, split_words

LEAST_AGREEMENT = 0.3  # of the heard words. With less, the text or Whisper is wrong throughout, and nothing is judged
MISHEARD_LETTERS = 1.6  # a line may have this many times the letters that Whisper wrote for it
NUMBER_LETTERS = 30  # in a line that is only a number
LIKENESS = 0.35  # of a line's letters, the least that what was heard in its place must share


class Unheard(NamedTuple):
    line: int
    windows: range  # in which it would have been said


def unheard_lines(lines: Sequence[str], heard: Sequence[str]) -> Iterator[Unheard]:
    """`heard` is Whisper's text for each window. A line is unheard if it shares no run of words with that, and
    Whisper wrote nothing in its place that it could be.
    """
    by_line, by_window = ([list(map(plain, split_words(text))) for text in texts] for texts in (lines, heard))
    given, spoken = ([word for words in texts for word in words] for texts in (by_line, by_window))
    line_edges, window_edges = (list(accumulate(map(len, texts), initial=0)) for texts in (by_line, by_window))
    gaps = list(batched(common_runs(spoken, given), 2, strict=True))
    if not spoken or sum(end[0] - start[0] for start, end in gaps) > (1 - LEAST_AGREEMENT) * len(spoken):
        return
    for (heard_first, first), (heard_past, past) in gaps:
        inside = range(bisect_left(line_edges, first), bisect_right(line_edges, past) - 1)
        if not inside:
            continue
        unexplained = "".join(spoken[heard_first:heard_past])
        of_neighbours = [*given[first : line_edges[inside.start]], *given[line_edges[inside.stop] : past]]
        candidates = {line: "".join(by_line[line]) for line in inside}
        windows = range(
            max(0, bisect_left(window_edges, heard_first) - 1), min(len(heard), bisect_right(window_edges, heard_past))
        )
        room = len(unexplained) - sum(map(len, of_neighbours))
        yield from (Unheard(line, windows) for line in sorted(_left_over(candidates, unexplained, room)))


def _left_over(candidates: dict[int, str], unexplained: str, room: float) -> Iterator[int]:
    """The lines that are most like what was heard take up its letters. The others are left."""
    if room <= 0:
        yield from candidates
        return
    matcher = SequenceMatcher(None, "", unexplained, autojunk=False)
    has_digits = any(map(str.isdigit, unexplained))

    def likeness(letters: str) -> float:
        matcher.set_seq1(letters)
        return sum(size for *_, size in matcher.get_matching_blocks() if size > 1) / max(len(letters), 1)

    for share, line in sorted(((likeness(letters), line) for line, letters in candidates.items()), reverse=True):
        letters = candidates[line]
        may_be_the_number = (letters.isalpha() and len(letters) <= NUMBER_LETTERS) or letters.rstrip("0") == unexplained
        if has_digits and may_be_the_number:
            has_digits = False
        elif share >= LIKENESS and len(letters) <= MISHEARD_LETTERS * room:
            room -= len(letters)
        else:
            yield line
