"""One recording's costly stages. Each works on a window and is cached, so an interrupted file resumes."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from r3dg.errors import MediaError
from r3dg.extractors.decode.frames import FrameReader
from r3dg.extractors.decode.media import probe
from r3dg.extractors.decode.sound import read_sound, slices
from r3dg.extractors.degrade import degraded_crops, degraded_sound
from r3dg.extractors.face import mouth
from r3dg.extractors.face.encoder import FEATURES
from r3dg.extractors.face.people import Tracks
from r3dg.extractors.face.talker import MOUTH_RATE, Mouths
from r3dg.extractors.face.tracking import Tracker, crops_at
from r3dg.extractors.speech.words import Request, Transcript
from r3dg.extractors.timing import Span, Window, ticks
from r3dg.pipeline.cache import Arrays, Cache, pack, unpack
from r3dg.pipeline.extractors import Toolbox
from r3dg.pipeline.recipe import STAGE_VERSIONS
from r3dg.runtime import hub, progress
from r3dg.runtime.files import digest, stamp


class Key(NamedTuple):
    stage: str
    digest: str


@dataclass(frozen=True)
class Faces:
    """A window's tracks, with two more values for each of their rows."""

    tracks: Tracks
    activity: np.ndarray
    features: np.ndarray


class Stages:
    def __init__(self, path: Path, content: str, tools: Toolbox, cache: Cache) -> None:
        self.tools, self.cache, self.stamp = tools, cache, stamp(path)
        self.media = probe(path, tools.options.audio_track)
        self.source = content, self.media.audio_track, STAGE_VERSIONS["speech"]
        self.face_frames, self.mouth_frames = (
            FrameReader(self.media, tools.compute.decoding_threads) for _ in range(2)
        )
        self.picture_size: list[int] | None = None
        self.video_lane = ThreadPoolExecutor(1, "r3dg-video")  # pictures are read in order

    def close(self) -> None:
        self.video_lane.shutdown(cancel_futures=True)
        self.face_frames.close()
        self.mouth_frames.close()

    def check_unchanged(self) -> None:
        """Results of new content must not be stored under the old content's key."""
        if not self.media.path.exists() or stamp(self.media.path)[:3] != self.stamp[:3]:
            raise MediaError(f"{self.media.path} changed while it was read. Run again when it is complete.")

    def _key(self, stage: str, *parts: object) -> Key:
        return Key(stage, digest(stage, STAGE_VERSIONS[stage], self.source, parts))

    def _report(self, key: Key, began: float) -> None:
        progress.log.debug("%s: %s took %.3f s", self.media.path.name, key.stage, perf_counter() - began)

    def _fetch(self, key: Key, make: Callable[[], Arrays]) -> Arrays:
        def checked() -> Arrays:
            began, arrays = perf_counter(), make()
            self._report(key, began)
            self.check_unchanged()
            return arrays

        return self.cache.fetch(key.digest, checked)

    def windows(self) -> Iterator[tuple[Window, np.ndarray]]:
        key = self._key("speech")
        if known := self.cache.get(key.digest):
            yield from slices(read_sound(self.media), [Window(a, b, tuple(map(tuple, s))) for a, b, s in unpack(known)])
            return
        found, began = [], perf_counter()
        for window, samples in self.tools.speech().windows(read_sound(self.media)):
            self._report(key, began)
            found.append(astuple(window))
            yield window, samples
            began = perf_counter()
        self.check_unchanged()
        self.cache.put(key.digest, pack(found))

    def transcript(self, window: Window, samples: np.ndarray, request: Request) -> Transcript:
        def key(request: Request) -> Key:
            return self._key(
                "transcript", window, hub.identity(self.tools.recipe.whisper), request, self.tools.compute.key
            )

        if self.tools.recipe.whisper == "none":
            return Transcript("", request.language or request.expected)
        # An earlier run's words come with the language, which is all that a given text needs.
        earlier = self.cache.get(key(Request(request.language, request.expected)).digest) if not request.words else None
        arrays = earlier or self._fetch(
            key(request), lambda: pack(astuple(self.tools.whisper()(samples, window.voiced_seconds, request)))
        )
        text, language, guessed, flags = unpack(arrays)
        if not request.words:
            text, flags = "", [flag for flag in flags if flag == "language_uncertain"]
        return Transcript(text, language, guessed, tuple(flags))

    def letters(self, window: Window, samples: np.ndarray) -> Arrays:
        """`letters`; and `features`, which are not stored, if the same pass has just made them."""
        if not (aligner := self.tools.aligner):
            return {}
        fresh: Arrays = {}

        def listen() -> Arrays:
            fresh.update(_finite(aligner.model()(samples)))
            return {"letters": fresh["letters"]}

        return self._fetch(self._key("letters", window.span, aligner.identity, self.tools.compute.key), listen) | fresh

    def voice(self, span: Span, samples: np.ndarray, known: np.ndarray | None) -> np.ndarray:
        """The features of these samples alone. `known` are the same from the aligner's pass."""
        voice, seed = self.tools.voice, self.tools.recipe.degrade

        def listen() -> Arrays:
            if seed:
                return _finite(voice.model()(degraded_sound(samples, self._random(span))))
            return _finite(voice.model()(samples)) if known is None else {"features": known}

        return self._fetch(self._key("audio", span, voice.identity, seed, self.tools.compute.key), listen)["features"]

    def _random(self, span: Span) -> np.random.Generator:
        return np.random.default_rng(int(digest(self.source[0], span.first_sample, self.tools.recipe.degrade), 16))

    def _tracks_key(self, window: Window) -> Key:
        return self._key("tracks", window, self.tools.recipe.face_rate, self.tools.detector_identity())

    def faces(self, window: Window) -> Faces:
        rate = self.tools.recipe.face_rate
        times = ticks(window.start, window.end, rate) if self.media.video_stream is not None else np.zeros(0)
        fresh: list[np.ndarray] = []  # crops are never stored

        def track() -> Arrays:
            tracks, crops = Tracker(self.tools.detector()).run(times, self.face_frames.pictures(times, rate))
            fresh.append(crops)
            return vars(tracks) | {"activity": mouth.activity(tracks, crops)}

        arrays = dict(self._fetch(self._tracks_key(window), track))
        activity, tracks = arrays.pop("activity"), Tracks(**arrays)
        if tracks.picture_size.any():
            self.picture_size = tracks.picture_size.tolist()
        if not len(tracks.times):
            return Faces(tracks, activity, np.zeros((0, FEATURES), np.float16))

        def encode() -> Arrays:
            crops = fresh[0] if fresh else self._crops(tracks, times)
            crops = degraded_crops(crops, self._random(window)) if self.tools.recipe.degrade else crops
            return _finite({"features": self.tools.face_encoder()(crops)})

        weights = hub.identity(self.tools.recipe.face_weights)
        key = self._key("faces", self._tracks_key(window), weights, self.tools.recipe.degrade, self.tools.compute.key)
        return Faces(tracks, activity, self._fetch(key, encode)["features"])

    def _crops(self, tracks: Tracks, times: np.ndarray) -> np.ndarray:
        crops: dict[int, np.ndarray] = {}
        for time, picture in zip(times, self.face_frames.pictures(times, self.tools.recipe.face_rate), strict=True):
            rows = np.flatnonzero(tracks.times == time)
            if picture and len(rows):
                crops.update(zip(rows, crops_at(picture, tracks.boxes[rows]), strict=True))
        return np.stack([crops[row] for row in range(len(tracks.times))])

    def mouths(self, window: Window, samples: np.ndarray, tracks: Tracks) -> Mouths:
        def watch() -> Arrays:
            times = ticks(window.start, window.end, MOUTH_RATE)
            return vars(
                mouth.watch(tracks, times, self.mouth_frames.pictures(times, MOUTH_RATE), samples, window.start)
            )

        return Mouths(**self._fetch(self._key("mouths", self._tracks_key(window)), watch))


def _finite(arrays: Arrays) -> Arrays:
    return {name: np.nan_to_num(array) for name, array in arrays.items()}
