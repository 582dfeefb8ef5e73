"""What is taken from a picture at a face's box: a grey square for the networks, and the person's colours."""

import cv2
import numpy as np

from r3dg.extractors.face.encoder import CROP_PIXELS

# Hair, face and clothes: left, top, right and bottom, in box sizes from the box's corner.
APPEARANCE_REGIONS = ((0.1, -0.2, 0.9, 0.15), (0.15, 0.25, 0.85, 0.9), (-0.2, 1.15, 1.2, 1.7))
# For Y, Cr and Cb. A colour outside the range counts as the nearest one inside.
COLOUR_BINS = (6, 10, 10)
LOWEST_COLOUR, HIGHEST_COLOUR = (0, 98, 83), (255, 177, 162)
HISTOGRAM_RANGES = [0, 256, 98, 178, 83, 163]  # the same, as OpenCV takes them


def square_crop(grey: np.ndarray, box: np.ndarray, size: int = CROP_PIXELS) -> np.ndarray:
    """Returns the square around a box, `size` pixels a side. The image's edge repeats where the square leaves it."""
    side = max(2, round(float(box[2:].max())))
    last_pixel = np.array(grey.shape[::-1]) - 1
    centre = (box[:2] + box[2:] / 2 - 0.5).clip(0, last_pixel)
    square = cv2.getRectSubPix(grey, (side, side), centre.tolist())
    interpolation = cv2.INTER_AREA if side > size else cv2.INTER_LINEAR
    return cv2.resize(square, (size, size), interpolation=interpolation)


def region_edges(box: np.ndarray, region: tuple[float, ...]) -> np.ndarray:
    """Returns the left, top, right and bottom, in pixels, of a region that is given in box sizes."""
    corner, size = box[:2], box[2:]
    return np.tile(corner, 2) + np.tile(size, 2) * region


def appearance_at(bgr: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Returns a colour histogram for each of `APPEARANCE_REGIONS`, or zeros for one that is out of the picture."""
    histograms = np.zeros((len(APPEARANCE_REGIONS), np.prod(COLOUR_BINS)), np.float32)
    for index, region in enumerate(APPEARANCE_REGIONS):
        left, top, right, bottom = region_edges(box, region).round().clip(0).astype(int)
        patch = bgr[top:bottom, left:right]
        if min(patch.shape[:2]) >= 2:
            colours = cv2.cvtColor(cv2.resize(patch, (24, 24)), cv2.COLOR_BGR2YCrCb)
            colours = colours.clip(LOWEST_COLOUR, HIGHEST_COLOUR).astype(np.uint8)
            counts = cv2.calcHist([colours], [0, 1, 2], None, COLOUR_BINS, HISTOGRAM_RANGES)
            histograms[index] = np.ravel(counts) / counts.sum()
    return histograms
