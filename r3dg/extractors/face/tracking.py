"""Follows faces through one window's pictures, and crops them.

Known faces are *followed* in a small copy of the picture. A *search* for new faces needs a larger copy, so it is made
only after a change of shot, when a face is lost, or now and then if something has moved.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from r3dg.extractors.face.crops import appearance_at, region_edges, square_crop
from r3dg.extractors.face.detection import Detector
from r3dg.extractors.face.encoder import CROP_PIXELS
from r3dg.extractors.face.people import SAME_PLACE_SIMILARITY, Tracks, appearance_similarity, overlap

if TYPE_CHECKING:
    from r3dg.extractors.decode.frames import Picture

cv2.setNumThreads(1)  # windows and files already run side by side

# The longer side of a picture, in pixels.
SEARCH_SIDE = 640  # finds a 60 px face in a 1080p frame
FOLLOW_SIDES = (160, 224, 320, 448, SEARCH_SIDE)  # known faces are followed in the smallest that keeps them clear
EMPTY_SIDE = 320  # while no face is in view
CROP_SOURCE_SIDE = 1920
CLEAR_FACE_PIXELS = 44

SEARCH_SECONDS = 3.0  # between searches for new faces, where something moves
EMPTY_SEARCH_SECONDS = 0.7  # the same while no face is in view
DETECT_SECONDS = 0.35  # in a picture sooner than this after a detection, boxes may be interpolated
LOST_SECONDS = 1.5  # a track that has had no face for longer is over

MAX_FACES = 12  # the largest in a picture
MIN_TRACK_CONFIDENCE = 0.75  # a track needs one detection this sure
MATCH_OVERLAP = 0.15  # between a track's last box and a face that continues it
STEADY_OVERLAP = 0.5  # the same, for the boxes in between to be interpolated

THUMBNAIL_PIXELS = 16
SHOT_CHANGE = 18  # the mean change of a thumbnail's grey levels that means a new shot
MOTION_CELLS = 32  # along each side of the picture
MOTION_CHANGE = 12  # the change of one cell's grey level that may be a new face
BODY_REGION = -1.0, -0.5, 2.0, np.inf  # where a person's own movement shows, in box sizes from the box's corner


class _Face(NamedTuple):
    """One detection."""

    box: np.ndarray  # x, y, width and height in displayed pixels
    appearance: np.ndarray
    confidence: float


class _Row(NamedTuple):
    """A track's face in one picture, detected or interpolated."""

    time: float
    box: np.ndarray
    crop: np.ndarray


@dataclass(eq=False)
class _Track:
    faces: list[_Face] = field(default_factory=list)
    rows: list[_Row] = field(default_factory=list)
    last_detected: float = -np.inf  # seconds

    @property
    def last_face(self) -> _Face:
        return self.faces[-1]

    @property
    def confidence(self) -> float:
        return max(face.confidence for face in self.faces)

    @property
    def mean_appearance(self) -> np.ndarray:
        return np.mean([face.appearance for face in self.faces], axis=0)


def crops_at(picture: "Picture", boxes: Iterable[np.ndarray], size: int = CROP_PIXELS) -> list[np.ndarray]:
    """Returns a grey square, `size` pixels a side, for each box."""
    grey, scale = picture.image(CROP_SOURCE_SIDE, "gray")
    return [square_crop(grey, box * scale, size) for box in boxes]


class Tracker:
    """Tracks one window. It detects in every other picture, and in the one between only if something changed."""

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        self.tracks: list[_Track] = []
        self.visible: list[_Track] = []  # at the last detection
        self.last_detected = -np.inf  # seconds
        self.last_searched = -np.inf
        self.thumbnail: np.ndarray = np.zeros((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS), np.uint8)
        self.cells_at_last_search: np.ndarray | None = None

    def run(self, times: np.ndarray, pictures: Iterable["Picture | None"]) -> tuple[Tracks, np.ndarray]:
        """Returns the tracks, and a crop for each of their rows."""
        skipped: list[tuple[float, Picture]] = []
        picture_size = 0, 0
        for time, picture in zip(times.tolist(), pictures, strict=True):
            if picture is None:
                continue
            picture_size = picture.width, picture.height
            if time - self.last_detected < DETECT_SECONDS:
                skipped.append((time, picture))
                continue
            faces = self._detect(time, picture)
            steady_tracks = self._steady_tracks(time, faces)
            if steady_tracks is None:
                self._detect_in(skipped)
            elif faces:
                self._interpolate_in(skipped, steady_tracks, faces, time)
            self._record(time, picture, faces)
            skipped = []
        self._detect_in(skipped)
        return self._result(picture_size)

    def _detect(self, time: float, picture: "Picture") -> list[_Face]:
        """Returns the picture's faces, the tallest first."""
        side = self._follow_side(picture)
        bgr, scale = picture.image(side, "bgr24")
        is_new_shot = self._update_thumbnail(bgr) > SHOT_CHANGE
        cells = _shrunk(bgr, MOTION_CELLS)
        search_interval = SEARCH_SECONDS if self.visible else EMPTY_SEARCH_SECONDS
        is_search_due = time - self.last_searched > search_interval

        must_search = is_new_shot or (is_search_due and self._has_background_changed(cells, picture))
        if not must_search:
            detections = self.detector(bgr)
            has_lost_a_face = len(detections) < len(self.visible)
            must_search = has_lost_a_face and side < SEARCH_SIDE
        if must_search:
            self.last_searched = time
            self.cells_at_last_search = cells
            bgr, scale = picture.image(SEARCH_SIDE, "bgr24")
            detections = self.detector(bgr)

        has_area = (detections[:, 2:4] > 0).all(axis=1)
        detections = detections[has_area]
        tallest_first = np.argsort(-detections[:, 3], kind="stable")
        return [
            _Face(box=row[:4] / scale, appearance=appearance_at(bgr, row[:4]), confidence=float(row[4]))
            for row in detections[tallest_first[:MAX_FACES]]
        ]

    def _follow_side(self, picture: "Picture") -> int:
        """Returns the smallest size of the picture in which every visible face stays clear."""
        if not self.visible:
            return EMPTY_SIDE
        smallest_height = min(track.last_face.box[3] for track in self.visible)
        share = smallest_height / max(picture.width, picture.height)
        for side in FOLLOW_SIDES:
            if side * share >= CLEAR_FACE_PIXELS:
                return side
        return SEARCH_SIDE

    def _update_thumbnail(self, bgr: np.ndarray) -> float:
        """Returns the mean change of its grey levels."""
        previous = self.thumbnail
        self.thumbnail = _shrunk(bgr, THUMBNAIL_PIXELS)
        return float(cv2.absdiff(previous, self.thumbnail).mean())

    def _has_background_changed(self, cells: np.ndarray, picture: "Picture") -> bool:
        """Returns whether anything but the people in view has changed since the last search."""
        if self.cells_at_last_search is None:
            return True
        changes = cv2.absdiff(cells, self.cells_at_last_search)
        for track in self.visible:
            body_pixels = region_edges(track.last_face.box, BODY_REGION)
            body_cells = body_pixels / np.tile((picture.width, picture.height), 2) * MOTION_CELLS
            left, top, right, bottom = body_cells.clip(0, MOTION_CELLS).round().astype(int)
            changes[top:bottom, left:right] = 0
        return bool(changes.max() > MOTION_CHANGE)

    def _match(self, time: float, faces: list[_Face]) -> list[_Track | None]:
        """Returns the track that each face continues, if any.

        It must look alike as well as be near, since after a change of shot someone else may be in the same place.
        """
        options = []
        for track in self.tracks:
            if time - track.last_detected > LOST_SECONDS:
                continue
            for index, face in enumerate(faces):
                nearness = overlap(track.last_face.box, face.box)
                if nearness > MATCH_OVERLAP:
                    similarity = appearance_similarity(track.last_face.appearance, face.appearance)
                    if similarity > SAME_PLACE_SIMILARITY:
                        options.append((nearness + similarity, index, track))

        matches: list[_Track | None] = [None] * len(faces)
        for _score, index, track in sorted(options, key=lambda option: -option[0]):
            if matches[index] is None and track not in matches:
                matches[index] = track
        return matches

    def _steady_tracks(self, time: float, faces: list[_Face]) -> list[_Track] | None:
        """Returns each face's track if these are the same faces as at the last detection, and have hardly moved."""
        if len(faces) != len(self.visible):
            return None
        tracks = []
        for track, face in zip(self._match(time, faces), faces, strict=True):
            if track is None or track not in self.visible or overlap(track.last_face.box, face.box) <= STEADY_OVERLAP:
                return None
            tracks.append(track)
        return tracks

    def _detect_in(self, skipped: list[tuple[float, "Picture"]]) -> None:
        for time, picture in skipped:
            self._record(time, picture, self._detect(time, picture))

    def _interpolate_in(
        self, skipped: list[tuple[float, "Picture"]], tracks: list[_Track], faces: list[_Face], faces_time: float
    ) -> None:
        """Gives each skipped picture boxes that lie between the tracks' last ones and those of `faces`."""
        for time, picture in skipped:
            share = (time - self.last_detected) / (faces_time - self.last_detected)
            boxes = [
                track.last_face.box + share * (face.box - track.last_face.box)
                for track, face in zip(tracks, faces, strict=True)
            ]
            _add_rows(time, picture, tracks, boxes)

    def _record(self, time: float, picture: "Picture", faces: list[_Face]) -> None:
        """Adds each detected face to its track, or starts a new track with it."""
        self.last_detected = time
        self.visible = []
        for track, face in zip(self._match(time, faces), faces, strict=True):
            if track is None:
                track = _Track()
                self.tracks.append(track)
            track.faces.append(face)
            track.last_detected = time
            self.visible.append(track)
        if faces:
            _add_rows(time, picture, self.visible, [face.box for face in faces])

    def _result(self, picture_size: tuple[int, int]) -> tuple[Tracks, np.ndarray]:
        kept = [track for track in self.tracks if track.confidence >= MIN_TRACK_CONFIDENCE]
        rows = [row for track in kept for row in track.rows]
        tracks = Tracks(
            times=np.array([row.time for row in rows]),
            boxes=np.array([row.box for row in rows], np.float32).reshape(-1, 4),
            track_indices=np.repeat(np.arange(len(kept)), [len(track.rows) for track in kept]),
            appearances=np.array([track.mean_appearance for track in kept], np.float32),
            picture_size=np.array(picture_size),
        )
        crops = np.array([row.crop for row in rows], np.uint8).reshape(-1, CROP_PIXELS, CROP_PIXELS)
        return tracks, crops


def _add_rows(time: float, picture: "Picture", tracks: list[_Track], boxes: list[np.ndarray]) -> None:
    boxes = [box.astype(np.float32) for box in boxes]
    for track, box, crop in zip(tracks, boxes, crops_at(picture, boxes), strict=True):
        track.rows.append(_Row(time, box, crop))


def _shrunk(bgr: np.ndarray, side: int) -> np.ndarray:
    """Returns a small square copy of the green channel, which stands in for grey."""
    return cv2.resize(bgr[..., 1], (side, side), interpolation=cv2.INTER_AREA)
