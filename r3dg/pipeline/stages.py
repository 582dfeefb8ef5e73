"""One recording's costly stages. Each works on a window and is cached, so an interrupted file resumes.

A stage's key holds the recording's content, the stage's input, its settings and the content of its weights.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import astuple, dataclass, replace
from threading import Lock
from time import perf_counter
from typing import NamedTuple

import numpy as np

from r3dg.engine.cache import Arrays, Cache, pack, unpack
from r3dg.engine.jobs import Job
from r3dg.errors import MediaError
from r3dg.extractors.decode.frames import FrameReaders
from r3dg.extractors.decode.media import Media, probe
from r3dg.extractors.decode.sound import read_sound, slices
from r3dg.extractors.degrade import degraded_crops, degraded_sound
from r3dg.extractors.face import mouth
from r3dg.extractors.face.encoder import FEATURES
from r3dg.extractors.face.people import Tracks
from r3dg.extractors.face.talker import MOUTH_RATE, Mouths
from r3dg.extractors.face.tracking import Tracker, crops_at
from r3dg.extractors.speech.levels import levelled, phrases
from r3dg.extractors.speech.words import Request, Transcript
from r3dg.extractors.timing import SAMPLE_RATE, Span, Window, ticks
from r3dg.extractors.voice.pieces import pieces
from r3dg.extractors.voice.voiceprints import WIDTH
from r3dg.pipeline.extractors import Extractors
from r3dg.pipeline.recipe import STAGE_VERSIONS, Recipe
from r3dg.runtime import watchdog
from r3dg.runtime.compute import Compute
from r3dg.runtime.files import digest, stamp

PHRASE_SECONDS = 9  # letters need no more around them, and attention grows with the square of the length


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
    """Any thread may run any stage. `notes`, `timings` and `picture_size` collect what they find out on the way."""

    def __init__(
        self, job: Job, content: str, recipe: Recipe, extractors: Extractors, compute: Compute, cache: Cache
    ) -> None:
        self.content, self.recipe, self.extractors = content, recipe, extractors
        self.compute, self.cache = compute, cache
        self.notes: list[str] = []
        self.missing_models: set[str] = set()  # why each could not be had
        self.timings, self.timings_lock = Counter[str](), Lock()
        self.picture_size: list[int] = []
        self.found_windows: dict[Key, list[Window]] = {}  # so that speech is detected once, even without the cache
        self.stamp = stamp(job.path)
        with self.timed("open"):
            self.media = probe(job.path, job.listening.audio_track)
        self.face_frames, self.mouth_frames = (FrameReaders(self.media, compute.threads) for _ in range(2))

    def of(self, media: Media) -> "Stages":
        """The stages for another track or channel of the recording. They share all else with these."""
        other = copy(self)
        other.media = media
        return other

    def close(self) -> None:
        self.face_frames.close()
        self.mouth_frames.close()

    def check_unchanged(self) -> None:
        """Results of new content must not be stored under the old content's key."""
        if not self.media.path.exists() or stamp(self.media.path)[:3] != self.stamp[:3]:
            raise MediaError(f"{self.media.path} changed while it was read. Run again when it is complete.")

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        began = perf_counter()
        yield
        watchdog.feed()
        with self.timings_lock:
            self.timings[stage] += perf_counter() - began  # type: ignore[assignment]

    def _key(self, stage: str, *parts: object) -> Key:
        source = self.content, self.media.audio_track, self.media.channel, STAGE_VERSIONS["speech"]
        return Key(stage, digest(stage, STAGE_VERSIONS[stage], source, parts))

    def _network(self, name: str) -> object:
        return self.extractors.identities[name](), self.compute.key

    def _fetch(self, key: Key, make: Callable[[], Arrays]) -> Arrays:
        def checked() -> Arrays:
            with self.timed(key.stage):
                arrays = make()
            self.check_unchanged()
            return arrays

        return self.cache.fetch(key.digest, checked)

    def remembered[T](self, question: str, answer: Callable[[], T]) -> T:
        """A small fact about the recording's tracks or channels."""
        return unpack(self._fetch(self._key("feeds", question), lambda: pack(answer())))

    def _known_windows(self) -> list[Window] | None:
        key = self._key("speech")
        if key not in self.found_windows and (known := self.cache.get(key.digest)):
            self.found_windows[key] = [Window(a, b, tuple(map(tuple, speech))) for a, b, speech in unpack(known)]
        return self.found_windows.get(key)

    def all_windows(self) -> list[Window]:
        return self._known_windows() or [window for window, _ in self.windows()]

    def windows(self) -> Iterator[tuple[Window, np.ndarray]]:
        """Every window, spoken or not, with its samples."""
        if known := self._known_windows():
            yield from self.sound_of(known)
            return
        key, found = self._key("speech"), []
        detected = self.extractors.speech_detector().windows(read_sound(self.media))
        while True:
            with self.timed(key.stage):
                pair = next(detected, None)
            if pair is None:
                break
            found.append(pair[0])
            yield pair
        self.check_unchanged()
        self.found_windows[key] = found
        self.cache.put(key.digest, pack(list(map(astuple, found))))

    def sound_of(self, windows: list[Window]) -> Iterator[tuple[Window, np.ndarray]]:
        return slices(read_sound(self.media), windows)

    def can_use(self, reference: str) -> bool:
        """Whether a model that only other languages need is at hand. If not, `missing_models` says why."""
        if problem := self.extractors.on_demand.problem(reference):
            self.missing_models.add(problem)
        return not problem

    def transcript(self, window: Window, samples: np.ndarray, request: Request) -> Transcript:
        """The first Whisper finds the language and writes English. It leaves the rest to the other, if there is one."""
        if not window.speech or self.recipe.whisper == "none" or (request.language and not request.words):
            return Transcript("", request.language or request.expected, guessed=not request.language)
        if self.recipe.other_whisper != "same":
            if request.language in (None, "en"):
                heard = self._heard_by("whisper", window, samples, replace(request, only_english=True))
                if heard.language == "en" or not request.words:
                    return heard
            if self.can_use(self.recipe.other_whisper):
                return self._heard_by("other_whisper", window, samples, request)
        return self._heard_by("whisper", window, samples, request)

    def _heard_by(self, whisper: str, window: Window, samples: np.ndarray, request: Request) -> Transcript:
        def key(request: Request) -> Key:
            return self._key("transcript", window, request, self._network(whisper))

        def hear() -> Arrays:
            even = levelled(samples, window.voiced_steps)
            return pack(astuple(self.extractors.networks[whisper]()(even, window.voiced_seconds, request)))

        # An earlier run's words come with the language, which is all that a given text needs.
        earlier = None if request.words else self.cache.get(key(replace(request, words=True)).digest)
        text, language, guessed, flags = unpack(earlier or self._fetch(key(request), hear))
        if not request.words:
            text, flags = "", [flag for flag in flags if flag == "language_uncertain"]
        return Transcript(text, language, guessed, tuple(flags))

    def letters(self, window: Window, samples: np.ndarray) -> Arrays:
        """`letters`; and the window's `features`, which are not stored, if the same pass has just made them."""
        if self.recipe.aligner == "none":
            return {}
        fresh: Arrays = {}

        def listen() -> Arrays:
            parts = phrases(levelled(samples, window.voiced_steps), PHRASE_SECONDS)
            heard = [_finite(self.extractors.aligner()(part)) for part in parts]
            fresh.update(heard[0] if parts[0] is samples else {})
            return {"letters": np.concatenate([own["letters"] for own in heard])}

        return self._fetch(self._key("letters", window, self._network("aligner")), listen) | fresh

    def voice(self, span: Span, samples: np.ndarray, known: np.ndarray | None) -> np.ndarray:
        """The features of these samples alone. `known` are the same, from the aligner's pass."""

        def listen() -> Arrays:
            if self.recipe.degrade:
                return _finite(self.extractors.voice()(degraded_sound(samples, self._random(span))))
            return _finite(self.extractors.voice()(samples)) if known is None else {"features": known}

        key = self._key("audio", span, self.recipe.audio_layer, self.recipe.degrade, self._network("voice"))
        return self._fetch(key, listen)["features"]

    def voiceprints(self, window: Window, samples: np.ndarray) -> Arrays:
        """The window's speech in pieces: their `spans`, and the `prints` that identify a person."""

        def listen() -> Arrays:
            spans = pieces(window, samples)
            edges = ((spans - window.start) * SAMPLE_RATE).round().astype(int)
            prints = [self.extractors.voice_printer()(samples[first:past]) for first, past in edges]
            return _finite({"spans": spans, "prints": np.reshape(prints, (-1, WIDTH)).astype(np.float16)})

        return self._fetch(self._key("voiceprints", window, self.extractors.identities["voice_printer"]()), listen)

    def _random(self, span: Span) -> np.random.Generator:
        return np.random.default_rng(int(digest(self.content, span.first_sample, self.recipe.degrade), 16))

    def _tracks_key(self, window: Window) -> Key:
        return self._key("tracks", window.span, self.recipe.face_rate, self.extractors.identities["face_detector"]())

    @property
    def lacks_face_detector(self) -> bool:
        return self.media.video_stream is not None and not self.extractors.identities["face_detector"]()

    def faces(self, window: Window) -> Faces:
        rate = self.recipe.face_rate
        times = ticks(window.start, window.end, rate) if self.media.video_stream is not None else np.zeros(0)
        fresh: list[np.ndarray] = []  # crops are never stored

        def track() -> Arrays:
            with self.face_frames.pictures(times, rate) as pictures:
                tracks, crops = Tracker(self.extractors.face_detector()).run(times, pictures)
            fresh.append(crops)
            return vars(tracks) | {"activity": mouth.activity(tracks, crops)}

        arrays = dict(self._fetch(self._tracks_key(window), track))
        activity, tracks = arrays.pop("activity"), Tracks(**arrays)
        if tracks.picture_size.any():
            self.picture_size[:] = tracks.picture_size.tolist()
        if not len(tracks.times):
            return Faces(tracks, activity, np.zeros((0, FEATURES), np.float16))

        def encode() -> Arrays:
            crops = fresh[0] if fresh else self._crops(tracks, times)
            crops = degraded_crops(crops, self._random(window)) if self.recipe.degrade else crops
            return _finite({"features": self.extractors.face_encoder()(crops)})

        key = self._key("faces", self._tracks_key(window), self.recipe.degrade, self._network("face_encoder"))
        return Faces(tracks, activity, self._fetch(key, encode)["features"])

    def _crops(self, tracks: Tracks, times: np.ndarray) -> np.ndarray:
        crops: dict[int, np.ndarray] = {}
        with self.face_frames.pictures(times, self.recipe.face_rate) as pictures:
            for time, picture in zip(times, pictures, strict=True):
                rows = np.flatnonzero(tracks.times == time)
                if picture and len(rows):
                    crops.update(zip(rows, crops_at(picture, tracks.boxes[rows]), strict=True))
        return np.stack([crops[row] for row in range(len(tracks.times))])

    def mouths(self, window: Window, samples: np.ndarray, tracks: Tracks) -> Mouths:
        def watch() -> Arrays:
            times = ticks(window.start, window.end, MOUTH_RATE)
            with self.mouth_frames.pictures(times, MOUTH_RATE) as pictures:
                return vars(mouth.watch(tracks, times, pictures, samples, window.start))

        return Mouths(**self._fetch(self._key("mouths", self._tracks_key(window)), watch))


def _finite(arrays: Arrays) -> Arrays:
    return {name: np.nan_to_num(array) for name, array in arrays.items()}
