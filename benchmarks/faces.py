"""The face encoder on FER+, and how often the right face is chosen among two.

Pairs come from the test speakers of mosi-clips, on whom the mouth-to-sound match was not fitted.

usage: python -m benchmarks.faces DATA
"""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import r3dg
from benchmarks.common import fitted, frames_of, mosi, run_parts, share, sound_of
from r3dg.extractors.face.encoder import FaceEncoder
from r3dg.models.checkpoint import WEIGHTS_DIR
from r3dg.runtime.compute import Compute
from scripts.synthetic import RATE, swaying, write
from scripts.train_face import read_split

PAIRS, FPS, MAX_SECONDS = 104, 30, 6
HALF = 400, 360
ZOOMS = (1.0, 0.7), (0.7, 1.0)  # the talker's and the other's


def expressions(data: Path, work: Path) -> None:
    crops, votes = (tensor.numpy() for tensor in read_split(data, "test"))
    weights = WEIGHTS_DIR / "face.safetensors"
    head, features = load_file(weights), FaceEncoder(str(weights), Compute.choose())(crops).astype(np.float32)
    share("FER+ test", (features @ head["fc.weight"].T + head["fc.bias"]).argmax(axis=1) == votes.argmax(axis=1))


def pairs(data: Path, folder: Path, *, silent: bool) -> Iterator[tuple[Path, bool]]:
    """Each video, and whether the talker is on the left."""
    clips = [(entry, sound_of(entry.path)) for entry in mosi(data) if entry.mode == "test"]
    random = np.random.default_rng(0)
    order = np.resize(random.permutation(len(clips)), PAIRS)
    for number, (index, (left, zooms)) in enumerate(
        zip(order, list(product((True, False), ZOOMS)) * PAIRS, strict=False)
    ):
        talker, sound = clips[index]
        sound = sound[: MAX_SECONDS * RATE]
        others = [entry for entry, own in clips if entry.video_id != talker.video_id and len(own) >= len(sound)]
        other, seconds = others[random.integers(len(others))], len(sound) / RATE
        beside = frames_of(other.path, seconds, FPS)
        beside = swaying(next(beside), seconds, FPS) if silent else beside
        frames = (
            np.hstack(
                [fitted(image, *HALF, zoom) for image, zoom in zip(images, zooms, strict=True)][:: 1 if left else -1]
            )
            for images in zip(frames_of(talker.path, seconds, FPS), beside, strict=False)
        )
        path = folder / f"{number}.mp4"
        yield path if path.exists() else write(path, frames, sound, fps=FPS), left


def speakers(data: Path, work: Path) -> None:
    for name, silent in (("both-talking", False), ("silent-listener", True)):
        sides = dict(pairs(data, work / name, silent=silent))
        rows = r3dg.run(sides, segment="whole")
        right = np.array(
            [
                bool(r.face_box) and (r.face_box.x + r.face_box.width / 2 < HALF[0]) == left
                for r, left in zip(rows, sides.values(), strict=True)
            ]
        )
        share(f"Right face, {name}", right)
        share("  of those not flagged", right[[not {"speaker_uncertain", "no_face"} & set(row.flags) for row in rows]])


if __name__ == "__main__":
    run_parts(__doc__, expressions, speakers)
