"""The units of time that all extractors share, and the arithmetic between them.

A *step* is 20 ms. In names, `first` and `past` are indices: of the first item, and of the one after the last.
`start` and `end` are seconds.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

SAMPLE_RATE = 16_000  # Hz
STEP_SAMPLES = 320  # between wav2vec2's outputs
STEP_RATE = SAMPLE_RATE // STEP_SAMPLES  # Hz

Runs = list[list[int]]  # stretches of an array, each as its first and its past-last index


@dataclass(frozen=True)
class Span:
    """A stretch of a recording that starts on a step."""

    first_sample: int
    past_sample: int

    @classmethod
    def covering(cls, start: float, end: float) -> "Span":
        """Returns the span of whole steps that covers these seconds. It has at least one step."""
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
        """The time at which each of its steps starts."""
        return self.start + np.arange(step_count(self.past_sample - self.first_sample)) / STEP_RATE

    def overlaps(self, start: float, end: float) -> bool:
        """Returns whether it shares any time with these seconds, which may be a single moment."""
        return self.start < max(end, start + 1e-6) and start < self.end

    def within(self, other: "Span") -> "Span":
        """Returns the part of this span that lies in `other`, or else the nearest step of `other`."""
        last_step_sample = other.first_sample + (len(other.step_times) - 1) * STEP_SAMPLES
        first_sample = min(max(self.first_sample, other.first_sample), last_step_sample)
        past_sample = min(max(self.past_sample, first_sample + STEP_SAMPLES), other.past_sample)
        return Span(first_sample, past_sample)


@dataclass(frozen=True)
class Window(Span):
    """A stretch of up to 24 s that is analysed at once. Windows cover a recording without gaps; some are silent."""

    speech: tuple[tuple[float, float], ...] = ()  # each stretch's start and end, in seconds

    @property
    def span(self) -> Span:
        return Span(self.first_sample, self.past_sample)

    def part(self, start: float, end: float) -> "Window":
        """Returns the part of the window between these times, in whole steps."""
        span = Span.covering(start, end).within(self)
        speech = [
            (max(speech_start, span.start), min(speech_end, span.end))
            for speech_start, speech_end in self.speech
            if span.overlaps(speech_start, speech_end)
        ]
        return Window(span.first_sample, span.past_sample, tuple(speech))

    def pauses(self, least_seconds: float) -> list[float]:
        """Returns the middle of each pause that is at least this long."""
        return [(end + start) / 2 for (_, end), (start, _) in pairwise(self.speech) if start - end >= least_seconds]

    def divided_at(self, times: Iterable[float]) -> list["Window"]:
        """Cuts the window at these times, and returns the parts that hold speech."""
        parts = (self.part(start, end) for start, end in pairwise([self.start, *sorted(times), self.end]))
        return [part for part in parts if part.speech]

    @property
    def voiced_steps(self) -> np.ndarray:
        """Whether each step lies in speech."""
        step_centres = self.step_times + 0.5 / STEP_RATE
        edges_passed = np.searchsorted(np.ravel(self.speech), step_centres)
        return edges_passed % 2 == 1  # starts and ends alternate

    @property
    def voiced_seconds(self) -> float:
        return round(sum(end - start for start, end in self.speech), 3)


def step_count(samples: int) -> int:
    """Returns the number of steps that cover this many samples."""
    return (samples + STEP_SAMPLES - 1) // STEP_SAMPLES


def step_energies(samples: np.ndarray) -> np.ndarray:
    """Returns the mean square of each step's samples. The last step is filled with silence."""
    padded = np.pad(samples, (0, step_count(len(samples)) * STEP_SAMPLES - len(samples)))
    return np.square(padded).reshape(-1, STEP_SAMPLES).mean(axis=1)


def runs(mask: np.ndarray) -> Runs:
    """Returns the first and the past-last index of each stretch that is true."""
    changes = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return changes.reshape(-1, 2).tolist()


def ticks(start: float, end: float, rate: float) -> np.ndarray:
    """Returns the times in [start, end) on a grid that begins at 0:00, so that neighbouring spans share none."""
    return np.arange(math.ceil(start * rate - 1e-6), math.ceil(end * rate - 1e-6)) / rate
