"""Fit the map that takes mood and wording out of voiceprints, and leaves the person.

Short pieces of any voices have much in common, and one voice's pieces differ with its emotion. The map subtracts the
mean print, and shrinks the directions in which a speaker's own pieces scatter.

usage: python -m scripts.train_voices DATA -o r3dg/models/weights/voices.safetensors
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from benchmarks.conversations import clips_by_speaker
from r3dg.extractors.decode.media import probe
from r3dg.extractors.decode.sound import read_sound
from r3dg.extractors.speakers.embeddings import SPEAKER_MODEL, SpeakerEmbedder
from r3dg.extractors.speakers.pieces import speaker_pieces
from r3dg.extractors.speech.detection import SpeechDetector
from r3dg.extractors.timing import SAMPLE_RATE

CORPORA = ("readers", "cremad", "emodb", "nemo")
CLIPS = 16  # of each speaker
SHRINKAGE = 1.0  # of the mean variance, added in every direction


def speakers(data: Path) -> Iterator[np.ndarray]:
    """Each training speaker's prints."""
    printer, detector = SpeakerEmbedder(data / "models" / SPEAKER_MODEL.name), SpeechDetector()
    random = np.random.default_rng(0)
    for corpus in CORPORA:
        for paths in clips_by_speaker(data, corpus, ["train"]).values():
            prints = [
                printer(samples[first:past])
                for path in random.permutation(np.array(paths))[:CLIPS]
                for window, samples in detector.windows(read_sound(probe(path)))
                for first, past in ((speaker_pieces(window, samples) - window.start) * SAMPLE_RATE).round().astype(int)
            ]
            if len(prints) > 1:
                yield np.array(prints)


def fitted(by_speaker: list[np.ndarray]) -> dict[str, np.ndarray]:
    offsets = np.concatenate([prints - prints.mean(axis=0) for prints in by_speaker])
    variances, directions = np.linalg.eigh(offsets.T @ offsets / len(offsets))
    matrix = directions / np.sqrt(variances / variances.mean() + SHRINKAGE)
    mean = np.mean([prints.mean(axis=0) for prints in by_speaker], axis=0)
    return {"mean": mean.astype(np.float32), "matrix": np.ascontiguousarray(matrix, np.float16)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    args = parser.parse_args()
    save_file(fitted(list(speakers(args.data))), args.output)
