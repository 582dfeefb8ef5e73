"""Praat TextGrid and ELAN files, in which each tier of text is a speaker."""

import re
from collections.abc import Iterable
from pathlib import Path

from r3dg.errors import DataError, first_line
from r3dg.extractors.speech.words import split_words
from r3dg.formats.tiers import Interval, in_sequence
from r3dg.formats.transcripts.script import Script, spoken, with_spoken_text
from r3dg.records import Cut, Passage

OURS = ("utterance", "word", "score")
READINGS = "readings"  # a tier of ours too, since version 0.4
OF_WORDS = re.compile(r"(?:(.+?)[ _-]+)?words?", re.IGNORECASE)
NOT_SPEECH = re.compile(
    r"(.+[ _@-])?(phon\w*|syllables?|notes?|comments?|gloss\w*|translations?|gestures?)", re.IGNORECASE
)
NOBODY = re.compile(r"default|text|utterances?|sentences?|transcript(ion)?|speech|ort\w*", re.IGNORECASE)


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
        document, tiers = Eaf(str(path), suppress_version_warning=True), dict[str, list[Interval]]()
        for name in document.get_tier_names():
            facts = document.get_parameters_for_tier(name)
            if not facts.get("PARENT_REF"):  # a dependent tier holds a translation or a gloss
                found = [
                    (a / 1000, b / 1000, text) for a, b, text in document.get_annotation_data_for_tier(name) if text
                ]
                tiers.setdefault(name if NOT_SPEECH.fullmatch(name) else facts.get("PARTICIPANT") or name, []).extend(
                    found
                )
    except Exception as error:  # a damaged file fails in many ways
        raise DataError(f"Cannot read {path} as an ELAN file: {first_line(error)}. Save it again.") from error
    return _script(path, tiers)


def _script(path: Path, tiers: dict[str, list[Interval]]) -> Script:
    if set(OURS) <= tiers.keys():
        return Script(_our_cuts(path, tiers))
    tiers = {name: tier for name, tier in tiers.items() if tier and not NOT_SPEECH.fullmatch(name)}
    if phrases := {name: tier for name, tier in tiers.items() if not OF_WORDS.fullmatch(name)}:
        return Script(with_spoken_text(_cuts(phrases)))
    words = sorted(
        (
            Passage(text, OF_WORDS.sub(r"\1", name) or None, start)
            for name, tier in tiers.items()
            for start, _, text in tier
        ),
        key=lambda passage: passage.stamp or 0,
    )
    return Script(passages=[word for word in words if spoken(word.text)])


def _cuts(tiers: dict[str, list[Interval]]) -> list[Cut]:
    return [
        Cut(start, end, text, None if NOBODY.fullmatch(name) else name.removesuffix(" (speaker)"))
        for name, tier in tiers.items()
        for start, end, text in tier
    ]


def _our_cuts(path: Path, tiers: dict[str, list[Interval]]) -> list[Cut]:
    """Our files have each text twice: in `utterance`, and in its speaker's tier. The one that was edited counts."""
    others = {name: tier for name, tier in tiers.items() if name not in (*OURS, READINGS)}
    by_speaker = _cuts({name: tier for name, tier in others.items() if not NOT_SPEECH.fullmatch(name)})

    def speaker_of(start: float, end: float) -> str | None:
        shared = {
            cut.speaker: min(end, cut.end or 0) - max(start, cut.start)
            for cut in by_speaker
            if cut.start < end and start < (cut.end or 0)
        }
        return max(shared, key=shared.__getitem__, default=None)

    def is_unedited(intervals: Iterable[Interval]) -> bool:
        """The tiers of words and scores show what the texts and times were."""
        tier = in_sequence(intervals)
        times = [[interval[:2] for interval in one] for one in (tier, in_sequence(tiers["score"]))]
        words = [sorted(word for *_, text in one for word in split_words(text)) for one in (tier, tiers["word"])]
        return times[0] == times[1] and words[0] == words[1]

    together = [Cut(start, end, text, speaker_of(start, end)) for start, end, text in tiers["utterance"]]
    nameless = [cut for cut in together if not cut.speaker]
    apart = [(cut.start, cut.end or 0, cut.text or "") for cut in by_speaker + nameless]
    if is_unedited(tiers["utterance"]) or in_sequence(apart) == in_sequence(tiers["utterance"]):
        return by_speaker + nameless
    if not by_speaker or is_unedited(apart):
        return together
    raise DataError(f"{path} was edited both in the tier utterance and in a speaker's. Delete the outdated tier.")
