"""A window of speech to text: which language, how much of Whisper's window to use, and when not to believe it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from r3dg.errors import UsageError
from r3dg.extractors.mel import MEL_RATE, log_mel
from r3dg.extractors.speech.levels import quietest_middle
from r3dg.extractors.speech.terms import candidates, with_terms
from r3dg.extractors.speech.whisper_backends import Backend, Decoded, OnnxBackend
from r3dg.extractors.speech.whisper_vocabulary import Vocabulary
from r3dg.extractors.speech.words import Request, Transcript, join_words
from r3dg.extractors.timing import SAMPLE_RATE, runs
from r3dg.runtime import hub
from r3dg.runtime.compute import Compute
from r3dg.runtime.lazy import Once

MULTILINGUAL = "openai/whisper-base"  # tells the language for a Whisper that knows only English
FULL_SECONDS = 30
SHORTEST_SECONDS, SILENCE_SECONDS = 10, 2  # a cut window's least length, and the silence that it keeps
MAX_TOKENS, SPARE_TOKENS, MAX_HINT_TOKENS = 220, 12, 100
# More text than this is a loop. Telugu, Bengali and Georgian are spelt in bytes, at up to 36 tokens a second.
ENGLISH_TOKENS_PER_SECOND, OTHER_TOKENS_PER_SECOND = 10, 50
LOOP_TOKENS, DOUBLED_TOKENS = 16, 10  # in English: the least that counts as a loop, and as a sentence said twice
MIN_SPLIT_SECONDS = 4
SURE_SECONDS, TRIAL_TOKENS = 5, 24  # with less speech, a foreign language is checked on this many tokens
ACCENT_CHANCE = 0.05  # a strong accent leaves English a chance of about 0.2, and another language less than 0.01


class Whisper:
    def __init__(self, reference: str, compute: Compute) -> None:
        self.vocabulary, tokenizer = Vocabulary.load(reference)
        self.tokenizer = Once(lambda: Tokenizer.from_file(str(tokenizer)))
        self.cuts_windows = compute.dtype == "int8"
        self.multilingual = Once(lambda: Whisper(hub.pin(MULTILINGUAL), compute))
        self.backend: Backend
        if compute.batched:
            from r3dg.extractors.speech.whisper_batches import TorchBackend

            self.backend = TorchBackend(reference, self.vocabulary, compute)
        else:
            self.backend = OnnxBackend(reference, self.vocabulary, compute)

    def __call__(self, samples: np.ndarray, voiced_seconds: float, request: Request) -> Transcript:
        self._check(request)
        if self.vocabulary.english_only and not request.language:  # it would invent English for any other language
            heard = self.multilingual()(samples, voiced_seconds, replace(request, words=False))
            if heard.language != "en":
                return self.multilingual()(samples, voiced_seconds, request)
            return replace(self(samples, voiced_seconds, replace(request, language="en")), guessed=heard.guessed)
        if request.expected not in self.vocabulary.languages:  # a larger Whisper may have found Cantonese
            request = replace(request, expected="en")
        cut = self.cuts_windows
        encoded, heard = self._encode(samples, cut=cut), Transcript("", request.language or "en")
        if not request.language:
            chances = self.backend.languages(encoded)
            heard = choose_language(chances, voiced_seconds, request.expected)
            is_close = voiced_seconds < SURE_SECONDS or chances[request.expected] > ACCENT_CHANCE
            if heard.language != request.expected and is_close:
                encoded, cut = self._encode(samples, cut=False) if cut else encoded, False
                heard = self._second_opinion(encoded, voiced_seconds, request.expected)
        if not request.words or (request.only_english and heard.language != "en"):
            return heard
        translated = request.translate and heard.language != "en"
        prompt = self._prompt(heard.language, "translate" if translated else "transcribe")
        rate = ENGLISH_TOKENS_PER_SECOND if heard.language == "en" else OTHER_TOKENS_PER_SECOND
        text, looped = self._text(samples, encoded, prompt, rate, cut=cut)
        if request.vocabulary and (terms := candidates(text, request.vocabulary)):
            hint = self.tokenizer().encode(f" {', '.join(terms)}.", add_special_tokens=False).ids[:MAX_HINT_TOKENS]
            prompted = self.backend.decode(
                encoded, [self.vocabulary.earlier_text, *hint, *prompt], _limit(samples, rate)
            )
            text = with_terms(text, self.vocabulary.text(prompted.tokens), terms)
        raised = {"translated": translated, "transcript_doubtful": looped}
        return replace(heard, text=text, flags=(*heard.flags, *(flag for flag, holds in raised.items() if holds)))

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

    def _prompt(self, language: str, task: str) -> list[int]:
        ids = self.vocabulary
        return [ids.start, *([ids.languages[language], ids.tasks[task]] if ids.languages else []), ids.no_timestamps]

    def _second_opinion(self, full_window: Any, voiced_seconds: float, expected: str) -> Transcript:
        """In doubt, speech is foreign only if the full window says so too, and it reads better in that language."""
        heard = choose_language(self.backend.languages(full_window), voiced_seconds, expected)
        if heard.language == expected:
            return heard
        foreign, usual = (
            self.backend.decode(full_window, self._prompt(language, "transcribe"), TRIAL_TOKENS).log_probability
            for language in (heard.language, expected)
        )
        return heard if foreign > usual else Transcript("", expected, guessed=True, flags=("language_uncertain",))

    def _encode(self, samples: np.ndarray, *, cut: bool) -> Any:
        seconds = cut_seconds(samples) if cut else FULL_SECONDS
        return self.backend.encode(log_mel(samples, self.vocabulary.mel_bands, seconds * MEL_RATE))

    def _text(self, samples: np.ndarray, encoded: Any, prompt: list[int], rate: int, *, cut: bool) -> tuple[str, bool]:
        """The text, and whether a loop had to be cut out of it."""
        seconds, limit = len(samples) / SAMPLE_RATE, _limit(samples, rate)
        decoded = self.backend.decode(encoded, prompt, limit)
        if is_invented(decoded):
            return "", False
        tokens = decoded.tokens
        scale = _spelling_scale(tokens, self.vocabulary.text(tokens))
        once = without_repeats(tokens, times=4, length=LOOP_TOKENS * scale)
        looped = len(once) < len(tokens) or len(tokens) >= limit
        # In a cut window Whisper sometimes says a sentence twice. A real repetition survives in the full one.
        if cut and (looped or len(without_repeats(tokens, times=2, length=DOUBLED_TOKENS * scale)) < len(tokens)):
            return self._text(samples, self._encode(samples, cut=False), prompt, rate, cut=False)
        if looped and seconds > MIN_SPLIT_SECONDS:
            halves = [
                self._text(half, self._encode(half, cut=False), prompt, rate, cut=False)
                for half in np.split(samples, [quietest_middle(samples)])
            ]
            return join_words([text for text, _ in halves if text]), any(loop for _, loop in halves)
        text = " ".join(self.vocabulary.text(once).replace("\ufffd", "").split())
        return text if any(character.isalnum() for character in text) else "", looped


def _limit(samples: np.ndarray, tokens_per_second: int) -> int:
    return min(MAX_TOKENS, SPARE_TOKENS + round(tokens_per_second * len(samples) / SAMPLE_RATE))


def _spelling_scale(tokens: list[int], text: str) -> int:
    """How many times as many tokens this text takes as English would, which has at most half a token a character."""
    tokens_per_character = len(tokens) / max(len(text), 1)
    return max(1, int(tokens_per_character / 0.5))


def cut_seconds(samples: np.ndarray) -> int:
    return max(SHORTEST_SECONDS, math.ceil(len(samples) / SAMPLE_RATE + SILENCE_SECONDS))


def choose_language(chances: dict[str, float], voiced_seconds: float, expected: str) -> Transcript:
    """The less speech there is, the better the odds must be to leave the expected language."""
    best = max(chances, key=chances.__getitem__)
    needed = 2 + 40 / max(voiced_seconds, 0.5) ** 2
    if chances[best] > needed * chances[expected]:
        return Transcript("", best)
    doubted = chances[expected] < 0.2
    return Transcript("", expected, guessed=best != expected or doubted, flags=("language_uncertain",) * doubted)


def is_invented(decoded: Decoded) -> bool:
    return decoded.no_speech > 0.6 and decoded.log_probability < -1.0


def without_repeats(tokens: list[int], *, times: int, length: int) -> list[int]:
    """Keeps one copy of a phrase that comes at least `times` in a row and so fills `length` tokens."""
    array = np.array(tokens)
    for period in range(1, len(tokens) // times + 1):
        for first, past in runs(array[period:] == array[:-period]):
            if past - first + period >= max(times * period, length):
                resume = past + period - (past - first) % period
                return without_repeats(tokens[: first + period] + tokens[resume:], times=times, length=length)
    return tokens
