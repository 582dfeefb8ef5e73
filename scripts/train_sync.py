"""Fit the linear match between mouth movement and sound, on the training and validation speakers.

usage: python -m scripts.train_sync DATA -o r3dg/models/weights/sync.safetensors
"""

import argparse
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from r3dg.extractors.decode.frames import FrameReader
from r3dg.extractors.decode.media import probe
from r3dg.extractors.decode.sound import read_sound
from r3dg.extractors.face import mouth
from r3dg.extractors.face.active_speaker import MOUTH_RATE, standardised_changes
from r3dg.extractors.face.detection import YUNET, Detector, load_detector
from r3dg.extractors.face.tracking import Tracker
from r3dg.extractors.timing import ticks
from r3dg.formats.corpora import read_corpus

COMPONENTS, RIDGE = 4, 0.1  # chosen by leaving out one speaker at a time


def observe(path: Path, detector: Detector) -> tuple[np.ndarray, np.ndarray]:
    """The largest face's motion, and the sound's changes."""
    media = probe(path)
    slow, fast = ticks(0, media.duration, 5), ticks(0, media.duration, MOUTH_RATE)
    tracks, _ = Tracker(detector).run(slow, FrameReader(media, 1).pictures(slow, 5))
    pictures = FrameReader(media, 1).pictures(fast, MOUTH_RATE)
    mouths = mouth.watch(tracks, fast, pictures, np.concatenate(list(read_sound(media))), 0)
    rows = mouths.track_indices == np.bincount(tracks.track_indices, tracks.boxes[:, 3]).argmax()
    return standardised_changes(mouths.motion[rows]), standardised_changes(mouths.sound[rows])


def whitener(rows: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    return axes / np.sqrt(variances + RIDGE * variances.mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    args = parser.parse_args()

    detector = load_detector(YUNET.if_served())
    entries = read_corpus(args.data / "mosi-clips" / "label.csv")
    clips = [observe(entry.path, detector) for entry in entries if entry.path and entry.mode != "test"]
    motion, sound = (np.concatenate(side).astype(float) for side in zip(*clips, strict=True))
    # Canonical correlation analysis, with each component weighted by its correlation.
    a, b = whitener(motion), whitener(sound)
    left, correlations, right = np.linalg.svd(a.T @ (motion.T @ sound / len(motion)) @ b)
    match = (a @ left[:, :COMPONENTS] * correlations[:COMPONENTS]) @ (b @ right[:COMPONENTS].T).T
    save_file({"match": match.astype(np.float32)}, args.output, {"format_version": "1"})
    print("canonical correlations:", correlations[:COMPONENTS].round(2))


if __name__ == "__main__":
    main()
