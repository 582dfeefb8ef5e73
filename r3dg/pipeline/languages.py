"""Whisper hears one language in a window, and drops or translates a turn in another. This finds such turns."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

from r3dg.extractors.speech.alignment import Alphabet, clarity
from r3dg.extractors.speech.text import Request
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
    window = analysed.window
    judge = partial(language_of_part, analysed=analysed, transcriber=transcriber, alphabet=alphabet)
    parts, languages = [], set()
    for turn in window.divided_at(diarization.changes(window.start, window.end)):
        for language, group in groupby(_phrases(turn), key=judge):
            phrases = list(group)
            parts.append(turn.part(phrases[0].start, phrases[-1].end))
            languages.add(language)
    if languages <= {analysed.transcript.language}:
        return [analysed]

    copies = [transcribed_alone(part, analysed, transcriber, alphabet) for part in parts]
    # The Whisper that writes a part may disagree with the smaller one that found its language.
    found_another = any(copy.transcript.language != analysed.transcript.language for copy in copies)
    return copies if found_another and any(copy.words for copy in copies) else [analysed]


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
    """That of its window, unless there is cause to ask Whisper, and it hears another."""
    language = analysed.transcript.language
    is_all_of_the_speech = part.speech == analysed.window.speech
    if part.voiced_seconds < MIN_JUDGED_SECONDS or is_all_of_the_speech:
        return language
    if language == "en" and _is_plainly_english(part, analysed, alphabet):
        return language
    request = Request(language=None, expected=language, words=False)
    return transcriber.transcribe(analysed.excerpt, part, request).language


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


def _is_plainly_english(part: Window, analysed: AnalysedWindow, alphabet: Alphabet) -> bool:
    """Judges a part of an English window by evidence that costs nothing more, so that Whisper is seldom asked."""
    words = analysed.words_between(part.start, part.end)
    if sum(word.end - word.start for word in words) < MIN_FILLED_SHARE * part.voiced_seconds:
        return False
    sounds_english = clarity(analysed.logits_between(part.start, part.end), alphabet) >= ENGLISH_CLARITY
    return sounds_english or (confidence(words) or 0) >= MIN_CONFIDENCE
