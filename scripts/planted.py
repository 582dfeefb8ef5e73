"""A task with a known answer, as an MMSA pickle: the text says whether a short audio or a short face event counts.

Each event is up or down at random, so without the modality that counts, a model can only guess.

In the crowded form, both streams hold an event of each of six colours, and the text names the colour that counts.

usage: python -m scripts.planted FILE.pkl
"""

import pickle
import sys
from pathlib import Path

import numpy as np

TEXTS = "listen to the voice", "look at the face"
COLOURS = "red", "green", "blue", "white", "black", "brown"
WORDS = " ".join([*TEXTS, *COLOURS])
SIZES = {"train": 1200, "valid": 200, "test": 600}
SHAPES = {"audio": (40, 8), "vision": (20, 6)}
EVENT_SHARE, EVENT_SIZE = 10, 3.0  # a tenth of the steps, at 3 deviations of the noise
CROWDED_STEPS = 5  # of each event


def write(path: Path) -> Path:
    random, content = np.random.default_rng(0), {"classes": ["down", "up"]}
    for mode, count in SIZES.items():
        counts, ups = random.integers(2, size=count), random.integers(2, size=(2, count))
        split = {"raw_text": np.array(TEXTS)[counts], "regression_labels": ups[counts, np.arange(count)]}
        for (key, (steps, width)), directions in zip(SHAPES.items(), 2 * ups - 1, strict=True):
            split[key], length = random.standard_normal((count, steps, width), np.float32), steps // EVENT_SHARE
            for rows, direction in zip(split[key], directions, strict=True):
                start = random.integers(steps - length + 1)
                rows[start : start + length, :3] += EVENT_SIZE * direction
        content[mode] = split
    path.write_bytes(pickle.dumps(content))
    return path


def write_crowded(path: Path) -> Path:
    """An event's colour and its direction lie in separate features, so only the right moment tells the answer."""
    random, content = np.random.default_rng(0), {"classes": ["down", "up"]}
    for mode, count in SIZES.items():
        named, ups = random.integers(len(COLOURS), size=count), random.integers(2, size=(count, len(COLOURS)))
        split = {"raw_text": np.array(COLOURS)[named], "regression_labels": ups[np.arange(count), named]}
        for key in SHAPES:
            order = np.argsort(random.random(ups.shape), axis=1)
            directions = 2 * np.take_along_axis(ups, order, axis=1)[..., None] - 1
            events = np.concatenate([np.eye(len(COLOURS))[order], directions], axis=2).repeat(CROWDED_STEPS, axis=1)
            split[key] = (EVENT_SIZE * events + random.standard_normal(events.shape)).astype(np.float32)
        content[mode] = split
    path.write_bytes(pickle.dumps(content))
    return path


if __name__ == "__main__":
    write(Path(sys.argv[1]))
