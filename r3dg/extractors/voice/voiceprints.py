"""What tells one voice from another: 3D-Speaker's CAM++ over short pieces of speech."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from r3dg.errors import ModelError
from r3dg.extractors.timing import SAMPLE_RATE
from r3dg.extractors.voice.clustering import unit
from r3dg.runtime.downloads import HubFile
from r3dg.runtime.network import onnx_session

VOICE_MODEL = HubFile(
    "csukuangfj/speaker-embedding-models",
    "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
    "0743f301363dec56491a490f6d6cbc9d67f9a3bf",
)
WIDTH = 192
BANDS, LOWEST_HZ = 80, 20
FRAME_SAMPLES, HOP_SAMPLES, FFT_SAMPLES = 400, 160, 512
PRE_EMPHASIS, WINDOW_POWER = 0.97, 0.85
LEAST_SAMPLES = SAMPLE_RATE // 2  # a shorter piece is repeated
LEVEL = 0.1  # every piece gets this deviation, so that a quiet one stays above the filterbank's floor


class VoicePrinter:
    def __init__(self, file: Path) -> None:
        try:
            self.session = onnx_session(file, 1)
            (entry,) = self.session.get_inputs()
            fits = len(entry.shape) == 3 and entry.shape[-1] == BANDS
        except Exception:  # ONNX Runtime's errors share no base
            fits = False
        if not fits:
            raise ModelError(f"{file} is not the voice model's ONNX file. Change --voice-model.")
        self.input = entry.name

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """A unit vector."""
        samples = np.resize(samples, max(len(samples), LEAST_SAMPLES))
        bands = filterbank(samples * (LEVEL / (samples.std() + 1e-9)))
        return unit(self.session.run(None, {self.input: (bands - bands.mean(axis=0))[None]})[0][0])


def personal(prints: np.ndarray, weights: dict[str, np.ndarray]) -> np.ndarray:
    """Without what all short speech has in common, and with less of what changes with a speaker's mood."""
    return unit((prints - weights["mean"]) @ weights["matrix"].astype(np.float32))


def filterbank(samples: np.ndarray) -> np.ndarray:
    """(frames, 80), as Kaldi computes them."""
    frames = sliding_window_view(samples.astype(np.float32), FRAME_SAMPLES)[::HOP_SAMPLES]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames = frames - PRE_EMPHASIS * np.hstack([frames[:, :1], frames[:, :-1]])
    window = (np.hanning(FRAME_SAMPLES) ** WINDOW_POWER).astype(np.float32)
    power = np.square(np.abs(np.fft.rfft(frames * window, FFT_SAMPLES)))
    return np.log(np.maximum(power @ _triangles(), np.finfo(np.float32).eps))


@cache
def _triangles() -> np.ndarray:
    def mel(hertz: np.ndarray | float) -> np.ndarray:
        return np.log1p(np.divide(hertz, 700))

    corners = np.linspace(mel(LOWEST_HZ), mel(SAMPLE_RATE / 2), BANDS + 2)
    bins = mel(np.fft.rfftfreq(FFT_SAMPLES, 1 / SAMPLE_RATE))
    return np.array([np.interp(bins, corners[band : band + 3], [0, 1, 0]) for band in range(BANDS)], np.float32).T
