"""How mouths move, apart from their heads, and how the sound changes at the same moments."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import cv2
import numpy as np

from r3dg.extractors.face.people import Tracks
from r3dg.extractors.face.talker import MOUTH_RATE, Mouths
from r3dg.extractors.face.tracking import crops_at
from r3dg.extractors.mel import HOP, MEL_RATE, log_mel

if TYPE_CHECKING:
    from r3dg.extractors.decode.frames import Picture

SIZE = 48  # pixels a side
MOTION_FEATURES = 36
GRID_COLUMNS, GRID_ROWS = 3, 5
FLAT_CROP, FLAT_FACE = 5, 2  # grey levels added to a contrast, so that a dark picture's noise is not blown up
EYE_NOISE_SHARE = 0.4  # noise shows around the eyes too, so this much of their change is taken off the mouth's
FIT_LIMITS = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-4
BOX_SMOOTHING, BOX_REACH = 0.25, 0.25  # seconds
SOUND_LAGS = np.arange(-2, 4) / MOUTH_RATE  # lips move before they are heard

_rows, _columns = np.mgrid[:SIZE, :SIZE].astype(np.float32)
_GRID = np.stack([_columns, _rows], axis=-1)
_AFFINE = np.dstack([_GRID, np.ones_like(_rows)])
# Regions of a crop, as rows and columns.
_UPPER = np.s_[13:30, 11:38]  # eyes and nose
_LOWER = np.s_[28:48, 12:36]  # mouth and jaw
_LIPS = np.s_[31:45, 15:33]
_SKIN = np.s_[12:44, 12:36]  # without hair and background
_FACE = np.s_[12:46, 10:38]  # what is laid on the next crop; the next two are parts of it
_MOUTH_OF_FACE, _EYES_OF_FACE = np.s_[18:33, 5:23], np.s_[:17, 3:25]
_FIT_UPPER = np.linalg.pinv(_AFFINE[_UPPER].reshape(-1, 3))


def motion(crops: Sequence[np.ndarray]) -> np.ndarray:
    """(crops, 36): each 48 px crop's change from the one before, on a 5×3 grid over the lower face.

    The columns are 15 vertical flows, 5 widenings, 15 changes of brightness and the change of the lips' contrast.
    """
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    flow.setFinestScale(0)
    features = np.zeros((len(crops), MOTION_FEATURES), np.float32)
    for row, before, after in zip(features[1:], crops, crops[1:], strict=False):
        moved = flow.calc(before, after, None)  # type: ignore[call-overload]
        head = _AFFINE @ (_FIT_UPPER @ moved[_UPPER].reshape(-1, 2))  # eyes and nose move as one piece
        steadied = cv2.remap(after, _GRID + head, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
        change = (steadied.astype(np.float32) - before) / np.float32(before[_SKIN].std() + FLAT_CROP)
        cells = cv2.resize(
            np.dstack([moved - head, change])[_LOWER], (GRID_COLUMNS, GRID_ROWS), interpolation=cv2.INTER_AREA
        )
        contrast = np.log((steadied[_LIPS].std() + 1) / (before[_LIPS].std() + 1))
        sideways, downwards, brightening = cells.transpose(2, 0, 1)
        row[:] = *downwards.ravel(), *(sideways[:, 0] - sideways[:, -1]), *brightening.ravel(), contrast
    return features


def activity(tracks: Tracks, crops: np.ndarray) -> np.ndarray:
    """For each row, how much the mouth changed since the track's row before; NaN where that is unknown."""
    small = [
        cv2.GaussianBlur(cv2.resize(crop, (SIZE, SIZE), interpolation=cv2.INTER_AREA).astype(np.float32), (0, 0), 0.8)
        for crop in crops
    ]
    changes = np.full(len(crops), np.nan, np.float32)
    for row in np.flatnonzero(np.diff(tracks.owners) == 0) + 1:
        with suppress(cv2.error):  # the head moved too far to be laid on its earlier self
            changes[row] = _mouth_change(small[row - 1], small[row])
    return changes


def _mouth_change(before: np.ndarray, after: np.ndarray) -> float:
    """What is left at the mouth once the faces are laid on each other, in units of the face's contrast."""
    face, shift = before[_FACE], np.array([[1, 0, _FACE[1].start], [0, 1, _FACE[0].start]], np.float32)
    _, warp = cv2.findTransformECC(face, after, shift, cv2.MOTION_AFFINE, FIT_LIMITS, None, 1)  # type: ignore[call-overload]
    laid = cv2.warpAffine(
        after, warp, face.shape[::-1], None, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
    )
    change = (laid - laid.mean()) / (laid.std() + FLAT_FACE) - (face - face.mean()) / (face.std() + FLAT_FACE)
    return float(change[_MOUTH_OF_FACE].std() - EYE_NOISE_SHARE * change[_EYES_OF_FACE].std())


def sound_changes(samples: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """(times, 60): the change in 10 mel bands over the mouth frame that ends at each time, at each lag."""
    bands = log_mel(samples, 80, len(samples) // HOP + 8).reshape(10, 8, -1).mean(axis=1)
    smooth = np.array([np.convolve(band, np.hanning(7), "same") for band in bands]).T

    def at(when: np.ndarray) -> np.ndarray:
        return smooth[(when * MEL_RATE).round().astype(int).clip(0, len(smooth) - 1)]

    return np.hstack([at(seconds + lag) - at(seconds + lag - 1 / MOUTH_RATE) for lag in SOUND_LAGS]).astype(np.float32)


def watch(
    tracks: Tracks, times: np.ndarray, pictures: Iterable["Picture | None"], samples: np.ndarray, start: float
) -> Mouths:
    """Every track's mouth at `times`, which are closer together than its boxes. `samples` begin at `start`."""
    known = [
        (tracks.times[rows], tracks.boxes[rows]) for rows in tracks.owners == np.arange(len(tracks.looks))[:, None]
    ]
    seen: list[list[tuple[float, np.ndarray]]] = [[] for _ in known]
    for time, picture in zip(times, pictures, strict=True):
        boxes = {}
        for owner, (box_times, track_boxes) in enumerate(known):
            if np.abs(box_times - time).min() <= BOX_REACH:
                weights = np.exp(-np.square((box_times - time) / BOX_SMOOTHING) / 2)
                boxes[owner] = weights @ track_boxes / weights.sum()
        if picture and boxes:
            for owner, crop in zip(boxes, crops_at(picture, boxes.values(), SIZE), strict=True):
                seen[owner].append((time, crop))
    when = np.array([time for track in seen for time, _ in track[1:]])
    return Mouths(
        times=when,
        owners=np.repeat(np.arange(len(seen)), [len(track[1:]) for track in seen]),
        motion=np.concatenate([motion([crop for _, crop in track])[1:] for track in seen]),
        sound=sound_changes(samples, when - start),
    )
