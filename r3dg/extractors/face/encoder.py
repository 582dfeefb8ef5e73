"""Face crops to ResNet18 features."""

from functools import partial
from typing import Any

import numpy as np

from r3dg.errors import ModelError, first_line
from r3dg.runtime import hub, network
from r3dg.runtime.compute import Compute

CROP = 96  # pixels a side
FEATURES = 512
CPU_BATCH, CUDA_BATCH = 8, 512


class FaceEncoder:
    """`weights` is a file from `scripts/train_face.py`, or an ImageNet ResNet18 on the hub."""

    def __init__(self, weights: str, compute: Compute) -> None:
        example, build = [np.zeros((CPU_BATCH, CROP, CROP), np.uint8)], partial(_network, weights)
        identity, budget = hub.identity(weights), CUDA_BATCH * CROP**2
        blueprint = network.Blueprint(
            *("face", identity, build, example, [(0,)], budget),
            exact_on_gpu=True,  # neighbouring frames are so alike that half precision changes how R3DG ranks them
            typical=_blots,
        )
        self.network = network.load(blueprint, compute)

    def __call__(self, crops: np.ndarray) -> np.ndarray:
        """Grey crops (N, 96, 96), N > 0, to (N, 512) float16."""
        return self.network(crops)[0].astype(np.float16)


def _blots() -> np.ndarray:
    """Random light and shade of every size. As ranges for 8 bits, they serve as well as real faces do."""
    import cv2

    random = np.random.default_rng(0)
    coarse = [random.normal(128, random.uniform(30, 110), (side, side)) for side in (4, 6, 8, 12, 16, 24) * 10]
    pictures = [cv2.resize(picture, (CROP, CROP), interpolation=cv2.INTER_CUBIC) for picture in coarse]
    return np.clip(pictures, 0, 255).astype(np.uint8)


def _network(weights: str) -> Any:
    from r3dg.extractors.face.resnet import FaceNetwork

    source = hub.fetch(weights)
    try:
        return FaceNetwork(source if source.is_file() else source / "model.safetensors", soften=source.is_file())
    except Exception as error:  # a foreign file fails in many ways
        raise ModelError(f"{weights} holds no ResNet18 ({first_line(error)}). Change --face-weights.") from error
