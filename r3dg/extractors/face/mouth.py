"""Measures how mouths move, apart from their heads, and how the sound changes at the same moments."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import cv2
import numpy as np

from r3dg.extractors.face.active_speaker import MOUTH_RATE, Mouths
from r3dg.extractors.face.people import Tracks
from r3dg.extractors.face.tracking import crops_at
from r3dg.extractors.mel import HOP_SAMPLES, MEL_RATE, log_mel

if TYPE_CHECKING:
    from r3dg.extractors.decode.frames import Picture

SMALL_CROP_PIXELS = 48  # a side
MOTION_FEATURES = 36
GRID_COLUMNS, GRID_ROWS = 3, 5
# Grey levels that are added to a contrast before dividing by it, so that a dark picture's noise is not blown up.
MOTION_CONTRAST_FLOOR, ACTIVITY_CONTRAST_FLOOR = 5, 2
EYE_NOISE_SHARE = 0.4  # noise shows around the eyes too, so this much of their change is taken off the mouth's
REGISTRATION_LIMITS = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-4
BOX_SMOOTHING_SECONDS = 0.25
BOX_REACH_SECONDS = 0.25  # a track has no box at a time further than this from all of its rows
SOUND_LAG_SECONDS = np.arange(-2, 4) / MOUTH_RATE  # lips move before they are heard

# Regions of a small crop, as rows and columns.
_EYES_AND_NOSE = np.s_[13:30, 11:38]
_MOUTH_AND_JAW = np.s_[28:48, 12:36]
_LIPS = np.s_[31:45, 15:33]
_SKIN = np.s_[12:44, 12:36]  # without hair and background
_FACE = np.s_[12:46, 10:38]  # what is registered with the next crop
# Regions of `_FACE`.
_MOUTH_OF_FACE = np.s_[18:33, 5:23]
_EYES_OF_FACE = np.s_[:17, 3:25]

_ys, _xs = np.mgrid[:SMALL_CROP_PIXELS, :SMALL_CROP_PIXELS].astype(np.float32)
_PIXEL_XY = np.stack([_xs, _ys], axis=-1)
_PIXEL_XY1 = np.dstack([_PIXEL_XY, np.ones_like(_ys)])  # homogeneous coordinates
# Multiplied by the flow of the eyes and nose, this gives the affine motion that fits it best.
_AFFINE_FIT = np.linalg.pinv(_PIXEL_XY1[_EYES_AND_NOSE].reshape(-1, 3))


def watch(
    tracks: Tracks, times: np.ndarray, pictures: Iterable["Picture | None"], samples: np.ndarray, start: float
) -> Mouths:
    """Measures every track's mouth at `times`, which are closer together than its boxes. `samples` begin at `start`."""
    rows_by_track = tracks.rows_by_track()
    times_by_track: list[list[float]] = [[] for _ in rows_by_track]
    crops_by_track: list[list[np.ndarray]] = [[] for _ in rows_by_track]
    for time, picture in zip(times, pictures, strict=True):
        boxes = {}
        for track, rows in enumerate(rows_by_track):
            offsets = tracks.times[rows] - time
            if np.abs(offsets).min() <= BOX_REACH_SECONDS:
                weights = np.exp(-np.square(offsets / BOX_SMOOTHING_SECONDS) / 2)
                boxes[track] = weights @ tracks.boxes[rows] / weights.sum()
        if picture and boxes:
            for track, crop in zip(boxes, crops_at(picture, boxes.values(), SMALL_CROP_PIXELS), strict=True):
                times_by_track[track].append(time)
                crops_by_track[track].append(crop)

    # A track's first crop has none before it to move from, and so gives no row.
    times_by_track = [track_times[1:] for track_times in times_by_track]
    row_times = np.array([time for track_times in times_by_track for time in track_times])
    return Mouths(
        times=row_times,
        track_indices=np.repeat(np.arange(len(times_by_track)), [len(track_times) for track_times in times_by_track]),
        motion=np.concatenate([motion(crops)[1:] for crops in crops_by_track]),
        sound=sound_changes(samples, row_times - start),
    )


def motion(crops: Sequence[np.ndarray]) -> np.ndarray:
    """Returns (crops, 36): each small crop's change from the one before, on a 5×3 grid over the lower face.

    The columns are 15 vertical flows, 5 widenings, 15 changes of brightness and the change of the lips' contrast.
    """
    optical_flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    optical_flow.setFinestScale(0)
    features = np.zeros((len(crops), MOTION_FEATURES), np.float32)
    for index in range(1, len(crops)):
        before, after = crops[index - 1], crops[index]
        flow = optical_flow.calc(before, after, None)  # type: ignore[call-overload]
        features[index] = _motion_features(before, after, flow)
    return features


def _motion_features(before: np.ndarray, after: np.ndarray, flow: np.ndarray) -> np.ndarray:
    head_flow = _PIXEL_XY1 @ (_AFFINE_FIT @ flow[_EYES_AND_NOSE].reshape(-1, 2))  # eyes and nose move as one piece
    steadied = cv2.remap(after, _PIXEL_XY + head_flow, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
    skin_contrast = np.float32(before[_SKIN].std() + MOTION_CONTRAST_FLOOR)
    brightness_change = (steadied.astype(np.float32) - before) / skin_contrast
    changes = np.dstack([flow - head_flow, brightness_change])
    cells = cv2.resize(changes[_MOUTH_AND_JAW], (GRID_COLUMNS, GRID_ROWS), interpolation=cv2.INTER_AREA)
    sideways, downwards, brightening = cells.transpose(2, 0, 1)
    widening = sideways[:, 0] - sideways[:, -1]
    lip_contrast_change = np.log((steadied[_LIPS].std() + 1) / (before[_LIPS].std() + 1))
    return np.concatenate([downwards.ravel(), widening, brightening.ravel(), [lip_contrast_change]])


def sound_changes(samples: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Returns (times, 60): the change in 10 mel bands over the mouth frame that ends at each time, at each lag."""
    mel = log_mel(samples, 80, len(samples) // HOP_SAMPLES + 8)
    bands = mel.reshape(10, 8, -1).mean(axis=1)
    smoothed = np.array([np.convolve(band, np.hanning(7), "same") for band in bands]).T  # (columns, bands)

    def bands_at(times: np.ndarray) -> np.ndarray:
        columns = (times * MEL_RATE).round().astype(int)
        return smoothed[columns.clip(0, len(smoothed) - 1)]

    changes = [bands_at(seconds + lag) - bands_at(seconds + lag - 1 / MOUTH_RATE) for lag in SOUND_LAG_SECONDS]
    return np.hstack(changes).astype(np.float32)


def activity(tracks: Tracks, crops: np.ndarray) -> np.ndarray:
    """Returns, for each row, how much the mouth changed since the track's row before, or NaN if that is unknown."""
    small_crops = [_small_and_blurred(crop) for crop in crops]
    changes = np.full(len(crops), np.nan, np.float32)
    rows_that_continue_a_track = np.flatnonzero(np.diff(tracks.track_indices) == 0) + 1
    for row in rows_that_continue_a_track:
        with suppress(cv2.error):  # the head moved too far to be registered with its earlier self
            changes[row] = _mouth_change(small_crops[row - 1], small_crops[row])
    return changes


def _small_and_blurred(crop: np.ndarray) -> np.ndarray:
    small = cv2.resize(crop, (SMALL_CROP_PIXELS, SMALL_CROP_PIXELS), interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(small.astype(np.float32), (0, 0), 0.8)


def _mouth_change(before: np.ndarray, after: np.ndarray) -> float:
    """Returns the difference that is left at the mouth once the faces are registered, in units of their contrast."""
    face = before[_FACE]
    face_rows, face_columns = _FACE
    initial_warp = np.array([[1, 0, face_columns.start], [0, 1, face_rows.start]], np.float32)
    _, warp = cv2.findTransformECC(face, after, initial_warp, cv2.MOTION_AFFINE, REGISTRATION_LIMITS, None, 1)  # type: ignore[call-overload]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    registered = cv2.warpAffine(after, warp, face.shape[::-1], None, flags, cv2.BORDER_REPLICATE)
    change = _standardised(registered) - _standardised(face)
    return float(change[_MOUTH_OF_FACE].std() - EYE_NOISE_SHARE * change[_EYES_OF_FACE].std())


def _standardised(face: np.ndarray) -> np.ndarray:
    return (face - face.mean()) / (face.std() + ACTIVITY_CONTRAST_FLOOR)
