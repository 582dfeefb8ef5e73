"""Reads Praat TextGrid and ELAN files, in which each tier of text is a speaker."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from r3dg.errors import DataError, first_line
from r3dg.extractors.speech.text import split_words
from r3dg.formats.tiers import NO_WORDS, SPEAKER_SUFFIX, Interval, without_overlaps
from r3dg.formats.times import from_milliseconds
from r3dg.formats.transcripts.cleaning import spoken, with_spoken_text
from r3dg.formats.transcripts.script import Script
from r3dg.records import Cut, Passage

Tiers = dict[str, list[Interval]]  # by name
OUR_TIERS = ("utterance", "word", "score")
READINGS_TIER = "readings"  # ours too, since version 0.4
# These three match the names of tiers: those of single words, those without speech, and those that name no speaker.
WORD_TIER = re.compile(r"(?:(.+?)[ _-]+)?words?", re.IGNORECASE)
NON_SPEECH_TIER = re.compile(
    r"(.+[ _@-])?(phon\w*|syllables?|notes?|comments?|gloss\w*|translations?|gestures?)", re.IGNORECASE
)
NAMELESS_TIER = re.compile(r"default|text|utterances?|sentences?|transcript(ion)?|speech|ort\w*", re.IGNORECASE)


def read_textgrid(path: Path) -> Script:
    from praatio import textgrid

    try:
        grid = textgrid.openTextgrid(str(path), False, reportingMode="silence", duplicateNamesMode="rename")
    except Exception as error:  # a damaged file fails in many ways
        raise DataError(f"Cannot read {path} as a TextGrid: {first_line(error)}. Save it again as text.") from error
    return _script(path, {tier.name: list(tier.entries) for tier in grid.tiers if tier.tierType == "IntervalTier"})


def read_eaf(path: Path) -> Script:
    from pympi import Eaf

    try:
        tiers = _eaf_tiers(Eaf(str(path), suppress_version_warning=True))
    except Exception as error:  # a damaged file fails in many ways
        raise DataError(f"Cannot read {path} as an ELAN file: {first_line(error)}. Save it again.") from error
    return _script(path, tiers)


def _eaf_tiers(document: Any) -> Tiers:
    """Returns an ELAN document's independent tiers. Those of speech go by their participant, if they name one."""
    tiers: Tiers = {}
    for name in document.get_tier_names():
        parameters = document.get_parameters_for_tier(name)
        if parameters.get("PARENT_REF"):  # a dependent tier holds a translation or a gloss
            continue
        intervals = [
            (from_milliseconds(start_ms), from_milliseconds(end_ms), text)
            for start_ms, end_ms, text in document.get_annotation_data_for_tier(name)
            if text
        ]
        participant = parameters.get("PARTICIPANT")
        key = participant if participant and not NON_SPEECH_TIER.fullmatch(name) else name
        tiers.setdefault(key, []).extend(intervals)
    return tiers


def _script(path: Path, tiers: Tiers) -> Script:
    """Returns cuts from the tiers of phrases or, if there are only tiers of words, a passage for each word."""
    if set(OUR_TIERS) <= tiers.keys():
        return Script([replace(cut, text=None) if cut.text == NO_WORDS else cut for cut in _our_cuts(path, tiers)])
    speech_tiers = {name: tier for name, tier in tiers.items() if tier and not NON_SPEECH_TIER.fullmatch(name)}
    phrase_tiers = {name: tier for name, tier in speech_tiers.items() if not WORD_TIER.fullmatch(name)}
    if phrase_tiers:
        return Script(with_spoken_text(_cuts(phrase_tiers)))
    words = []
    for name, tier in speech_tiers.items():
        speaker = WORD_TIER.sub(r"\1", name) or None  # "Ana - words" is Ana's
        words += [Passage(text, speaker, start) for start, _, text in tier if spoken(text)]
    return Script(passages=sorted(words, key=lambda word: word.stamp or 0))


def _cuts(tiers: Tiers) -> list[Cut]:
    cuts = []
    for name, tier in tiers.items():
        speaker = None if NAMELESS_TIER.fullmatch(name) else name.removesuffix(SPEAKER_SUFFIX)
        cuts += [Cut(start, end, text, speaker) for start, end, text in tier]
    return cuts


def _our_cuts(path: Path, tiers: Tiers) -> list[Cut]:
    """Returns the cuts of a file that this program wrote.

    It has each text twice: in the tier `utterance`, and in its speaker's tier. The one that was edited counts.
    """
    speaker_tiers = {
        name: tier
        for name, tier in tiers.items()
        if name not in (*OUR_TIERS, READINGS_TIER) and not NON_SPEECH_TIER.fullmatch(name)
    }
    speaker_cuts = _cuts(speaker_tiers)
    utterances = tiers["utterance"]
    from_utterance_tier = [
        Cut(start, end, text, _main_speaker(speaker_cuts, start, end)) for start, end, text in utterances
    ]
    # An utterance without a speaker is in no speaker's tier.
    from_speaker_tiers = speaker_cuts + [cut for cut in from_utterance_tier if not cut.speaker]
    speaker_intervals = [(cut.start, cut.end or 0, cut.text or "") for cut in from_speaker_tiers]

    if _is_unedited(utterances, tiers) or without_overlaps(speaker_intervals) == without_overlaps(utterances):
        return from_speaker_tiers
    if not speaker_cuts or _is_unedited(speaker_intervals, tiers):
        return from_utterance_tier
    raise DataError(f"{path} was edited both in the tier utterance and in a speaker's. Delete the outdated tier.")


def _main_speaker(cuts: list[Cut], start: float, end: float) -> str | None:
    """Returns the speaker whose cut overlaps these times the most."""
    overlap_seconds = {}
    for cut in cuts:
        cut_end = cut.end or 0
        if cut.start < end and start < cut_end:
            overlap_seconds[cut.speaker] = min(end, cut_end) - max(start, cut.start)
    return max(overlap_seconds, key=lambda speaker: overlap_seconds[speaker], default=None)


def _is_unedited(intervals: Iterable[Interval], tiers: Tiers) -> bool:
    """Tells whether the intervals still have the times of the tier `score` and the words of the tier `word`."""
    tier = without_overlaps(intervals)
    has_same_times = _times(tier) == _times(without_overlaps(tiers["score"]))
    return has_same_times and _sorted_words(tier) == _sorted_words(tiers["word"])


def _times(tier: list[Interval]) -> list[tuple[float, float]]:
    return [(start, end) for start, end, _ in tier]


def _sorted_words(tier: list[Interval]) -> list[str]:
    return sorted(word for _, _, text in tier if text != NO_WORDS for word in split_words(text))
