"""Builds recordings for the example, the tests and the benchmarks."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

RATE = 16_000  # Hz
VOICES, WOMAN, MAN = "rhasspy/piper-voices", "ljspeech", "john"
FACE = 115, 62, 90, 115  # the portrait's face: x, y, width, height
LIPS = 159, 150  # the point between them


@cache
def _voice(name: str) -> Any:
    from r3dg.runtime.downloads import downloading  # noqa: I001 (first, to switch ONNX Runtime's telemetry off)
    from huggingface_hub import hf_hub_download
    from piper_tts import PiperVoice

    file = f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
    with downloading(VOICES, f"the voice {name}"):
        files = [hf_hub_download(VOICES, file + suffix) for suffix in ("", ".json")]
    return PiperVoice.load(*files)


@cache
def speak(text: str, voice: str = WOMAN) -> np.ndarray:
    """One of Piper's voices, without its random variation."""
    from piper_tts import SynthesisConfig

    pieces = list(_voice(voice).synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0, volume=0.7)))
    sound = np.concatenate([np.pad(piece.audio_float_array, (0, piece.sample_rate // 5)) for piece in pieces])
    return resampled(sound, pieces[0].sample_rate, RATE)


def resampled(sound: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    frame = av.AudioFrame.from_ndarray(sound[None].astype(np.float32), "fltp", "mono")
    frame.sample_rate, resampler = rate, av.AudioResampler("fltp", "mono", new_rate)
    return np.concatenate([part.to_ndarray()[0] for part in resampler.resample(frame) + resampler.resample(None)])


def silence(seconds: float) -> np.ndarray:
    return np.zeros(round(seconds * RATE), np.float32)


def call(lines: Sequence[str], pause: float = 0.3) -> np.ndarray:
    """A woman and a man take turns, each on a channel of their own: (2, samples)."""
    turns = []
    for number, line in enumerate(lines):
        sound = np.concatenate([silence(pause), speak(line, (WOMAN, MAN)[number % 2])])
        turns.append(np.outer(np.eye(2, dtype=np.float32)[number % 2], sound))
    return np.hstack(turns)


def music(seconds: float, seed: int = 0) -> np.ndarray:
    """Plucked chords with a drum, a new one on every beat."""
    random, time = np.random.default_rng(seed), np.arange(RATE // 2) / RATE
    beats = []
    for _ in range(round(2 * seconds)):
        notes = 110 * 2 ** ((random.choice([0, 2, 4, 5, 7, 9]) + np.array([0, 12, 16, 19])) / 12)
        tone = sum(np.sin(2 * np.pi * k * note * time) / k for note in notes for k in range(1, 6))
        beats.append(0.06 * tone * np.exp(-4 * time) + 0.2 * random.normal(size=len(time)) * np.exp(-40 * time))
    return np.concatenate(beats).astype(np.float32)


@cache
def portrait() -> np.ndarray:
    """NASA's public-domain photograph that scikit-image ships, 320×240 RGB."""
    from skimage import data

    return np.ascontiguousarray(data.astronaut()[:240, 64:384])


def talking(sound: np.ndarray, fps: float) -> Iterator[np.ndarray]:
    """The portrait, with a jaw that drops as far as the sound is loud."""
    y, x = np.mgrid[:240, :320].astype(np.float32)
    across, below = x - LIPS[0], y - LIPS[1] + (x - LIPS[0]) ** 2 / 48
    jaw = np.exp(-((across / 24) ** 4)) * (below > 0) * np.exp(-((below / 42) ** 4))
    loudest = np.abs(sound).max() or 1
    for centre in np.arange(0, len(sound) / RATE, 1 / fps) * RATE:
        level = sound[max(0, int(centre) - 400) : int(centre) + 800].std() / loudest
        drop = np.float32(min(6, 28 * level)) * jaw
        frame = cv2.remap(portrait(), x, y - drop, cv2.INTER_LINEAR)
        gap = cv2.GaussianBlur(((below > 0) & (below < drop) & (np.abs(across) < 17)).astype(np.float32), (3, 3), 0)
        yield (frame + gap[..., None] * (np.array([60, 20, 25]) - frame)).astype(np.uint8)


def swaying(image: np.ndarray, seconds: float, fps: float) -> Iterator[np.ndarray]:
    """A silent listener: one picture that nods, tilts and leans, with sensor noise."""
    height, width = image.shape[:2]
    noise = np.random.default_rng(0).normal(0, 2, (7, *image.shape)).astype(np.float32)
    for index, time in enumerate(np.arange(0, seconds, 1 / fps)):
        warp = cv2.getRotationMatrix2D((width / 2, height), 4 * np.sin(2 * time), 1 + 0.03 * np.sin(3 * time))
        warp[1, 2] += height / 45 * np.sin(5 * time)
        moved = cv2.warpAffine(image, warp, (width, height), borderMode=cv2.BORDER_REFLECT)
        yield (moved + noise[index % 7]).clip(0, 255).astype(np.uint8)


def write(
    path: Path,
    frames: Iterable[np.ndarray] | None = None,
    *sounds: np.ndarray,
    fps: int = 15,
    times: Iterable[float] | None = None,
    codec: str = "libx264",
    pixel_format: str = "yuv420p",
    video: dict[str, Any] | None = None,
    rotation: tuple[int, bool] | None = None,
    audio_codec: str = "aac",
    audio_rate: int = RATE,
    layout: str = "mono",
    audio_start: float = 0,
    start: float = 0,
    options: dict[str, str] | None = None,
) -> Path:
    """`frames` are RGB, shown at `times` or at `fps`. Each sound, (samples,) or (channels, samples), is a track.

    `video` sets attributes of the encoder; `rotation` is a tag's degrees and mirroring; `options` go to the muxer.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    pictures, moments = iter(frames or ()), iter(times) if times is not None else None
    with av.open(str(path), "w", options=options) as container:
        picture, unit = next(pictures, None), Fraction(1, 1000 if moments else fps)
        if picture is not None:
            stream = container.add_stream(codec, fps, options={"preset": "veryfast"} if codec == "libx264" else {})
            encoder = stream.codec_context
            encoder.height, encoder.width, encoder.pix_fmt = *picture.shape[:2], pixel_format
            stream.codec_context.time_base = unit
            for name, value in (video or {}).items():
                setattr(stream.codec_context, name, value)
            if rotation:
                stream.set_display_rotation(rotation[0], hflip=rotation[1])
        tracks = [container.add_stream(audio_codec, audio_rate, layout=layout) for _ in sounds]
        index, second = 0, 0
        while picture is not None or any(sound.shape[-1] > second * RATE for sound in sounds):
            for track, sound in zip(tracks, sounds, strict=True):
                if (piece := np.atleast_2d(sound)[:, second * RATE : (second + 1) * RATE]).size:
                    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(piece, np.float32), "fltp", layout)
                    frame.sample_rate, frame.time_base = RATE, Fraction(1, RATE)
                    frame.pts = round((start + audio_start + second) * RATE)
                    container.mux(track.encode(frame))
            second += 1
            while picture is not None and index < second * fps:
                image = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
                image = image.reformat(format=pixel_format, dst_color_range=stream.codec_context.color_range)
                image.pts, image.time_base = round((start + (next(moments) if moments else index / fps)) / unit), unit
                container.mux(stream.encode(image))
                picture, index = next(pictures, None), index + 1
        for each in container.streams:
            container.mux(each.encode(None))
    return path
