"""Computes speaker embeddings, which tell one speaker from another, with 3D-Speaker's CAM++."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from r3dg.errors import ModelError
from r3dg.extractors.speakers.clustering import unit
from r3dg.extractors.timing import SAMPLE_RATE
from r3dg.runtime.downloads import HubFile
from r3dg.runtime.network import onnx_session

SPEAKER_MODEL = HubFile(
    "csukuangfj/speaker-embedding-models",
    "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
    "0743f301363dec56491a490f6d6cbc9d67f9a3bf",
)
EMBEDDING_WIDTH = 192
BANDS, LOWEST_HZ = 80, 20
FRAME_SAMPLES, HOP_SAMPLES, FFT_SAMPLES = 400, 160, 512
PRE_EMPHASIS, WINDOW_POWER = 0.97, 0.85
MIN_SAMPLES = SAMPLE_RATE // 2  # a shorter piece is repeated
TARGET_STD = 0.1  # every piece is scaled to this, so that a quiet one stays above the filterbank's floor


class SpeakerEmbedder:
    def __init__(self, file: Path) -> None:
        try:
            self.session = onnx_session(file, 1)
            (model_input,) = self.session.get_inputs()
            takes_filterbank = len(model_input.shape) == 3 and model_input.shape[-1] == BANDS
        except Exception:  # ONNX Runtime's errors share no base
            takes_filterbank = False
        if not takes_filterbank:
            raise ModelError(f"{file} is not the voice model's ONNX file. Change --voice-model.")
        self.input_name = model_input.name

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Returns the embedding of one short piece of speech, as a unit vector."""
        samples = np.resize(samples, max(len(samples), MIN_SAMPLES))
        bands = filterbank(samples * (TARGET_STD / (samples.std() + 1e-9)))
        bands = bands - bands.mean(axis=0)
        embeddings = self.session.run(None, {self.input_name: bands[None]})[0]
        return unit(embeddings[0])


def project_embeddings(embeddings: np.ndarray, weights: dict[str, np.ndarray]) -> np.ndarray:
    """Removes what all short speech has in common, and weakens what changes with a speaker's emotion."""
    return unit((embeddings - weights["mean"]) @ weights["matrix"].astype(np.float32))


def filterbank(samples: np.ndarray) -> np.ndarray:
    """Returns log-mel energies (frames, 80), as Kaldi computes them."""
    frames = sliding_window_view(samples.astype(np.float32), FRAME_SAMPLES)[::HOP_SAMPLES]
    frames = frames - frames.mean(axis=1, keepdims=True)
    previous_samples = np.hstack([frames[:, :1], frames[:, :-1]])
    frames = frames - PRE_EMPHASIS * previous_samples
    taper = (np.hanning(FRAME_SAMPLES) ** WINDOW_POWER).astype(np.float32)
    power = np.square(np.abs(np.fft.rfft(frames * taper, FFT_SAMPLES)))
    return np.log(np.maximum(power @ _mel_filters(), np.finfo(np.float32).eps))


@cache
def _mel_filters() -> np.ndarray:
    """Returns triangular filters (frequencies, bands) on Kaldi's mel scale."""

    def mel(hertz: np.ndarray | float) -> np.ndarray:
        return np.log1p(np.divide(hertz, 700))

    corners = np.linspace(mel(LOWEST_HZ), mel(SAMPLE_RATE / 2), BANDS + 2)
    bins = mel(np.fft.rfftfreq(FFT_SAMPLES, 1 / SAMPLE_RATE))
    filters = [np.interp(bins, corners[band : band + 3], [0, 1, 0]) for band in range(BANDS)]
    return np.array(filters, np.float32).T
