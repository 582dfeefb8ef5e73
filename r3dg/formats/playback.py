"""What a page needs to know of a recording: whether a browser can play it, its clock, and its speakers' pictures."""

import base64
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from r3dg.errors import MediaError
from r3dg.extractors.decode.frames import FrameReader
from r3dg.extractors.decode.media import open_container, probe
from r3dg.formats.display import link
from r3dg.records import Box, Utterance
from r3dg.runtime.progress import printable

# What all common browsers play, by FFmpeg's names.
CONTAINERS = ("mov", "matroska", "ogg", "wav", "mp3", "flac", "aac")
SOUNDS = (
    "aac",
    "mp3",
    "opus",
    "vorbis",
    "flac",
    "pcm_s16le",
    "pcm_s24le",
    "pcm_s32le",
    "pcm_f32le",
    "pcm_u8",
    "pcm_mulaw",
    "pcm_alaw",
)
PICTURES = ("h264", "vp8", "vp9", "av1")
PORTRAIT_PIXELS, PORTRAIT_SCALE = 96, 1.5  # its side; and how much more than the face it shows
LONG_SIDE = 1920


def media_facts(video: str, folder: Path, audio_track: int | None = None) -> dict[str, Any]:
    """`odd` names what a browser may not know: the container, the picture's codec and the sound's."""
    facts: dict[str, Any] = {"source": link(video, folder), "name": printable(Path(video).name), "odd": {}}
    with suppress(MediaError), open_container(Path(video)) as container:
        kinds: dict[str, tuple[str, Sequence[str]]] = {
            "container": (container.format.name.partition(",")[0], CONTAINERS)
        }
        for part, streams, known in (
            ("picture", container.streams.video, PICTURES),
            ("sound", container.streams.audio, SOUNDS),
        ):
            for stream in streams[:1]:
                if stream.codec_context and not stream.disposition & av.stream.Disposition.attached_pic:
                    kinds[part] = stream.codec_context.codec.canonical_name, known
        facts["odd"] = {part: name.upper() for part, (name, known) in kinds.items() if name not in known}
        facts |= {"picture": "picture" in kinds, "track": audio_track, "tracks": len(container.streams.audio)}
        facts["origin"] = max(0, (container.start_time or 0) / av.time_base)
    return facts


def portraits(video: str, rows: Sequence[Utterance]) -> dict[str, str]:
    """A JPEG's data address for each speaker whose face was seen, from the utterance that shows it longest."""
    moments = {}
    for row in sorted(
        rows, key=lambda row: ("speaker_uncertain" not in row.flags, row.face_coverage * len(row.face_frames))
    ):
        if row.speaker and (seen := [(time, box) for time, box in row.face_frames if box]):
            moments[row.speaker] = seen[len(seen) // 2]
    found = {}
    with suppress(MediaError, av.FFmpegError):  # the recording may be gone
        if moments and (media := probe(Path(video))).video_stream is not None:
            with closing(FrameReader(media, 1)) as reader:
                for speaker, (time, box) in sorted(moments.items(), key=lambda item: item[1][0]):
                    if picture := next(reader.pictures(np.array([time]), 30)):
                        found[speaker] = _jpeg(*picture.image(LONG_SIDE, "bgr24"), box)
    return found


def _jpeg(image: np.ndarray, scale: float, box: Box) -> str:
    side = max(2, round(PORTRAIT_SCALE * scale * max(box.width, box.height)))
    centre = scale * (box.x + box.width / 2), scale * (box.y + box.height / 2)
    crop = cv2.resize(
        cv2.getRectSubPix(image, (side, side), centre), (PORTRAIT_PIXELS,) * 2, interpolation=cv2.INTER_AREA
    )
    return "data:image/jpeg;base64," + base64.b64encode(cv2.imencode(".jpg", crop)[1].tobytes()).decode()
