"""Removes the lines that nobody says, such as titles and notes, from a transcript in free text.

Each line is compared with the recording, so no layout of a document needs a rule of its own.
"""

import re
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from itertools import pairwise

from r3dg.extractors.speech.alignment import Alphabet, align
from r3dg.extractors.speech.sentences import ends_sentence
from r3dg.extractors.speech.text import Transcript, split_words
from r3dg.extractors.speech.unheard import unheard_lines
from r3dg.extractors.timing import Window
from r3dg.pipeline.channel import Channel
from r3dg.pipeline.stages import LOGITS
from r3dg.records import Passage, Word, confidence

# The aligner overrules Whisper about a line only within these limits.
MIN_CONFIDENCE = 0.75
MIN_WORDS = 3  # fewer words find a place in any speech
MAX_PAUSE_SECONDS = 1.5  # words that lie further apart were picked from other sentences, as keywords are
MAX_WINDOWS = 3  # in which the aligner looks for a line

NEARBY_LINES = 3  # on either side of a line
NAME = re.compile(r"[^\W\d_][\w.'’-]*(?:,? [\w.'’-]+){0,3}:?")  # one to four words, and perhaps a colon
MAX_NOTED_LINES = 12
MAX_NOTED_CHARACTERS = 40  # of each line


def only_speech(
    passages: Sequence[Passage], heard: Mapping[Window, Transcript], channel: Channel, alphabet: Alphabet | None
) -> list[Passage]:
    """Returns the passages that are spoken. `heard` is Whisper's transcript of each window.

    A name on a line of its own becomes the speaker of the lines below it. A note says what else was left out.
    """
    windows = list(heard)
    suspects = unheard_lines([passage.text for passage in passages], [transcript.text for transcript in heard.values()])
    # For each line that Whisper did not hear, the windows in which it would have been said.
    places = {suspect.line: [windows[number] for number in suspect.windows] for suspect in suspects}
    name_lines = _name_lines(passages, set(places))
    unheard = places.keys() - name_lines - _easily_missed_lines(passages, set(places))
    if alphabet:
        unheard -= _found_by_aligner({line: (passages[line].text, places[line]) for line in unheard}, channel, alphabet)

    kept = _spoken_passages(passages, name_lines, unheard)
    if unheard:
        channel.runner.log.note(_note([passages[line].text for line in sorted(unheard)]))
    return kept


def _spoken_passages(passages: Sequence[Passage], name_lines: set[int], unheard: set[int]) -> list[Passage]:
    """Returns the other lines. The time stamp of a line that is left out passes to the next one that is kept."""
    kept = []
    name, stamp = None, None
    for line, passage in enumerate(passages):
        if passage.stamp is not None:
            stamp = passage.stamp
        if line in name_lines:
            name = passage.text.removesuffix(":")
        elif line not in unheard:
            kept.append(Passage(passage.text, name or passage.speaker, stamp))
            stamp = None
    return kept


def _name_lines(passages: Sequence[Passage], unheard: set[int]) -> set[int]:
    """Returns the unheard lines that name the speaker of the lines below them.

    A title can look like a name too. So there are none unless the name above the first speech recurs or has a time
    stamp, which a title does not.
    """
    spoken = [line for line in range(len(passages)) if line not in unheard]
    if not spoken or any(passages[line].speaker for line in spoken):
        return set()
    candidates = {line for line in unheard if line < spoken[-1] and _looks_like_name(passages[line].text)}
    before_speech = {line for line in candidates if line < spoken[0]}
    within_speech = candidates - before_speech
    if not before_speech or not within_speech:
        return set()

    counts = Counter(passages[line].text for line in candidates)
    certain = {line for line in candidates if counts[passages[line].text] > 1 or passages[line].stamp is not None}
    first_name = max(before_speech)
    if first_name not in certain:
        return set()
    later_names = {line for line in within_speech if line in certain or " " in passages[line].text}
    return {first_name} | later_names


def _looks_like_name(text: str) -> bool:
    words = text.split()
    is_capitalised = not words[0][0].islower() and not words[-1][0].islower()
    return bool(NAME.fullmatch(text)) and is_capitalised and not text.endswith(".")


def _easily_missed_lines(passages: Sequence[Passage], unheard: set[int]) -> set[int]:
    """Returns the unheard lines that count as speech all the same, because Whisper often leaves out their kind."""
    spoken = [line for line in range(len(passages)) if line not in unheard]
    first_spoken = spoken[0] if spoken else 0
    speakers = {passages[line].speaker for line in spoken}
    short_turns = {line for line in unheard if line > first_spoken and _is_short_turn(passages, line, speakers)}
    return short_turns | {line for line in unheard if _is_mid_sentence(passages, line, unheard)}


def _is_short_turn(passages: Sequence[Passage], line: int, speakers: set[str | None]) -> bool:
    """Whether a line starts a turn of someone who is heard elsewhere. Whisper often misses an "Mm-hm"."""
    speaker = passages[line].speaker
    return speaker is not None and speaker in speakers and passages[line - 1].speaker != speaker


def _is_mid_sentence(passages: Sequence[Passage], line: int, unheard: Container[int]) -> bool:
    """Whether a line lies within a sentence of wrapped text.

    Whisper leaves out stammers and false starts, which can fill such a line.
    """
    if line in (0, len(passages) - 1):
        return False
    previous, text, following = (passage.text for passage in passages[line - 1 : line + 2])
    nearby = range(max(0, line - NEARBY_LINES), min(len(passages), line + NEARBY_LINES + 1))
    has_digits = any(character.isdigit() for character in text)
    if has_digits or all(other in unheard for other in nearby):
        return False
    starts_mid_sentence = text[0].islower() or text.startswith(("I ", "I'"))
    continues_previous = line - 1 not in unheard and not ends_sentence(previous.split()[-1])
    return starts_mid_sentence and (continues_previous or following[0].islower())


def _found_by_aligner(lines: Mapping[int, tuple[str, list[Window]]], channel: Channel, alphabet: Alphabet) -> set[int]:
    """Returns the lines that the aligner finds in the sound, since Whisper sometimes skips a whole phrase.

    `lines` holds each line's text, and the windows in which to look for it.
    """
    wanted: dict[Window, list[int]] = {}
    for line, (text, windows) in lines.items():
        if len(split_words(text)) >= MIN_WORDS:
            for window in windows[:MAX_WINDOWS]:
                wanted.setdefault(window, []).append(line)
    if not wanted:
        return set()
    found = set()
    for excerpt in channel.excerpts_of(wanted):
        logits = channel.runner.run(LOGITS, excerpt.window, samples=excerpt.samples)["logits"]
        for line in wanted[excerpt.window]:
            text, _ = lines[line]
            if _is_clear_phrase(align(split_words(text), excerpt.window.step_times, logits, alphabet)):
                found.add(line)
    return found


def _is_clear_phrase(words: Sequence[Word]) -> bool:
    """Whether the aligner timed every word, close together and with confidence."""
    is_one_phrase = all(later.start - earlier.end < MAX_PAUSE_SECONDS for earlier, later in pairwise(words))
    is_aligned = not any(word.estimated for word in words)
    return is_one_phrase and is_aligned and (confidence(words) or 0) >= MIN_CONFIDENCE


def _note(texts: Sequence[str]) -> str:
    """Returns the note that tells the user which lines were left out."""
    listed = ", ".join(repr(_shortened(text)) for text in texts[:MAX_NOTED_LINES])
    if len(texts) > MAX_NOTED_LINES:
        listed += f" and {len(texts) - MAX_NOTED_LINES} more"
    return f"These lines of the transcript are not heard, so they are left out: {listed}."


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_NOTED_CHARACTERS else f"{text[: MAX_NOTED_CHARACTERS - 1]}…"
