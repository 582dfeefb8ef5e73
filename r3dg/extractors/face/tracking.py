"""Follows faces through one window's pictures, and crops them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import cv2
import numpy as np

from r3dg.extractors.face.detection import Detector
from r3dg.extractors.face.encoder import CROP
from r3dg.extractors.face.people import SAME_PLACE_LIKENESS, Tracks, likeness, overlap

if TYPE_CHECKING:
    from r3dg.extractors.decode.frames import Picture

cv2.setNumThreads(1)  # windows and files already run side by side

SEARCH_SIDE = 640  # pixels: finds a 60 px face in a 1080p frame
FOLLOW_SIDES = (160, 224, 320, 448, SEARCH_SIDE)  # known faces are followed in the smallest that keeps them clear
CLEAR_PIXELS = 44
CROP_SIDE = 1920
SEARCH_SECONDS, EMPTY_SEARCH_SECONDS = 3.0, 0.7  # between searches for newcomers, where something moves
DETECT_SECONDS = 0.35  # a picture sooner than this after a detection may be bridged
LOST_SECONDS = 1.5
MAX_FACES = 12  # the largest in a picture
NEW_FACE_CONFIDENCE = 0.75  # a track needs one detection this sure
SHOT_CHANGE = 18  # mean change of a thumbnail's grey levels
STIR_CELLS, STIR = 32, 12  # along each side; and the change of one cell's grey level that may be a newcomer
BODY = -1.0, -0.5, 2.0, np.inf  # where a person's own movement shows, as `REGIONS` are given
# Hair, face and clothes: left, top, right and bottom, in box sizes from the box's corner.
REGIONS = ((0.1, -0.2, 0.9, 0.15), (0.15, 0.25, 0.85, 0.9), (-0.2, 1.15, 1.2, 1.7))
COLOUR_BINS = (6, 10, 10)  # Y, Cr, Cb


@dataclass(eq=False)
class _Track:
    box: np.ndarray
    look: np.ndarray
    time: float
    confidence: float = 0.0
    looks: list[np.ndarray] = field(default_factory=list)
    rows: list[tuple[float, np.ndarray, np.ndarray]] = field(default_factory=list)  # time, box, crop


def crop(grey: np.ndarray, box: np.ndarray, size: int = CROP) -> np.ndarray:
    """The square around a box; the image's edge repeats where the square leaves it."""
    side = max(2, round(float(box[2:].max())))
    centre = (box[:2] + box[2:] / 2 - 0.5).clip(0, np.array(grey.shape[::-1]) - 1)
    square = cv2.getRectSubPix(grey, (side, side), centre.tolist())
    return cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA if side > size else cv2.INTER_LINEAR)


def crops_at(picture: "Picture", boxes: Iterable[np.ndarray], size: int = CROP) -> list[np.ndarray]:
    grey, scale = picture.image(CROP_SIDE, "gray")
    return [crop(grey, box * scale, size) for box in boxes]


def _region(box: np.ndarray, edges: tuple[float, ...]) -> np.ndarray:
    return np.tile(box[:2], 2) + np.tile(box[2:], 2) * edges


def look(bgr: np.ndarray, box: np.ndarray) -> np.ndarray:
    """A colour histogram for each of `REGIONS`; zeros for one that is out of the picture."""
    histograms = np.zeros((len(REGIONS), np.prod(COLOUR_BINS)), np.float32)
    for histogram, region in zip(histograms, REGIONS, strict=True):
        left, top, right, bottom = _region(box, region).round().clip(0).astype(int)
        patch = bgr[top:bottom, left:right]
        if min(patch.shape[:2]) >= 2:
            colours = cv2.cvtColor(cv2.resize(patch, (24, 24)), cv2.COLOR_BGR2YCrCb).clip((0, 98, 83), (255, 177, 162))
            counts = cv2.calcHist([colours.astype(np.uint8)], [0, 1, 2], None, COLOUR_BINS, [0, 256, 98, 178, 83, 163])
            histogram[:] = np.ravel(counts) / counts.sum()
    return histograms


class Tracker:
    """Detects in every other picture, and in the one between only if something changed."""

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        self.tracks: list[_Track] = []
        self.visible: list[_Track] = []
        self.detected = self.searched = -np.inf
        self.thumbnail: np.ndarray = np.zeros((16, 16), np.uint8)
        self.searched_cells: np.ndarray | None = None

    def run(self, times: np.ndarray, pictures: Iterable["Picture | None"]) -> tuple[Tracks, np.ndarray]:
        """The tracks, and a crop for each of their rows."""
        skipped: list[tuple[float, Picture]] = []
        size = 0, 0
        for time, picture in zip(times.tolist(), pictures, strict=True):
            if picture is None:
                continue
            size = picture.width, picture.height
            if time - self.detected < DETECT_SECONDS:
                skipped.append((time, picture))
                continue
            found = self._detect(time, picture)
            pairs = self._match(time, found)
            steady = len(found) == len(self.visible) and all(
                track in self.visible and overlap(track.box, found[index][0]) > 0.5 for index, track in enumerate(pairs)
            )
            for between, shown in skipped:
                if not steady:
                    self._record(between, shown, self._detect(between, shown))
                elif found:
                    share = (between - self.detected) / (time - self.detected)
                    boxes = [t.box + share * (face[0] - t.box) for t, face in zip(pairs, found, strict=True) if t]
                    self._add_rows(between, shown, [track for track in pairs if track], boxes)
            self._record(time, picture, found)
            skipped = []
        for between, shown in skipped:
            self._record(between, shown, self._detect(between, shown))
        return self._finished(size)

    def _detect(self, time: float, picture: "Picture") -> list[tuple[np.ndarray, np.ndarray, float]]:
        """Each face's box, look and confidence."""
        smallest = min((track.box[3] for track in self.visible), default=0) / max(picture.width, picture.height)
        side = next(
            (side for side in FOLLOW_SIDES if side * smallest >= CLEAR_PIXELS), SEARCH_SIDE if smallest else 320
        )
        bgr, scale = picture.image(side, "bgr24")
        before, self.thumbnail = self.thumbnail, cv2.resize(bgr[..., 1], (16, 16), interpolation=cv2.INTER_AREA)
        search = cv2.absdiff(before, self.thumbnail).mean() > SHOT_CHANGE
        cells = cv2.resize(bgr[..., 1], (STIR_CELLS, STIR_CELLS), interpolation=cv2.INTER_AREA)
        is_due = time - self.searched > (SEARCH_SECONDS if self.visible else EMPTY_SEARCH_SECONDS)
        search |= is_due and self._has_stirred(cells, picture)
        faces = np.zeros((0, 5)) if search else self.detector(bgr)
        if search or (len(faces) < len(self.visible) and side < SEARCH_SIDE):
            self.searched, self.searched_cells = time, cells
            bgr, scale = picture.image(SEARCH_SIDE, "bgr24")
            faces = self.detector(bgr)
        faces = faces[(faces[:, 2:4] > 0).all(axis=1)]
        faces = faces[np.argsort(-faces[:, 3], kind="stable")[:MAX_FACES]]
        return [(face[:4] / scale, look(bgr, face[:4]), float(face[4])) for face in faces]

    def _has_stirred(self, cells: np.ndarray, picture: "Picture") -> bool:
        """Whether anything but the people in view has changed since the last search."""
        if self.searched_cells is None:
            return True
        changes = cv2.absdiff(cells, self.searched_cells)
        for track in self.visible:
            edges = _region(track.box, BODY) / np.tile((picture.width, picture.height), 2) * STIR_CELLS
            left, top, right, bottom = edges.clip(0, STIR_CELLS).round().astype(int)
            changes[top:bottom, left:right] = 0
        return bool(changes.max() > STIR)

    def _match(self, time: float, found: list[tuple[np.ndarray, np.ndarray, float]]) -> list[_Track | None]:
        """Each face's track: near it, and alike, since after a shot cut someone else may be in the same place."""
        options = [
            (near + alike, index, track)
            for track in self.tracks
            if time - track.time <= LOST_SECONDS
            for index, (box, colours, _) in enumerate(found)
            if (near := overlap(track.box, box)) > 0.15
            and (alike := likeness(track.look, colours)) > SAME_PLACE_LIKENESS
        ]
        pairs: list[_Track | None] = [None] * len(found)
        for _, index, track in sorted(options, key=lambda option: -option[0]):
            if pairs[index] is None and track not in pairs:
                pairs[index] = track
        return pairs

    def _record(self, time: float, picture: "Picture", found: list[tuple[np.ndarray, np.ndarray, float]]) -> None:
        self.detected, self.visible = time, []
        for track, (box, colours, confidence) in zip(self._match(time, found), found, strict=True):
            if track is None:
                self.tracks.append(track := _Track(box, colours, time))
            track.box, track.look, track.time = box, colours, time
            track.confidence = max(track.confidence, confidence)
            track.looks.append(colours)
            self.visible.append(track)
        if found:
            self._add_rows(time, picture, self.visible, [track.box for track in self.visible])

    def _add_rows(self, time: float, picture: "Picture", tracks: list[_Track], boxes: list[np.ndarray]) -> None:
        boxes = [box.astype(np.float32) for box in boxes]
        for track, box, square in zip(tracks, boxes, crops_at(picture, boxes), strict=True):
            track.rows.append((time, box, square))

    def _finished(self, size: tuple[int, int]) -> tuple[Tracks, np.ndarray]:
        kept = [track for track in self.tracks if track.confidence >= NEW_FACE_CONFIDENCE]
        rows = [row for track in kept for row in track.rows]
        tracks = Tracks(
            times=np.array([row[0] for row in rows]),
            boxes=np.array([row[1] for row in rows], np.float32).reshape(-1, 4),
            owners=np.repeat(np.arange(len(kept)), [len(track.rows) for track in kept]),
            looks=np.array([np.mean(track.looks, axis=0) for track in kept], np.float32),
            picture_size=np.array(size),
        )
        return tracks, np.array([row[2] for row in rows], np.uint8).reshape(-1, CROP, CROP)
