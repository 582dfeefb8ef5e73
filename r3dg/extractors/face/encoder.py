"""Computes the features of face crops with ResNet18."""

from functools import partial
from typing import Any

import numpy as np

from r3dg.errors import ModelError, first_line
from r3dg.runtime import hub, network
from r3dg.runtime.compute import Compute

CROP_PIXELS = 96  # a side
FACE_FEATURES = 512
CPU_BATCH, CUDA_BATCH = 8, 512  # crops


class FaceEncoder:
    """`weights` is a file from `scripts/train_face.py`, or an ImageNet ResNet18 on the hub."""

    def __init__(self, weights: str, compute: Compute) -> None:
        blueprint = network.Blueprint(
            "face",
            hub.identity(weights),
            partial(_build_network, weights),
            example=[np.zeros((CPU_BATCH, CROP_PIXELS, CROP_PIXELS), np.uint8)],
            free_axes=[(0,)],
            budget=CUDA_BATCH * CROP_PIXELS**2,
            exact_on_gpu=True,  # neighbouring frames are so alike that half precision changes how R3DG ranks them
            typical=_calibration_crops,
        )
        self.network = network.load(blueprint, compute)

    def __call__(self, crops: np.ndarray) -> np.ndarray:
        """Turns one or more grey crops (N, 96, 96) into float16 features (N, 512)."""
        return self.network(crops)[0].astype(np.float16)


def _calibration_crops() -> np.ndarray:
    """Returns random light and shade of every size. For setting 8-bit ranges, they serve as well as real faces do."""
    import cv2

    random = np.random.default_rng(0)
    crops = []
    for side in (4, 6, 8, 12, 16, 24) * 10:
        contrast = random.uniform(30, 110)
        coarse = random.normal(128, contrast, (side, side))
        crops.append(cv2.resize(coarse, (CROP_PIXELS, CROP_PIXELS), interpolation=cv2.INTER_CUBIC))
    return np.clip(crops, 0, 255).astype(np.uint8)


def _build_network(weights: str) -> Any:
    from r3dg.extractors.face.resnet import FaceNetwork

    source = hub.fetch(weights)
    is_tuned = source.is_file()  # a model from the hub is a folder
    try:
        return FaceNetwork(source if is_tuned else source / "model.safetensors", soften=is_tuned)
    except Exception as error:  # a foreign file fails in many ways
        raise ModelError(f"{weights} holds no ResNet18 ({first_line(error)}). Change --face-weights.") from error
