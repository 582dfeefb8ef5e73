"""Hand-made audio features in the role of the paper's COVAREP: 20 MFCCs, log pitch, voicing and log energy."""

import numpy as np

from r3dg.errors import UsageError
from r3dg.extractors.timing import SAMPLE_RATE, STEP_SAMPLES, step_count

PITCH_FRAME_SAMPLES = 1024  # three periods of the lowest pitch
LOW_HZ, HIGH_HZ = 60, 500


def prosody(samples: np.ndarray) -> dict[str, np.ndarray]:
    """Returns `features` (steps, 23), as float16."""
    try:
        import librosa
    except ImportError as error:
        raise UsageError("--audio-model prosody needs librosa. In the clone, run: pip install '.[prosody]'") from error

    sound = np.pad(samples, (0, PITCH_FRAME_SAMPLES))
    mfcc = librosa.feature.mfcc(y=sound, sr=SAMPLE_RATE, n_mfcc=20, n_mels=40, n_fft=512, hop_length=STEP_SAMPLES)
    pitch, _, voicing = librosa.pyin(
        sound,
        fmin=LOW_HZ,
        fmax=HIGH_HZ,
        sr=SAMPLE_RATE,
        frame_length=PITCH_FRAME_SAMPLES,
        hop_length=STEP_SAMPLES,
        resolution=0.25,
    )
    energy = librosa.feature.rms(y=sound, frame_length=512, hop_length=STEP_SAMPLES)
    log_pitch = np.nan_to_num(np.log2(pitch / LOW_HZ))  # zero where there is no pitch
    features = np.vstack([mfcc, log_pitch, voicing, np.log(energy + 1e-5)]).T
    return {"features": features[: step_count(len(samples))].astype(np.float16)}
