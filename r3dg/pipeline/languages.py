"""Whisper hears one language in a window, and drops or translates a turn in another. This finds such turns."""

from dataclasses import replace

from r3dg.extractors.speech.alignment import Alphabet, clarity
from r3dg.extractors.speech.text import Request
from r3dg.extractors.timing import Window
from r3dg.pipeline.diarization import Diarization
from r3dg.pipeline.transcription import Transcriber
from r3dg.pipeline.windows import AnalysedWindow
from r3dg.pipeline.words import timed_words
from r3dg.records import confidence

PAUSE_SECONDS = 0.4  # without several known speakers, the language may change at a pause of this length
MIN_JUDGED_SECONDS = 1.0  # of speech, to judge a language by
ENGLISH_CLARITY = 0.88  # the aligner knows only English, so its logits are at least this clear only in English
MIN_CONFIDENCE = 0.6  # of words that were really said
MIN_FILLED_SHARE = 0.5  # of the speech, by such words


def split_by_language(
    analysed: AnalysedWindow, diarization: Diarization, transcriber: Transcriber, alphabet: Alphabet | None
) -> list[AnalysedWindow]:
    """The window as it is or, if it has several languages, one copy for each part, with only that part's words."""
    if transcriber.options.language or not alphabet or not analysed.excerpt.needs_transcript:
        return [analysed]
    window = analysed.window
    if diarization.cluster_count > 1:
        parts = window.divided_at(diarization.changes(window.start, window.end))
    else:
        parts = window.divided_at(window.pauses(PAUSE_SECONDS))
    if len(parts) < 2 or not any(is_in_another_language(part, analysed, transcriber, alphabet) for part in parts):
        return [analysed]
    copies = [transcribed_alone(part, analysed, transcriber, alphabet) for part in parts]
    return [copy for copy in copies if copy.words] or [analysed]


def is_in_another_language(
    part: Window, analysed: AnalysedWindow, transcriber: Transcriber, alphabet: Alphabet
) -> bool:
    """Whether a part's language differs from its window's. Whisper is asked only about a part that stands out."""
    is_all_of_the_speech = part.speech == analysed.window.speech
    if part.voiced_seconds < MIN_JUDGED_SECONDS or is_all_of_the_speech or not _stands_out(part, analysed, alphabet):
        return False
    language = analysed.transcript.language
    request = Request(language=None, expected=language, words=False)
    return transcriber.transcribe(analysed.excerpt, part, request).language != language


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


def _stands_out(part: Window, analysed: AnalysedWindow, alphabet: Alphabet) -> bool:
    """Whether it sounds unlike its window's language, by evidence that costs nothing more."""
    sounds_english = clarity(analysed.logits_between(part.start, part.end), alphabet) >= ENGLISH_CLARITY
    if analysed.transcript.language != "en":
        return sounds_english
    words = analysed.words_between(part.start, part.end)
    filled_share = sum(word.end - word.start for word in words) / part.voiced_seconds
    words_fit = (confidence(words) or 0) >= MIN_CONFIDENCE and filled_share >= MIN_FILLED_SHARE
    return not (sounds_english or words_fit)
