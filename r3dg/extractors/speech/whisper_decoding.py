"""Greedy decoding for Whisper, and what it needs from a backend, which runs the network on the CPU or on a GPU."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from r3dg.extractors.timing import runs


class Decoded(NamedTuple):
    """What the decoder wrote for one window."""

    tokens: list[int]  # without the prompt and the end token
    log_probability: float  # the mean per token
    no_speech: float  # the probability that the window holds no speech


class Backend(Protocol):
    """Runs Whisper's network. Only the backend that encoded a window can read the result."""

    def encode(self, mel: np.ndarray) -> Any:
        """Runs the encoder on one window's log-mel spectrogram (bands, columns)."""

    def languages(self, encoded: Any) -> dict[str, float]:
        """Returns the probability of each language, by its code."""

    def decode(self, encoded: Any, prompt: list[int], limit: int) -> Decoded:
        """Continues the prompt with at most `limit` tokens."""


class DecoderRun(Protocol):
    """One run of the decoder over a batch of windows. It keeps the key-value cache from step to step."""

    def feed_prompts(self) -> list[float]:
        """Feeds each window's prompt to the decoder, and returns the probability that the window holds no speech."""

    def next_tokens(self) -> tuple[Iterable[int], Iterable[float]]:
        """Extends each window by its likeliest token that is not suppressed, and returns those with their log
        probabilities. The choice is the backend's, so that a GPU need not send back the logits of every token.
        """


@dataclass
class _Hypothesis:
    """The text of one window, as far as it has been decoded."""

    limit: int
    no_speech: float
    tokens: list[int] = field(default_factory=list)
    total_log_probability: float = 0.0
    has_ended: bool = False

    @property
    def is_finished(self) -> bool:
        return self.has_ended or len(self.tokens) >= self.limit

    def result(self) -> Decoded:
        mean = float(self.total_log_probability) / (len(self.tokens) + 1)  # the end token counts too
        return Decoded(self.tokens, mean, self.no_speech)


def decode_greedily(run: DecoderRun, limits: Sequence[int], end_token: int) -> list[Decoded]:
    """Takes each window's likeliest token until that is `end_token`, or the window has reached its limit."""
    no_speech_probabilities = run.feed_prompts()
    hypotheses = [
        _Hypothesis(limit, no_speech) for limit, no_speech in zip(limits, no_speech_probabilities, strict=True)
    ]
    while not all(hypothesis.is_finished for hypothesis in hypotheses):
        tokens, log_probabilities = run.next_tokens()
        for hypothesis, token, log_probability in zip(hypotheses, tokens, log_probabilities, strict=True):
            if hypothesis.is_finished:  # it stays in the batch until the others have finished
                continue
            hypothesis.total_log_probability += log_probability
            if token == end_token:
                hypothesis.has_ended = True
            else:
                hypothesis.tokens.append(token)
    return [hypothesis.result() for hypothesis in hypotheses]


def without_repeats(tokens: list[int], *, times: int, length: int) -> list[int]:
    """Keeps one copy of each phrase that comes at least `times` in a row, and so fills at least `length` tokens."""
    array = np.array(tokens)
    for period in range(1, len(tokens) // times + 1):
        recurs = array[period:] == array[:-period]  # whether each token comes again one period later
        for first, past in runs(recurs):
            repeated_length = past - first + period
            if repeated_length >= max(times * period, length):
                whole_copies = repeated_length // period  # an unfinished last copy stays
                shortened = tokens[: first + period] + tokens[first + whole_copies * period :]
                return without_repeats(shortened, times=times, length=length)
    return tokens
