"""Finds speech with Silero VAD, and divides a recording into windows that begin and end in pauses."""

from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from r3dg.extractors.timing import SAMPLE_RATE, STEP_SAMPLES, Window, runs, step_count
from r3dg.runtime.network import onnx_session

FRAME, LEAD = 512, 64  # samples that Silero judges at once, and those it sees before them
BLOCK = 320 * FRAME  # judged from a fresh state, because a long noise deafens the old one; a whole number of steps
WARM_UP = 40 * FRAME
MAX_GAIN = 20
LOUD, SLOWDOWN = 0.15, 1.4  # of the loudest step; and of a second hearing

# In steps of 20 ms.
MAX_WINDOW, MIN_FORCED_WINDOW = 1200, 600
MARGIN = 20  # kept on both sides of speech
MAX_PAUSE = 100  # a longer one ends the window
MIN_SPEECH = 6
UNEXPLAINED = 15  # loud steps that are not speech, which earn a block its second hearing


class SpeechDetector:
    def __init__(self) -> None:
        # Importing silero_vad would load torch and set it to one thread for the whole process.
        package = find_spec("silero_vad")
        assert package and package.origin
        self.session = onnx_session(Path(package.origin).parent / "data" / "silero_vad_16k_sequence.onnx", 1)

    def chances(self, before: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """The chance of speech at each step of `samples`, which follow `before`."""
        steps = step_count(len(samples))
        if not samples.any():
            return np.zeros(steps, np.float32)
        sound, centres = np.concatenate([before, samples]), len(before) + (np.arange(steps) + 0.5) * STEP_SAMPLES
        chances = self._judge(sound, centres)
        levels = np.add.reduceat(np.abs(samples), np.arange(steps) * STEP_SAMPLES)
        if np.count_nonzero((levels > LOUD * levels.max()) & (chances < 0.5)) >= UNEXPLAINED:
            # Silero misses high, excited voices, and hears them when they are slowed down.
            slowed = np.interp(np.arange(0, len(sound), 1 / SLOWDOWN), np.arange(len(sound)), sound)
            chances = np.maximum(chances, self._judge(slowed.astype(np.float32), centres * SLOWDOWN))
        return chances

    def _judge(self, sound: np.ndarray, positions: np.ndarray) -> np.ndarray:
        sound = np.pad(sound, (LEAD, FRAME + -len(sound) % FRAME))
        sound *= np.clip(0.5 / max(np.abs(sound).max(), 1e-9), 1, MAX_GAIN)
        frames = np.ascontiguousarray(sliding_window_view(sound, LEAD + FRAME)[::FRAME])
        state = np.zeros((1, 1, 128), np.float32)
        chances = self.session.run(["speech_probs"], {"input": frames, "h": state, "c": state})[0].ravel()
        return chances[positions.astype(int) // FRAME]

    def windows(self, blocks: Iterable[np.ndarray]) -> Iterator[tuple[Window, np.ndarray]]:
        """Every window, spoken or not, with its samples."""
        first, held, chances = 0, np.zeros(0, np.float32), np.zeros(0, np.float32)
        before = held
        for block in chain(_regrouped(blocks), [None]):
            if block is not None:
                held, chances = np.concatenate([held, block]), np.concatenate([chances, self.chances(before, block)])
                before = block[-WARM_UP:]
            while len(chances) > (0 if block is None else MAX_WINDOW + MAX_PAUSE):
                steps, found = next_window(chances)
                samples, held = np.split(held, [steps * STEP_SAMPLES])
                seconds = (first + np.reshape(found, (-1, 2)) * STEP_SAMPLES) / SAMPLE_RATE
                yield Window(first, first + len(samples), tuple(map(tuple, seconds.tolist()))), samples
                first, chances = first + len(samples), chances[steps:]


def _regrouped(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    held = np.zeros(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) >= BLOCK:
            whole, held = np.split(held, [BLOCK])
            yield whole
    if len(held):
        yield held


def next_window(chances: np.ndarray) -> tuple[int, list[tuple[int, int]]]:
    """The length of the window that starts at the first of these steps, and its runs of speech, all in steps."""
    found = [(first, past) for first, past in runs(chances > 0.3) if (chances[first:past] > 0.5).sum() >= MIN_SPEECH]
    if not found or found[0][0] > 2 * MARGIN:
        return min(found[0][0] - MARGIN if found else len(chances), MAX_WINDOW), []
    past = found[0][1]
    for first, next_past in found[1:]:
        if first - past > MAX_PAUSE:
            break
        past = next_past
    length = len(chances) if len(chances) - past <= 2 * MARGIN else past + MARGIN
    if length > MAX_WINDOW:
        # Doubt about speech, spread over half a second, peaks in the middle of the clearest pause.
        calm = np.convolve(-np.log(chances + 0.01), np.hanning(25), "same")
        latest = min(MAX_WINDOW, length - MAX_PAUSE)
        length = MIN_FORCED_WINDOW + int(calm[MIN_FORCED_WINDOW:latest].argmax())
    return length, [(first, min(past, length)) for first, past in found if first < length]
