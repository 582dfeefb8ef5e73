"""Whisper hears one language in a window, and drops or translates a turn in another. This finds such turns."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

from r3dg.extractors.speech.alignment import Alphabet, clarity
from r3dg.extractors.speech.text import Request, Transcript
from r3dg.extractors.timing import Window
from r3dg.pipeline.diarization import Diarization
from r3dg.pipeline.transcription import Transcriber
from r3dg.pipeline.windows import AnalysedWindow
from r3dg.pipeline.words import timed_words
from r3dg.records import confidence

PAUSE_SECONDS = 0.4  # the language may change at a pause of this length, and at a change of speaker
MIN_JUDGED_SECONDS = 1.0  # of speech, to judge a language by
ENGLISH_CLARITY = 0.88  # the aligner knows only English, so its logits are seldom this clear in another language
MIN_CONFIDENCE = 0.6  # of words that were really said
MIN_FILLED_SHARE = 0.5  # of the speech, by words; less means that Whisper dropped some


def split_by_language(
    analysed: AnalysedWindow, diarization: Diarization, transcriber: Transcriber, alphabet: Alphabet | None
) -> list[AnalysedWindow]:
    """The window as it is or, if it has several languages, one copy for each part, with only that part's words."""
    if transcriber.options.language or not alphabet or not analysed.excerpt.needs_transcript:
        return [analysed]
    language = analysed.transcript.language
    parts = dict(_parts_with_languages(analysed, diarization, transcriber, alphabet))

    # The Whisper that writes a part may disagree with the smaller one that found its language.
    copies = {
        part: transcribed_alone(part, analysed, transcriber, alphabet) for part in parts if parts[part] != language
    }
    if not any(_contradicts(copy.transcript, language) for copy in copies.values()):
        return [analysed]
    all_copies = [copies.get(part) or transcribed_alone(part, analysed, transcriber, alphabet) for part in parts]
    return all_copies if any(copy.words for copy in all_copies) else [analysed]


def _parts_with_languages(
    analysed: AnalysedWindow, diarization: Diarization, transcriber: Transcriber, alphabet: Alphabet
) -> Iterator[tuple[Window, str]]:
    """Yields each speaker's turn with its language. A turn is divided where its phrases differ in language."""
    window = analysed.window
    language_of = partial(language_of_part, analysed=analysed, transcriber=transcriber, alphabet=alphabet)
    for turn in window.divided_at(diarization.changes(window.start, window.end)):
        for language, group in groupby(_phrases(turn), key=language_of):
            phrases = list(group)
            yield turn.part(phrases[0].start, phrases[-1].end), language


def _phrases(turn: Window) -> Iterator[Window]:
    """Divides a turn at its pauses, but only where both sides have enough speech to judge a language by."""
    rest = turn
    for pause in turn.pauses(PAUSE_SECONDS):
        before, after = rest.part(rest.start, pause), rest.part(pause, rest.end)
        if min(before.voiced_seconds, after.voiced_seconds) >= MIN_JUDGED_SECONDS:
            yield before
            rest = after
    yield rest


def language_of_part(part: Window, analysed: AnalysedWindow, transcriber: Transcriber, alphabet: Alphabet) -> str:
    """Returns a part's language. It is the window's, unless Whisper hears another in this part alone."""
    language = analysed.transcript.language
    is_all_of_the_speech = part.speech == analysed.window.speech
    if part.voiced_seconds < MIN_JUDGED_SECONDS or is_all_of_the_speech:
        return language
    sounds_english = clarity(analysed.logits_between(part.start, part.end), alphabet) >= ENGLISH_CLARITY
    if language == "en" and _needs_no_check(part, analysed, sounds_english=sounds_english):
        return language
    heard = transcriber.transcribe(analysed.excerpt, part, Request(language=None, expected=language, words=False))
    if heard.language == "en" and not sounds_english:  # Whisper falls back on English when it makes out little
        return language
    # In an English window, even an uncertain result has the part transcribed alone. In other windows it does not,
    # because related languages are often confused.
    return heard.language if language == "en" or _contradicts(heard, language) else language


def _contradicts(heard: Transcript, windows_language: str) -> bool:
    return heard.language != windows_language and "language_uncertain" not in heard.flags


def transcribed_alone(
    part: Window, analysed: AnalysedWindow, transcriber: Transcriber, alphabet: Alphabet
) -> AnalysedWindow:
    """A copy of the window with the language and the words of this part alone."""
    needs_words = analysed.excerpt.needs_transcript
    request = Request(
        language=None,
        expected=analysed.transcript.language,
        words=needs_words,
        vocabulary=transcriber.options.vocabulary,
    )
    transcript = transcriber.transcribe(analysed.excerpt, part, request)
    words = timed_words(transcript.text, [analysed], alphabet, part.start, part.end)
    lacks_words = needs_words and not words and part.voiced_seconds >= MIN_JUDGED_SECONDS
    untranscribed = [(part.start, part.end)] if lacks_words else []
    return replace(analysed, transcript=transcript, words=words, untranscribed=untranscribed)


def _needs_no_check(part: Window, analysed: AnalysedWindow, *, sounds_english: bool) -> bool:
    """Whether a part of an English window is English too, by evidence that costs nothing more."""
    if not analysed.excerpt.needs_transcript:  # then the window has no words of Whisper's to judge by
        return sounds_english
    words = analysed.words_between(part.start, part.end)
    is_filled = sum(word.end - word.start for word in words) >= MIN_FILLED_SHARE * part.voiced_seconds
    return is_filled and (sounds_english or (confidence(words) or 0) >= MIN_CONFIDENCE)
