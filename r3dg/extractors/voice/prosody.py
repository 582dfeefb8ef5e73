"""Hand-made audio features in the role of the paper's COVAREP: 20 MFCCs, log pitch, voicing and log energy."""

import numpy as np

from r3dg.errors import UsageError
from r3dg.extractors.timing import SAMPLE_RATE, STEP_SAMPLES, step_count

FRAME = 1024  # samples: three periods of the lowest pitch
LOW_HZ, HIGH_HZ = 60, 500


def prosody(samples: np.ndarray) -> dict[str, np.ndarray]:
    """`features` (steps, 23), as float16."""
    try:
        import librosa
    except ImportError as error:
        raise UsageError("--audio-model prosody needs librosa. In the clone, run: pip install '.[prosody]'") from error

    sound = np.pad(samples, (0, FRAME))
    mfcc = librosa.feature.mfcc(y=sound, sr=SAMPLE_RATE, n_mfcc=20, n_mels=40, n_fft=512, hop_length=STEP_SAMPLES)
    pitch, _, voicing = librosa.pyin(
        sound, fmin=LOW_HZ, fmax=HIGH_HZ, sr=SAMPLE_RATE, frame_length=FRAME, hop_length=STEP_SAMPLES, resolution=0.25
    )
    energy = librosa.feature.rms(y=sound, frame_length=512, hop_length=STEP_SAMPLES)
    rows = np.vstack([mfcc, np.nan_to_num(np.log2(pitch / LOW_HZ)), voicing, np.log(energy + 1e-5)])
    return {"features": rows.T[: step_count(len(samples))].astype(np.float16)}
