"""Transcribes a window of speech: finds its language, decodes it, and guards against loops and hallucinations.

Whisper was trained on 30 seconds of input, padded with silence. In 8 bits on the CPU it is first given a *trimmed*
input, with less padding, which is faster. Whatever looks doubtful is done again on the full input.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

from r3dg.errors import UsageError
from r3dg.extractors.mel import MEL_RATE, log_mel
from r3dg.extractors.speech.levels import quietest_middle
from r3dg.extractors.speech.terms import candidates, with_terms
from r3dg.extractors.speech.text import Request, Transcript, join_words
from r3dg.extractors.speech.whisper_decoding import Backend, Decoded, without_repeats
from r3dg.extractors.speech.whisper_onnx import OnnxBackend
from r3dg.extractors.speech.whisper_vocabulary import Vocabulary
from r3dg.extractors.timing import SAMPLE_RATE
from r3dg.runtime import hub
from r3dg.runtime.compute import Compute
from r3dg.runtime.lazy import Once

MULTILINGUAL = "openai/whisper-base"  # identifies the language for a Whisper that knows only English

FULL_INPUT_SECONDS = 30
MIN_TRIMMED_SECONDS = 10
TRIMMED_PADDING_SECONDS = 2  # of silence that a trimmed input keeps

MAX_TOKENS = 220
SPARE_TOKENS = 12  # allowed however short the window is
MAX_TERM_TOKENS = 100  # of the user's terms in a prompt
# More text than this is a loop. Telugu, Bengali and Georgian are spelt in bytes, at up to 36 tokens a second.
ENGLISH_TOKENS_PER_SECOND = 10
OTHER_TOKENS_PER_SECOND = 50
ENGLISH_TOKENS_PER_CHARACTER = 0.5  # at most
MIN_LOOP_TOKENS = 16  # in English, the fewest that count as a loop
MIN_DOUBLED_TOKENS = 10  # in English, the fewest that count as a sentence said twice
MIN_SPLIT_SECONDS = 4  # a shorter window that loops is not tried again in halves

SURE_SECONDS = 5  # with less speech, an unexpected language is checked
ODDS_IN_LONG_SPEECH = 3  # the odds against the expected language that are needed to choose another
EXTRA_ODDS_IN_ONE_SECOND = 15  # short speech needs more: this, divided by the square of its seconds
MIN_NEW_PROBABILITY = 0.5  # a language that is chosen in its place with less is flagged as uncertain
TRIAL_TOKENS = 24  # decoded in each of two languages, to see which reads better
TRANSLATION_MARGIN = 0.3  # in log probability a token: how much better Whisper's fluent translation may read

# Probabilities of the expected language.
ACCENT_PROBABILITY = 0.05  # a strong accent leaves English about 0.2, and another language less than 0.01
TRANSLATION_PROBABILITY = 0.1  # below this, a text that reads well in it may be a translation
DOUBTFUL_PROBABILITY = 0.2  # below this, it is flagged as uncertain


class _EncodedWindow(NamedTuple):
    output: Any  # the encoder's, in the backend's own form
    is_trimmed: bool


class Whisper:
    def __init__(self, reference: str, compute: Compute) -> None:
        self.vocabulary, tokenizer_file = Vocabulary.load(reference)
        self.tokenizer = Once(lambda: Tokenizer.from_file(str(tokenizer_file)))
        self.trims_input = compute.dtype == "int8"
        self.multilingual = Once(lambda: Whisper(hub.pin(MULTILINGUAL), compute))
        self.backend: Backend
        if compute.batched:
            from r3dg.extractors.speech.whisper_torch import TorchBackend

            self.backend = TorchBackend(reference, self.vocabulary, compute)
        else:
            self.backend = OnnxBackend(reference, self.vocabulary, compute)

    def __call__(self, samples: np.ndarray, voiced_seconds: float, request: Request) -> Transcript:
        """Transcribes one window's samples, of which `voiced_seconds` are speech."""
        self._check(request)
        if self.vocabulary.english_only and not request.language:
            return self._transcribe_if_english(samples, voiced_seconds, request)

        encoded = self._encode(samples, trim=self.trims_input)
        if request.language:
            identified = Transcript("", request.language)
        else:
            identified, encoded = self._identify_language(samples, encoded, voiced_seconds, request.expected)
        if not request.words or (request.only_english and identified.language != "en"):
            return identified
        return self._transcribe(samples, encoded, identified, request)

    def _check(self, request: Request) -> None:
        is_foreign = request.language and request.language != "en"
        if is_foreign and self.vocabulary.english_only:
            raise UsageError(f"This Whisper knows only English. With --language {request.language}, use base or small.")
        if is_foreign and request.language not in self.vocabulary.languages:
            raise UsageError(
                f"This Whisper does not know the language {request.language!r}. Use a code such as en or zh."
            )
        if request.translate and not self.vocabulary.translates:
            raise UsageError("This Whisper was not trained to translate. With --translate, use small, medium or large.")

    def _transcribe_if_english(self, samples: np.ndarray, voiced_seconds: float, request: Request) -> Transcript:
        """Leaves other languages to a multilingual Whisper, since this one would invent English for them."""
        multilingual = self.multilingual()
        identified = multilingual(samples, voiced_seconds, replace(request, words=False))
        if identified.language != "en":
            return multilingual(samples, voiced_seconds, request)
        transcript = self(samples, voiced_seconds, replace(request, language="en"))
        return replace(transcript, guessed=identified.guessed)

    def _encode(self, samples: np.ndarray, *, trim: bool) -> _EncodedWindow:
        seconds = trimmed_seconds(samples) if trim else FULL_INPUT_SECONDS
        mel = log_mel(samples, self.vocabulary.mel_bands, seconds * MEL_RATE)
        return _EncodedWindow(self.backend.encode(mel), is_trimmed=trim)

    def _prompt(self, language: str, task: str) -> list[int]:
        vocabulary = self.vocabulary
        if not vocabulary.languages:
            return [vocabulary.start, vocabulary.no_timestamps]
        return [vocabulary.start, vocabulary.languages[language], vocabulary.tasks[task], vocabulary.no_timestamps]

    def _identify_language(
        self, samples: np.ndarray, encoded: _EncodedWindow, voiced_seconds: float, expected: str
    ) -> tuple[Transcript, _EncodedWindow]:
        """Returns a transcript without text, and the encoding to go on with: the full one, if that had to be made."""
        if expected not in self.vocabulary.languages:  # a larger Whisper may have found Cantonese
            expected = "en"
        probabilities = self.backend.languages(encoded.output)
        identified = choose_language(probabilities, voiced_seconds, expected)
        is_in_doubt = voiced_seconds < SURE_SECONDS or probabilities[expected] > ACCENT_PROBABILITY
        if identified.language != expected and is_in_doubt:
            if encoded.is_trimmed:
                encoded = self._encode(samples, trim=False)
            identified = self._confirm_language(encoded, voiced_seconds, expected)
        return identified, encoded

    def _confirm_language(self, full: _EncodedWindow, voiced_seconds: float, expected: str) -> Transcript:
        """Accepts an unexpected language only if the full input says so too, and the speech reads better in it."""
        probabilities = self.backend.languages(full.output)
        identified = choose_language(probabilities, voiced_seconds, expected)
        if identified.language == expected:
            return identified

        def log_probability_in(language: str) -> float:
            prompt = self._prompt(language, "transcribe")
            return self.backend.decode(full.output, prompt, TRIAL_TOKENS).log_probability

        lead = log_probability_in(identified.language) - log_probability_in(expected)
        if lead > 0:
            return identified
        if lead > -TRANSLATION_MARGIN and probabilities[expected] < TRANSLATION_PROBABILITY:
            return replace(identified, guessed=True, flags=("language_uncertain",))
        return Transcript("", expected, guessed=True, flags=("language_uncertain",))

    def _transcribe(
        self, samples: np.ndarray, encoded: _EncodedWindow, identified: Transcript, request: Request
    ) -> Transcript:
        """Adds the text to a transcript that so far has only its language."""
        is_english = identified.language == "en"
        translates = request.translate and not is_english
        prompt = self._prompt(identified.language, "translate" if translates else "transcribe")
        tokens_per_second = ENGLISH_TOKENS_PER_SECOND if is_english else OTHER_TOKENS_PER_SECOND

        text, looped = self._text(samples, encoded, prompt, tokens_per_second)
        if request.vocabulary:
            limit = _token_limit(samples, tokens_per_second)
            text = self._correct_terms(text, request.vocabulary, encoded, prompt, limit)

        flags = list(identified.flags)
        if translates:
            flags.append("translated")
        if looped:
            flags.append("transcript_doubtful")
        return replace(identified, text=text, flags=tuple(flags))

    def _text(
        self, samples: np.ndarray, encoded: _EncodedWindow, prompt: list[int], tokens_per_second: int
    ) -> tuple[str, bool]:
        """Returns the window's text, and whether a loop had to be cut out of it."""
        limit = _token_limit(samples, tokens_per_second)
        decoded = self.backend.decode(encoded.output, prompt, limit)
        if _is_hallucination(decoded):
            return "", False

        tokens = decoded.tokens
        scale = _spelling_scale(tokens, self.vocabulary.text(tokens))
        without_loops = without_repeats(tokens, times=4, length=MIN_LOOP_TOKENS * scale)
        looped = len(without_loops) < len(tokens) or len(tokens) >= limit
        # Given a trimmed input, Whisper sometimes writes a sentence twice. A real repetition survives the full one.
        if encoded.is_trimmed and (looped or _has_doubled_sentence(tokens, scale)):
            return self._text(samples, self._encode(samples, trim=False), prompt, tokens_per_second)
        if looped and len(samples) / SAMPLE_RATE > MIN_SPLIT_SECONDS:
            return self._text_of_halves(samples, prompt, tokens_per_second)
        return _tidied(self.vocabulary.text(without_loops)), looped

    def _text_of_halves(self, samples: np.ndarray, prompt: list[int], tokens_per_second: int) -> tuple[str, bool]:
        texts = []
        any_looped = False
        for half in np.split(samples, [quietest_middle(samples)]):
            text, looped = self._text(half, self._encode(half, trim=False), prompt, tokens_per_second)
            if text:
                texts.append(text)
            any_looped |= looped
        return join_words(texts), any_looped

    def _correct_terms(
        self, text: str, terms: tuple[str, ...], encoded: _EncodedWindow, prompt: list[int], limit: int
    ) -> str:
        """Decodes again with the terms that the text may have misspelt in the prompt, and takes over their spelling."""
        likely_terms = candidates(text, terms)
        if not likely_terms:
            return text
        term_tokens = self.tokenizer().encode(f" {', '.join(likely_terms)}.", add_special_tokens=False).ids
        prompt_with_terms = [self.vocabulary.earlier_text, *term_tokens[:MAX_TERM_TOKENS], *prompt]
        prompted = self.backend.decode(encoded.output, prompt_with_terms, limit)
        return with_terms(text, self.vocabulary.text(prompted.tokens), likely_terms)


def trimmed_seconds(samples: np.ndarray) -> int:
    """Returns the length of the trimmed input for these samples."""
    return max(MIN_TRIMMED_SECONDS, math.ceil(len(samples) / SAMPLE_RATE + TRIMMED_PADDING_SECONDS))


def choose_language(probabilities: dict[str, float], voiced_seconds: float, expected: str) -> Transcript:
    """Returns a transcript without text. The less speech there is, the longer the odds against `expected` must be.

    All other languages count against it together, since related ones such as Urdu and Hindi share their probability.
    """
    likeliest = max(probabilities, key=lambda language: probabilities[language])
    needed_odds = ODDS_IN_LONG_SPEECH + EXTRA_ODDS_IN_ONE_SECOND / max(voiced_seconds, 0.5) ** 2
    if likeliest != expected and 1 - probabilities[expected] > needed_odds * probabilities[expected]:
        if probabilities[likeliest] < MIN_NEW_PROBABILITY:
            return Transcript("", likeliest, guessed=True, flags=("language_uncertain",))
        return Transcript("", likeliest)
    if probabilities[expected] < DOUBTFUL_PROBABILITY:
        return Transcript("", expected, guessed=True, flags=("language_uncertain",))
    return Transcript("", expected, guessed=likeliest != expected)


def _token_limit(samples: np.ndarray, tokens_per_second: int) -> int:
    return min(MAX_TOKENS, SPARE_TOKENS + round(tokens_per_second * len(samples) / SAMPLE_RATE))


def _spelling_scale(tokens: list[int], text: str) -> int:
    """Returns how many times as many tokens this text takes as English of the same length would."""
    tokens_per_character = len(tokens) / max(len(text), 1)
    return max(1, int(tokens_per_character / ENGLISH_TOKENS_PER_CHARACTER))


def _has_doubled_sentence(tokens: list[int], spelling_scale: int) -> bool:
    return len(without_repeats(tokens, times=2, length=MIN_DOUBLED_TOKENS * spelling_scale)) < len(tokens)


def _is_hallucination(decoded: Decoded) -> bool:
    """Returns whether Whisper wrote an unlikely text for a window in which it heard no speech."""
    return decoded.no_speech > 0.6 and decoded.log_probability < -1.0


def _tidied(text: str) -> str:
    """Removes broken characters and extra spaces. A text of punctuation alone becomes empty."""
    text = " ".join(text.replace("\ufffd", "").split())
    has_words = any(character.isalnum() for character in text)
    return text if has_words else ""
