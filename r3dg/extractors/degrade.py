"""Data augmentation: sound and faces as worse equipment would have recorded them. No event moves in time."""

import av
import cv2
import numpy as np

from r3dg.extractors.timing import SAMPLE_RATE

EFFECT_PROBABILITIES = 0.35, 0.4, 0.2, 0.3, 0.2  # of a room, noise, a noise gate, a telephone line and a codec
TELEPHONE_HZ = 300, 3400
OPUS_DELAY_SAMPLES = 104  # the encoder's look-ahead of 6.5 ms


def degraded_sound(samples: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Applies a random microphone, and at least one of a room, noise, a noise gate, a telephone line and a codec."""
    chosen = random.random(len(EFFECT_PROBABILITIES)) < EFFECT_PROBABILITIES
    fallback = random.integers(len(EFFECT_PROBABILITIES))
    if not chosen.any():
        chosen[fallback] = True
    room, noise, gate, line, codec = chosen
    if room:
        samples = reverberant(samples, random, random.uniform(0.2, 0.9), direct_db=random.uniform(-3, 12))
    if noise:
        samples = noisy(samples, random, snr_db=random.uniform(8, 30))
    samples = _through_random_microphone(samples, random)
    if gate:
        samples = _gated(samples, random.uniform(0.05, 0.2))
    if line:
        samples = telephone(samples)
    if codec:
        samples = through_opus(samples, int(random.integers(8000, 16000)))
    return samples


def _through_random_microphone(samples: np.ndarray, random: np.random.Generator) -> np.ndarray:
    octaves_hz = np.geomspace(125, 8000, 7)
    gains_db = np.cumsum(random.normal(0, 3, len(octaves_hz)))
    return _filtered(samples, octaves_hz, gains_db - gains_db.mean())


def _filtered(samples: np.ndarray, hertz: np.ndarray, gains_db: np.ndarray) -> np.ndarray:
    """Applies a gain at each of these frequencies, and interpolates between them."""
    size = len(samples) + SAMPLE_RATE // 10  # room for the filter's tails
    gains = 10 ** (np.interp(np.fft.rfftfreq(size, 1 / SAMPLE_RATE), hertz, gains_db) / 20)
    return np.fft.irfft(np.fft.rfft(samples, size) * gains, size)[: len(samples)].astype(np.float32)


def _gated(samples: np.ndarray, share: float) -> np.ndarray:
    """Silences both ends, up to where the sound reaches this share of its peak, as in calls and edited recordings."""
    loud = np.flatnonzero(np.abs(samples) >= share * np.abs(samples).max())
    first, past = loud[0], loud[-1] + 1
    return np.pad(samples[first:past], (first, len(samples) - past))


def telephone(samples: np.ndarray) -> np.ndarray:
    """Keeps only the frequencies that a telephone line carries."""
    low, high = TELEPHONE_HZ
    return _filtered(samples, np.array([low / 2, low, high, high + 500]), np.array([-40, 0, 0, -60]))


def noisy(samples: np.ndarray, random: np.random.Generator, *, snr_db: float) -> np.ndarray:
    """Adds noise of a colour between white and brown."""
    octaves = np.arange(8)
    fall_db = random.uniform(0, 6)  # per octave
    noise = _filtered(random.standard_normal(len(samples)), 62.5 * 2.0**octaves, -fall_db * octaves)
    equally_loud_noise = noise * samples.std() / (noise.std() + 1e-9)
    return (samples + equally_loud_noise * 10 ** (-snr_db / 20)).astype(np.float32)


def reverberant(samples: np.ndarray, random: np.random.Generator, seconds: float, *, direct_db: float) -> np.ndarray:
    """Adds a room's echo, which falls by 60 dB in `seconds`, and is `direct_db` below the direct sound."""
    count = round(seconds * SAMPLE_RATE)
    response = random.standard_normal(count) * np.logspace(0, -3, count)
    response *= 10 ** (-direct_db / 20) / np.linalg.norm(response)
    response[0] = 1
    size = len(samples) + count
    spectrum = np.fft.rfft(samples, size) * np.fft.rfft(response / np.linalg.norm(response), size)
    return np.fft.irfft(spectrum, size)[: len(samples)].astype(np.float32)


def through_opus(samples: np.ndarray, bit_rate: int) -> np.ndarray:
    """Encodes the sound with Opus, and decodes it again."""
    encoder = av.CodecContext.create("libopus", "w")
    decoder = av.CodecContext.create("libopus", "r")
    assert isinstance(encoder, av.AudioCodecContext) and isinstance(decoder, av.AudioCodecContext)
    encoder.sample_rate = SAMPLE_RATE
    encoder.layout = "mono"
    encoder.format = "flt"
    encoder.bit_rate = bit_rate
    decoder.layout = "mono"
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)

    gain = np.float32(0.5 / max(np.abs(samples).max(), 1e-6))
    padded = np.pad(samples * gain, (0, SAMPLE_RATE // 10))
    frame = av.AudioFrame.from_ndarray(padded[None], "flt", "mono")
    frame.sample_rate = SAMPLE_RATE
    pieces = [
        piece.to_ndarray()[0]
        for packet in encoder.encode(frame) + encoder.encode(None)
        for decoded in decoder.decode(packet)
        for piece in resampler.resample(decoded)
    ]
    return np.concatenate(pieces)[OPUS_DELAY_SAMPLES : OPUS_DELAY_SAMPLES + len(samples)] / gain


def degraded_crops(crops: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Makes grey face crops (N, side, side) blurred, grainy, and either washed out or dim."""
    if random.random() < 0.5:  # washed out, as HDR is without tone mapping
        black, white = random.uniform(50, 90), random.uniform(150, 200)
    else:
        black, white = 0, random.uniform(60, 140)
    blur = random.uniform(0.3, 2)
    shades = np.stack([cv2.GaussianBlur(crop, (0, 0), blur) for crop in crops]) / 255
    gamma = random.uniform(0.7, 1.4)
    shades = black + (white - black) * shades**gamma
    grain = random.normal(0, random.uniform(0, 4), crops.shape)
    return (shades + grain).clip(0, 255).astype(np.uint8)
