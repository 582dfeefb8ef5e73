"""The units of time that all extractors share, and the arithmetic between them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

SAMPLE_RATE = 16_000  # Hz
STEP_SAMPLES = 320  # between wav2vec2's outputs
STEP_RATE = SAMPLE_RATE // STEP_SAMPLES  # Hz


@dataclass(frozen=True)
class Span:
    """A stretch of a recording that starts on a step."""

    first_sample: int
    past_sample: int

    @classmethod
    def covering(cls, start: float, end: float) -> "Span":
        """The whole steps that lie under these seconds; at least one."""
        first_step = math.floor(start * STEP_RATE + 1e-6)
        past_step = max(first_step + 1, math.ceil(end * STEP_RATE - 1e-6))
        return cls(first_step * STEP_SAMPLES, past_step * STEP_SAMPLES)

    @property
    def start(self) -> float:
        return self.first_sample / SAMPLE_RATE

    @property
    def end(self) -> float:
        return self.past_sample / SAMPLE_RATE

    @property
    def step_times(self) -> np.ndarray:
        """When each of its steps starts."""
        return self.start + np.arange(step_count(self.past_sample - self.first_sample)) / STEP_RATE

    def overlaps(self, start: float, end: float) -> bool:
        return self.start < max(end, start + 1e-6) and start < self.end

    def within(self, other: "Span") -> "Span":
        """The part of it that lies in `other`, or else the nearest step there."""
        last_step_sample = other.first_sample + (len(other.step_times) - 1) * STEP_SAMPLES
        first_sample = min(max(self.first_sample, other.first_sample), last_step_sample)
        return Span(first_sample, min(max(self.past_sample, first_sample + STEP_SAMPLES), other.past_sample))


@dataclass(frozen=True)
class Window(Span):
    """Windows cover a recording without gaps, and each holds either speech or none."""

    speech: tuple[tuple[float, float], ...] = ()  # each stretch's start and end, in seconds

    @property
    def span(self) -> Span:
        return Span(self.first_sample, self.past_sample)

    def part(self, start: float, end: float) -> "Window":
        span = Span.covering(start, end).within(self)
        speech = [(max(a, span.start), min(b, span.end)) for a, b in self.speech if span.overlaps(a, b)]
        return Window(span.first_sample, span.past_sample, tuple(speech))

    def pauses(self, least_seconds: float) -> list[float]:
        """The middle of each pause that is at least this long."""
        return [(end + start) / 2 for (_, end), (start, _) in pairwise(self.speech) if start - end >= least_seconds]

    def divided_at(self, times: Iterable[float]) -> list["Window"]:
        """Its parts between these times, if they hold any speech."""
        parts = (self.part(start, end) for start, end in pairwise([self.start, *sorted(times), self.end]))
        return [part for part in parts if part.speech]

    @property
    def voiced_steps(self) -> np.ndarray:
        edges = np.ravel(self.speech)
        return np.searchsorted(edges, self.step_times + 0.5 / STEP_RATE) % 2 == 1

    @property
    def voiced_seconds(self) -> float:
        return round(sum(end - start for start, end in self.speech), 3)


def step_count(samples: int) -> int:
    return -(-samples // STEP_SAMPLES)


def runs(mask: np.ndarray) -> list[list[int]]:
    """The first and past-last index of each stretch that is true."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()


def ticks(start: float, end: float, rate: float) -> np.ndarray:
    """The times in [start, end) on a grid that begins at 0:00, so that neighbouring spans share none."""
    return np.arange(math.ceil(start * rate - 1e-6), math.ceil(end * rate - 1e-6)) / rate
