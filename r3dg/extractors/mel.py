"""Log-mel spectrograms as Whisper takes them: 100 columns a second, on Slaney's scale."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from r3dg.extractors.timing import SAMPLE_RATE

FFT_SAMPLES = 400
HOP_SAMPLES = 160
MEL_RATE = SAMPLE_RATE // HOP_SAMPLES  # Hz


def log_mel(samples: np.ndarray, bands: int, columns: int) -> np.ndarray:
    """Returns a spectrogram (bands, columns), as if silence followed the samples."""
    padded = np.pad(samples, (0, FFT_SAMPLES))
    padded = np.pad(padded, (FFT_SAMPLES // 2, 0), "reflect")
    frames = sliding_window_view(padded, FFT_SAMPLES)[::HOP_SAMPLES][:columns]
    hann = np.hanning(FFT_SAMPLES + 1)[:-1].astype(np.float32)
    power = np.square(np.abs(np.fft.rfft(frames * hann)))
    log_power = np.log10(np.maximum(_mel_filters(bands) @ power.T, 1e-10))

    # Whisper keeps a range of 80 dB, and scales it to about -1..1.
    floor = max(log_power.max() - 8, -10)
    mel = np.full((bands, columns), (floor + 4) / 4, np.float32)
    mel[:, : len(frames)] = (np.maximum(log_power, floor) + 4) / 4
    return mel


@cache
def _mel_filters(bands: int) -> np.ndarray:
    """Returns triangular filters (bands, frequencies), each with an area of 1."""
    log_step = np.log(6.4) / 27  # the scale is linear up to mel 15, which is 1 kHz
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2000) / log_step, bands + 2)
    corners_hz = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(log_step * (mels - 15)))
    frequencies = np.fft.rfftfreq(FFT_SAMPLES, 1 / SAMPLE_RATE)
    filters = []
    for band in range(bands):
        low, centre, high = corners_hz[band : band + 3]
        filters.append(np.interp(frequencies, [low, centre, high], [0, 2 / (high - low), 0]))
    return np.array(filters, np.float32)
