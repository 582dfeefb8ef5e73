"""Log-mel spectrograms as Whisper takes them: 100 columns a second, on Slaney's scale."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from r3dg.extractors.timing import SAMPLE_RATE

FFT, HOP = 400, 160  # samples
MEL_RATE = SAMPLE_RATE // HOP  # Hz


@cache
def _filters(bands: int) -> np.ndarray:
    log_step = np.log(6.4) / 27  # the scale is linear up to mel 15, which is 1 kHz
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2000) / log_step, bands + 2)
    corners = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(log_step * (mels - 15)))
    hertz = np.fft.rfftfreq(FFT, 1 / SAMPLE_RATE)
    triangles = [np.interp(hertz, corners[i : i + 3], [0, 2 / (corners[i + 2] - corners[i]), 0]) for i in range(bands)]
    return np.array(triangles, np.float32)


def log_mel(samples: np.ndarray, bands: int, columns: int) -> np.ndarray:
    """(bands, columns), as if silence followed the samples."""
    padded = np.pad(np.pad(samples, (0, FFT)), (FFT // 2, 0), "reflect")
    frames = sliding_window_view(padded, FFT)[::HOP][:columns] * np.hanning(FFT + 1)[:-1].astype(np.float32)
    logs = np.log10(np.maximum(_filters(bands) @ np.square(np.abs(np.fft.rfft(frames))).T, 1e-10))
    floor = max(logs.max() - 8, -10)
    mel = np.full((bands, columns), (floor + 4) / 4, np.float32)
    mel[:, : len(frames)] = (np.maximum(logs, floor) + 4) / 4
    return mel
