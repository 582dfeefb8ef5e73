"""Reduces a document to what is said in the recording. The sound decides, so no layout needs a rule of its own."""

import re
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from itertools import pairwise

from r3dg.extractors.speech.alignment import Alphabet, align
from r3dg.extractors.speech.screening import unheard_lines
from r3dg.extractors.speech.sentences import ends_sentence
from r3dg.extractors.speech.words import Transcript, split_words
from r3dg.extractors.timing import Window
from r3dg.pipeline.channel import Channel
from r3dg.pipeline.stages import LOGITS
from r3dg.records import Passage, confidence

SURE_CONFIDENCE, LEAST_WORDS = 0.75, 3  # for the aligner to overrule Whisper; fewer words find a place in any speech
PAUSE_SECONDS = 1.5  # words that lie further apart were picked from other sentences, as keywords are
NEARBY_LINES = 3
MOST_WINDOWS = 3  # in which the aligner looks for a line
NAME = re.compile(r"[^\W\d_][\w.'’-]*(?:,? [\w.'’-]+){0,3}:?")
NOTED_LINES, NOTED_LETTERS = 12, 40


def only_speech(
    passages: Sequence[Passage], heard: Mapping[Window, Transcript], channel: Channel, alphabet: Alphabet | None
) -> list[Passage]:
    """Names on lines of their own become speakers. A note says what else was left out."""
    windows = list(heard)
    suspects = unheard_lines([one.text for one in passages], [transcript.text for transcript in heard.values()])
    places = {one.line: [windows[number] for number in one.windows] for one in suspects}
    names = _names(passages, set(places))
    first_heard = next((line for line in range(len(passages)) if line not in places), 0)
    speakers = {one.speaker for line, one in enumerate(passages) if line not in places}
    unheard = {
        line
        for line in places.keys() - names
        if not (
            (line > first_heard and _is_short_turn(passages, line, speakers))
            or _is_mid_sentence(passages, line, places)
        )
    }
    if alphabet:
        unheard -= _found_by_aligner({line: (passages[line].text, places[line]) for line in unheard}, channel, alphabet)

    kept, name, stamp = [], None, None
    for line, passage in enumerate(passages):
        stamp = stamp if passage.stamp is None else passage.stamp
        if line in names:
            name = passage.text.removesuffix(":")
        elif line not in unheard:
            kept.append(Passage(passage.text, name or passage.speaker, stamp))
            stamp = None
    if unheard:
        channel.runner.log.note(_note([passages[line].text for line in sorted(unheard)]))
    return kept


def _names(passages: Sequence[Passage], unheard: set[int]) -> set[int]:
    """Unheard lines that look like names, if the one above the first speech recurs or has a time. A title does not."""

    def is_name(text: str) -> bool:
        words = text.split()
        is_capitalised = not any(word[0].islower() for word in (words[0], words[-1]))
        return bool(NAME.fullmatch(text)) and is_capitalised and not text.endswith(".")

    spoken = [line for line in range(len(passages)) if line not in unheard]
    names = {line for line in unheard if is_name(passages[line].text) and spoken and line < spoken[-1]}
    later = {line for line in names if line > spoken[0]}
    earlier = names - later
    if not (earlier and later) or any(passages[line].speaker for line in spoken):
        return set()
    counts = Counter(passages[line].text for line in names)
    sure = {line for line in names if counts[passages[line].text] > 1 or passages[line].stamp is not None}
    if max(earlier) not in sure:
        return set()
    return {max(earlier), *(line for line in later if line in sure or " " in passages[line].text)}


def _is_short_turn(passages: Sequence[Passage], line: int, speakers: set[str | None]) -> bool:
    """Whisper often misses an "Mm-hm". A line that has the name of someone who does speak is speech."""
    speaker = passages[line].speaker
    return speaker is not None and speaker in speakers and passages[line - 1].speaker != speaker


def _is_mid_sentence(passages: Sequence[Passage], line: int, unheard: Container[int]) -> bool:
    """Whisper also leaves out stammers and false starts, which can fill a line of wrapped text."""
    if line in (0, len(passages) - 1):
        return False
    before, text, after = (passage.text for passage in passages[line - 1 : line + 2])
    nearby = range(max(0, line - NEARBY_LINES), min(len(passages), line + NEARBY_LINES + 1))
    if any(map(str.isdigit, text)) or all(other in unheard for other in nearby):
        return False
    follows_on = line - 1 not in unheard and not ends_sentence(before.split()[-1])
    return (text[0].islower() or text.startswith(("I ", "I'"))) and (follows_on or after[0].islower())


def _found_by_aligner(lines: Mapping[int, tuple[str, list[Window]]], channel: Channel, alphabet: Alphabet) -> set[int]:
    """Whisper sometimes skips a whole phrase. `lines` have their texts, and the windows in which to look."""
    wanted: dict[Window, list[int]] = {}
    for line, (text, windows) in lines.items():
        if len(split_words(text)) >= LEAST_WORDS:
            for window in windows[:MOST_WINDOWS]:
                wanted.setdefault(window, []).append(line)
    found = set()
    for window, samples in [(one.window, one.samples) for one in channel.excerpts_of(wanted)] if wanted else ():
        if window in wanted:
            letters = channel.runner.run(LOGITS, window, samples=samples)["logits"]
            for line in wanted[window]:
                words = align(split_words(lines[line][0]), window.step_times, letters, alphabet)
                is_one_phrase = all(b.start - a.end < PAUSE_SECONDS for a, b in pairwise(words))
                is_aligned = not any(word.estimated for word in words)
                if is_one_phrase and is_aligned and (confidence(words) or 0) >= SURE_CONFIDENCE:
                    found.add(line)
    return found


def _note(texts: Sequence[str]) -> str:
    shown = [text if len(text) <= NOTED_LETTERS else f"{text[: NOTED_LETTERS - 1]}…" for text in texts[:NOTED_LINES]]
    more = f" and {len(texts) - NOTED_LINES} more" if len(texts) > NOTED_LINES else ""
    return f"These lines of the transcript are not heard, so they are left out: {', '.join(map(repr, shown))}{more}."
