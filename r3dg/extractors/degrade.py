"""Sound and faces as a worse room, microphone, line or camera would have recorded them. Times do not move."""

import av
import cv2
import numpy as np

from r3dg.extractors.timing import SAMPLE_RATE

TELEPHONE_HZ = 300, 3400
OPUS_DELAY_SAMPLES = 104  # the encoder's look-ahead of 6.5 ms


def degraded_sound(samples: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Through a random microphone, and at least one of a room, noise, a noise gate, a telephone line and a codec."""
    chosen = random.random(5) < (0.35, 0.4, 0.2, 0.3, 0.2)
    chosen[random.integers(5)] |= not chosen.any()
    room, noise, gate, line, codec = chosen
    if room:
        samples = reverberant(samples, random, random.uniform(0.2, 0.9), direct_db=random.uniform(-3, 12))
    if noise:
        samples = noisy(samples, random, snr_db=random.uniform(8, 30))
    gains_db = np.cumsum(random.normal(0, 3, 7))  # an octave apart
    samples = _filtered(samples, np.geomspace(125, 8000, 7), gains_db - gains_db.mean())
    if gate:
        samples = _gated(samples, random.uniform(0.05, 0.2))
    if line:
        samples = telephone(samples)
    if codec:
        samples = through_opus(samples, int(random.integers(8000, 16000)))
    return samples


def _filtered(samples: np.ndarray, hertz: np.ndarray, gains_db: np.ndarray) -> np.ndarray:
    size = len(samples) + SAMPLE_RATE // 10  # room for the filter's tails
    gains = 10 ** (np.interp(np.fft.rfftfreq(size, 1 / SAMPLE_RATE), hertz, gains_db) / 20)
    return np.fft.irfft(np.fft.rfft(samples, size) * gains, size)[: len(samples)].astype(np.float32)


def _gated(samples: np.ndarray, share: float) -> np.ndarray:
    """Silent before and after the sound reaches this share of its peak, as calls and edited recordings are."""
    loud = np.flatnonzero(np.abs(samples) >= share * np.abs(samples).max())
    return np.pad(samples[loud[0] : loud[-1] + 1], (loud[0], len(samples) - loud[-1] - 1))


def telephone(samples: np.ndarray) -> np.ndarray:
    low, high = TELEPHONE_HZ
    return _filtered(samples, np.array([low / 2, low, high, high + 500]), np.array([-40, 0, 0, -60]))


def noisy(samples: np.ndarray, random: np.random.Generator, *, snr_db: float) -> np.ndarray:
    """With noise of a colour between white and brown."""
    octaves, fall_db = np.arange(8), random.uniform(0, 6)
    noise = _filtered(random.standard_normal(len(samples)), 62.5 * 2.0**octaves, -fall_db * octaves)
    return (samples + noise * samples.std() / (noise.std() + 1e-9) * 10 ** (-snr_db / 20)).astype(np.float32)


def reverberant(samples: np.ndarray, random: np.random.Generator, seconds: float, *, direct_db: float) -> np.ndarray:
    """In a room whose echo falls by 60 dB in `seconds`, and is `direct_db` below the direct sound."""
    count = round(seconds * SAMPLE_RATE)
    response = random.standard_normal(count) * np.logspace(0, -3, count)
    response *= 10 ** (-direct_db / 20) / np.linalg.norm(response)
    response[0] = 1
    size = len(samples) + count
    spectrum = np.fft.rfft(samples, size) * np.fft.rfft(response / np.linalg.norm(response), size)
    return np.fft.irfft(spectrum, size)[: len(samples)].astype(np.float32)


def through_opus(samples: np.ndarray, bit_rate: int) -> np.ndarray:
    encoder, decoder = av.CodecContext.create("libopus", "w"), av.CodecContext.create("libopus", "r")
    assert isinstance(encoder, av.AudioCodecContext) and isinstance(decoder, av.AudioCodecContext)
    encoder.sample_rate, encoder.layout, encoder.format, encoder.bit_rate = SAMPLE_RATE, "mono", "flt", bit_rate
    decoder.layout = "mono"
    gain = np.float32(0.5 / max(np.abs(samples).max(), 1e-6))
    frame = av.AudioFrame.from_ndarray(np.pad(samples * gain, (0, SAMPLE_RATE // 10))[None], "flt", "mono")
    frame.sample_rate, resampler = SAMPLE_RATE, av.AudioResampler("flt", "mono", SAMPLE_RATE)
    pieces = [
        piece.to_ndarray()[0]
        for packet in encoder.encode(frame) + encoder.encode(None)
        for decoded in decoder.decode(packet)
        for piece in resampler.resample(decoded)
    ]
    return np.concatenate(pieces)[OPUS_DELAY_SAMPLES : OPUS_DELAY_SAMPLES + len(samples)] / gain


def degraded_crops(crops: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Grey crops (N, S, S): dim or washed out, as HDR is without tone mapping, and blurred and grainy."""
    washed_out = random.random() < 0.5
    black, white = (random.uniform(50, 90), random.uniform(150, 200)) if washed_out else (0, random.uniform(60, 140))
    blur = random.uniform(0.3, 2)
    shades = np.stack([cv2.GaussianBlur(crop, (0, 0), blur) for crop in crops]) / 255
    shades = black + (white - black) * shades ** random.uniform(0.7, 1.4)
    return (shades + random.normal(0, random.uniform(0, 4), crops.shape)).clip(0, 255).astype(np.uint8)
