"""What a page needs to know of a recording: whether browsers can play it, its start time, and its speakers' faces."""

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
from r3dg.records import Box, FaceFrame, Utterance
from r3dg.runtime.progress import printable

# What all common browsers play, by FFmpeg's names.
CONTAINERS = ("mov", "matroska", "ogg", "wav", "mp3", "flac", "aac")
AUDIO_CODECS = (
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
VIDEO_CODECS = ("h264", "vp8", "vp9", "av1")
PLAYABLE = {"container": CONTAINERS, "picture": VIDEO_CODECS, "sound": AUDIO_CODECS}
PORTRAIT_PIXELS = 96  # its side
PORTRAIT_SCALE = 1.5  # its side, in sides of the face's box
FRAME_LONG_SIDE_PIXELS = 1920


def media_facts(video: str, folder: Path, audio_track: int | None = None) -> dict[str, Any]:
    """Returns what the player needs to know of a recording, for a page in `folder`.

    `odd` names what a browser may not play: the container, the picture's codec and the sound's.
    """
    facts: dict[str, Any] = {"source": link(video, folder), "name": printable(Path(video).name), "odd": {}}
    with suppress(MediaError), open_container(Path(video)) as container:
        names = _format_names(container)
        facts["odd"] = {part: name.upper() for part, name in names.items() if name not in PLAYABLE[part]}
        facts["picture"] = "picture" in names
        facts["track"] = audio_track
        facts["tracks"] = len(container.streams.audio)
        facts["origin"] = max(0, (container.start_time or 0) / av.time_base)
    return facts


def _format_names(container: av.container.InputContainer) -> dict[str, str]:
    """Returns FFmpeg's names for the container and for the codecs of its first video and audio streams."""
    names = {"container": container.format.name.partition(",")[0]}
    for part, streams in (("picture", container.streams.video), ("sound", container.streams.audio)):
        if not streams:
            continue
        stream = streams[0]
        is_cover_art = stream.disposition & av.stream.Disposition.attached_pic
        if stream.codec_context and not is_cover_art:
            names[part] = stream.codec_context.codec.canonical_name
    return names


def portraits(video: str, rows: Sequence[Utterance]) -> dict[str, str]:
    """Returns a JPEG, as a data URL, for each speaker whose face was seen."""
    frames = _portrait_frames(rows)
    if not frames:
        return {}
    urls = {}
    with suppress(MediaError, av.FFmpegError):  # the recording may be gone
        media = probe(Path(video))
        if media.video_stream is None:
            return {}
        with closing(FrameReader(media, 1)) as reader:
            for speaker, (time, box) in sorted(frames.items(), key=lambda item: item[1].time):
                picture = next(reader.pictures(np.array([time]), 30))
                if picture and box:
                    image, scale = picture.image(FRAME_LONG_SIDE_PIXELS, "bgr24")
                    urls[speaker] = _portrait_url(image, scale, box)
    return urls


def _portrait_frames(rows: Sequence[Utterance]) -> dict[str, FaceFrame]:
    """Returns, for each speaker, the middle frame of the utterance that shows the face longest and without doubt."""

    def quality(row: Utterance) -> tuple[bool, float]:
        return "speaker_uncertain" not in row.flags, row.face_coverage * len(row.face_frames)

    frames = {}
    for row in sorted(rows, key=quality):  # the best comes last, and replaces the others
        with_face = [FaceFrame(time, box) for time, box in row.face_frames if box]
        if row.speaker and with_face:
            frames[row.speaker] = with_face[len(with_face) // 2]
    return frames


def _portrait_url(image: np.ndarray, scale: float, box: Box) -> str:
    """Crops the face in `box` from an image that is `scale` times the displayed size."""
    side = max(2, round(PORTRAIT_SCALE * scale * max(box.width, box.height)))
    centre = scale * (box.x + box.width / 2), scale * (box.y + box.height / 2)
    crop = cv2.getRectSubPix(image, (side, side), centre)
    portrait = cv2.resize(crop, (PORTRAIT_PIXELS, PORTRAIT_PIXELS), interpolation=cv2.INTER_AREA)
    _, jpeg = cv2.imencode(".jpg", portrait)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()
