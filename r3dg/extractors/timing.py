"""The units of time that all extractors share, and the arithmetic between them."""

import math
from dataclasses import dataclass

import numpy as np

SAMPLE_RATE = 16_000  # Hz
STEP_SAMPLES = 320  # between wav2vec2's outputs
STEP_RATE = SAMPLE_RATE // STEP_SAMPLES  # Hz


@dataclass(frozen=True)
class Window:
    """A stretch of a recording, in samples. Windows cover it without gaps, and each starts on a step."""

    first: int
    past: int
    voiced_seconds: float  # 0 between stretches of speech

    @property
    def start(self) -> float:
        return self.first / SAMPLE_RATE

    @property
    def end(self) -> float:
        return self.past / SAMPLE_RATE

    @property
    def step_times(self) -> np.ndarray:
        """When each of its steps starts."""
        return self.start + np.arange(step_count(self.past - self.first)) / STEP_RATE


def step_count(samples: int) -> int:
    return -(-samples // STEP_SAMPLES)


def ticks(start: float, end: float, rate: float) -> np.ndarray:
    """The times in [start, end) on a grid that begins at 0:00, so that neighbouring spans share none."""
    return np.arange(math.ceil(start * rate - 1e-6), math.ceil(end * rate - 1e-6)) / rate
