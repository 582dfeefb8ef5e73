"""Asks Whisper for words and languages: which Whisper, and which language to expect."""

from dataclasses import dataclass, replace

from r3dg.engine.cache import unpack
from r3dg.engine.jobs import JobOptions
from r3dg.engine.stage import StageRunner
from r3dg.extractors.speech.text import Request, Transcript
from r3dg.extractors.timing import Window
from r3dg.pipeline.channel import Excerpt
from r3dg.pipeline.recipe import Recipe
from r3dg.pipeline.stages import TRANSCRIPTS

SETTLING_SECONDS = 5  # of speech, with which even a guess may become the recording's language


@dataclass(frozen=True)
class Transcriber:
    """Transcribes parts of one channel. Any thread may use it."""

    runner: StageRunner
    recipe: Recipe
    options: JobOptions

    @property
    def has_whisper(self) -> bool:
        return self.recipe.whisper != "none"

    def transcribe_window(self, excerpt: Excerpt, expected_language: str = "en") -> Transcript:
        """A whole window. If the user has given its words, only its language is found."""
        request = Request(
            self.options.language, expected_language, words=excerpt.needs_transcript, vocabulary=self.options.vocabulary
        )
        return self.transcribe(excerpt, excerpt.window, request)

    def transcribe(self, excerpt: Excerpt, part: Window, request: Request) -> Transcript:
        """The first Whisper finds the language and writes English. It leaves the rest to the other, if there is one."""
        is_all_known = request.language and not request.words
        if is_all_known or not part.speech or not self.has_whisper:
            return Transcript("", request.language or request.expected, guessed=not request.language)
        if self.recipe.other_whisper != "same":
            if request.language in (None, "en"):
                transcript = self._run("whisper", excerpt, part, replace(request, only_english=True))
                if transcript.language == "en" or not request.words:
                    return transcript
            if self.runner.try_to_fetch(self.recipe.other_whisper):
                return self._run("other_whisper", excerpt, part, request)
        return self._run("whisper", excerpt, part, request)

    def _run(self, whisper: str, excerpt: Excerpt, part: Window, request: Request) -> Transcript:
        stage, entry = TRANSCRIPTS[whisper], None
        if not request.words:  # only the language is wanted, and an earlier run's words come with it
            entry = self.runner.cached(stage, part, replace(request, words=True))
        entry = entry or self.runner.run(stage, part, request, samples=excerpt.samples_of(part))
        text, language, guessed, flags = unpack(entry)
        if not request.words:
            text, flags = "", [flag for flag in flags if flag == "language_uncertain"]
        return Transcript(text, language, guessed, tuple(flags))


class LanguageTracker:
    """Carries the language from window to window. They are transcribed side by side, and each expects English."""

    def __init__(self, transcriber: Transcriber) -> None:
        self._transcriber, self._language = transcriber, "en"

    def settle(self, excerpt: Excerpt, transcript: Transcript) -> Transcript:
        """Takes the windows in order. A guessed language is checked again if the recording so far is not English."""
        is_long = excerpt.window.voiced_seconds >= SETTLING_SECONDS
        # Every window may be a guess, as in Croatian with its close relatives, so a long guess may replace English.
        accepts_guess = self._language == "en" and is_long
        if not transcript.guessed or accepts_guess:
            self._language = transcript.language
        elif self._language not in ("en", transcript.language):  # a short reply in a foreign conversation
            return self._transcriber.transcribe_window(excerpt, self._language)
        return transcript
