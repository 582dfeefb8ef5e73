"""The faces in a window: where they are, what the face encoder makes of them, and how their mouths move."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from threading import Lock
from weakref import WeakKeyDictionary

import cv2  # noqa: F401  # its import changes `sys.path`, so it must not first happen on a stage's thread
import numpy as np

from r3dg.engine.stage import StageRunner
from r3dg.extractors.face.active_speaker import Mouths
from r3dg.extractors.face.encoder import FACE_FEATURES
from r3dg.extractors.face.people import Tracks
from r3dg.extractors.timing import Span
from r3dg.pipeline.channel import Channel, Excerpt
from r3dg.pipeline.recipe import Recipe
from r3dg.pipeline.stages import FACES, MOUTHS, TRACKS
from r3dg.runtime.lazy import Once


@dataclass(frozen=True)
class Faces:
    """A window's face tracks, which have a row for each face in each sampled picture."""

    tracks: Tracks
    activity: np.ndarray  # (rows,) how much the mouth moves
    features: np.ndarray  # (rows, FACE_FEATURES)


def find_faces(excerpt: Excerpt, runner: StageRunner, recipe: Recipe) -> Faces:
    span = excerpt.window.span
    arrays = runner.run(TRACKS, span, recipe.face_rate)
    activity, crops = arrays.pop("activity"), arrays.pop("crops", None)
    tracks = Tracks(**arrays)
    if tracks.picture_size.any():
        runner.log.picture_size = tracks.picture_size.tolist()
    if not len(tracks.times):
        return Faces(tracks, activity, np.zeros((0, FACE_FEATURES), np.float16))
    encoded = runner.run(FACES, span, recipe.face_rate, recipe.degrade, tracks=tracks, crops=crops)
    return Faces(tracks, activity, encoded["features"])


class MouthWatcher:
    """Decodes a window's pictures again, at a rate that shows syllables. That is costly, so it is done at most once."""

    def __init__(self, channels: Sequence[Channel], face_rate: float) -> None:
        self._channels, self._face_rate = channels, face_rate
        self._lock = Lock()
        self._by_excerpt: WeakKeyDictionary[Excerpt, Once[Mouths]] = WeakKeyDictionary()  # so memory stays flat

    def watch(self, channel_index: int, excerpt: Excerpt, tracks: Tracks) -> Mouths:
        run = partial(self._run, self._channels[channel_index].runner, excerpt.window.span, tracks, excerpt.samples)
        with self._lock:
            mouths = self._by_excerpt.setdefault(excerpt, Once(run))
        return mouths()

    def _run(self, runner: StageRunner, span: Span, tracks: Tracks, samples: np.ndarray) -> Mouths:
        return Mouths(**runner.run(MOUTHS, span, self._face_rate, tracks=tracks, samples=samples))
