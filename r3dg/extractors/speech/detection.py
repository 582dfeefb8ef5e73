"""Finds speech with Silero VAD, and divides a recording into windows that begin and end in pauses."""

from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from r3dg.extractors.timing import SAMPLE_RATE, STEP_SAMPLES, Window, runs, step_count
from r3dg.runtime.network import onnx_session

FRAME_SAMPLES = 512  # that Silero judges at once
CONTEXT_SAMPLES = 64  # that it sees before each frame
# Each block starts from a fresh state, because a long noise deafens the old one. It is a whole number of steps.
BLOCK_SAMPLES = 320 * FRAME_SAMPLES
WARM_UP_SAMPLES = 40 * FRAME_SAMPLES  # of the block before, which Silero hears first
MAX_GAIN = 20
LOUD_SHARE = 0.15  # a step counts as loud above this share of the loudest step's level
SLOWDOWN = 1.4  # of the sound, in a block's second pass
POSSIBLE_SPEECH, SURE_SPEECH = 0.3, 0.5  # probabilities

# In steps of 20 ms.
MAX_WINDOW = 1200
MIN_FORCED_WINDOW = 600  # speech that is too long for one window is not cut before this
MARGIN = 20  # kept on both sides of speech
MAX_PAUSE = 100  # a longer one ends the window
MIN_SPEECH = 6  # of sure speech, in a run of possible speech
MIN_UNEXPLAINED = 15  # this many loud steps that are not speech earn a block its second pass


class SpeechDetector:
    def __init__(self) -> None:
        # Importing silero_vad would load torch and set it to one thread for the whole process.
        package = find_spec("silero_vad")
        assert package and package.origin
        self.session = onnx_session(Path(package.origin).parent / "data" / "silero_vad_16k_sequence.onnx", 1)

    def windows(self, blocks: Iterable[np.ndarray]) -> Iterator[tuple[Window, np.ndarray]]:
        """Yields every window of a recording, with or without speech, and its samples."""
        pending = _PendingSound()
        warm_up = np.zeros(0, np.float32)
        for block in _in_whole_blocks(blocks):
            pending.add(block, self._speech_probabilities(warm_up, block))
            warm_up = block[-WARM_UP_SAMPLES:]
            while pending.steps > MAX_WINDOW + MAX_PAUSE:  # with fewer, later sound could still move the window's end
                yield pending.take_window()
        while pending.steps:
            yield pending.take_window()

    def _speech_probabilities(self, warm_up: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Returns the probability of speech at each step of `samples`, which follow `warm_up`."""
        steps = step_count(len(samples))
        if not samples.any():
            return np.zeros(steps, np.float32)
        sound = np.concatenate([warm_up, samples])
        step_centres = len(warm_up) + (np.arange(steps) + 0.5) * STEP_SAMPLES
        probabilities = self._run_silero(sound, step_centres)

        levels = np.add.reduceat(np.abs(samples), np.arange(steps) * STEP_SAMPLES)
        is_unexplained = (levels > LOUD_SHARE * levels.max()) & (probabilities < SURE_SPEECH)
        if np.count_nonzero(is_unexplained) >= MIN_UNEXPLAINED:
            # Silero misses high, excited voices, and hears them when they are slowed down.
            slowed = np.interp(np.arange(0, len(sound), 1 / SLOWDOWN), np.arange(len(sound)), sound)
            second_pass = self._run_silero(slowed.astype(np.float32), step_centres * SLOWDOWN)
            probabilities = np.maximum(probabilities, second_pass)
        return probabilities

    def _run_silero(self, sound: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Returns the probability of speech at each of `positions`, which count samples of `sound`."""
        to_whole_frames = -len(sound) % FRAME_SAMPLES
        sound = np.pad(sound, (CONTEXT_SAMPLES, FRAME_SAMPLES + to_whole_frames))
        peak = max(np.abs(sound).max(), 1e-9)
        sound *= np.clip(0.5 / peak, 1, MAX_GAIN)
        frames = np.ascontiguousarray(sliding_window_view(sound, CONTEXT_SAMPLES + FRAME_SAMPLES)[::FRAME_SAMPLES])
        state = np.zeros((1, 1, 128), np.float32)
        (probabilities,) = self.session.run(["speech_probs"], {"input": frames, "h": state, "c": state})
        return probabilities.ravel()[positions.astype(int) // FRAME_SAMPLES]


class _PendingSound:
    """The sound that has been through Silero, but belongs to no window yet."""

    def __init__(self) -> None:
        self.first_sample = 0  # in the recording
        self.samples = np.zeros(0, np.float32)
        self.probabilities = np.zeros(0, np.float32)  # of speech, at each step

    @property
    def steps(self) -> int:
        return len(self.probabilities)

    def add(self, samples: np.ndarray, probabilities: np.ndarray) -> None:
        self.samples = np.concatenate([self.samples, samples])
        self.probabilities = np.concatenate([self.probabilities, probabilities])

    def take_window(self) -> tuple[Window, np.ndarray]:
        """Removes the first window, and returns it with its samples."""
        steps, speech_runs = next_window(self.probabilities)
        samples, self.samples = np.split(self.samples, [steps * STEP_SAMPLES])
        self.probabilities = self.probabilities[steps:]
        seconds = (self.first_sample + np.reshape(speech_runs, (-1, 2)) * STEP_SAMPLES) / SAMPLE_RATE
        speech = tuple((start, end) for start, end in seconds.tolist())
        window = Window(self.first_sample, self.first_sample + len(samples), speech)
        self.first_sample = window.past_sample
        return window, samples


def _in_whole_blocks(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Regroups the sound into blocks of `BLOCK_SAMPLES`. The last may be shorter."""
    held = np.zeros(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) >= BLOCK_SAMPLES:
            whole, held = np.split(held, [BLOCK_SAMPLES])
            yield whole
    if len(held):
        yield held


def next_window(probabilities: np.ndarray) -> tuple[int, list[tuple[int, int]]]:
    """Returns the length of the window that starts at the first of these steps, and its runs of speech, in steps."""
    speech_runs = _speech_runs(probabilities)
    if not speech_runs:
        return min(len(probabilities), MAX_WINDOW), []
    speech_start, speech_end = speech_runs[0]
    if speech_start > 2 * MARGIN:  # the silence before it is a window of its own
        return min(speech_start - MARGIN, MAX_WINDOW), []

    for first, past in speech_runs[1:]:
        if first - speech_end > MAX_PAUSE:
            break
        speech_end = past
    is_near_the_end = len(probabilities) - speech_end <= 2 * MARGIN
    length = len(probabilities) if is_near_the_end else speech_end + MARGIN
    if length > MAX_WINDOW:
        length = _clearest_pause(probabilities, MIN_FORCED_WINDOW, min(MAX_WINDOW, length - MAX_PAUSE))
    return length, [(first, min(past, length)) for first, past in speech_runs if first < length]


def _speech_runs(probabilities: np.ndarray) -> list[tuple[int, int]]:
    return [
        (first, past)
        for first, past in runs(probabilities > POSSIBLE_SPEECH)
        if (probabilities[first:past] > SURE_SPEECH).sum() >= MIN_SPEECH
    ]


def _clearest_pause(probabilities: np.ndarray, first: int, past: int) -> int:
    """Returns the step in this range at which doubt about speech, smoothed over half a second, is greatest."""
    doubt = np.convolve(-np.log(probabilities + 0.01), np.hanning(25), "same")
    return first + int(doubt[first:past].argmax())
