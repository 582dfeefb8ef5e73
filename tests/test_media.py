"""Odd files give what the clean file gives; broken ones give one line."""

import socket
from itertools import chain

import av
import numpy as np
import pytest
from conftest import EXAMPLE, GOOD, letters

import r3dg
from r3dg.extractors.decode import media
from r3dg.extractors.decode.frames import FrameReader
from r3dg.extractors.decode.sound import read_sound
from scripts.synthetic import music, silence, speak, write


def assert_same(rows, clean, *, later=0.0, tolerance=0.06):
    (row,) = rows
    assert letters(row.text) == letters(GOOD)
    np.testing.assert_allclose([w.start for w in row.words], [w.start + later for w in clean.words], atol=tolerance)
    assert row.score == pytest.approx(clean.score, abs=0.3)
    assert row.face_coverage > 0.8
    np.testing.assert_allclose(row.face_box, clean.face_box, atol=8)


def remux(source, target, keep):
    with av.open(source) as old, av.open(target, "w") as new:
        streams = [new.add_stream_from_template(stream) for stream in old.streams]
        for packet in old.demux():
            if packet.size and keep(packet):
                packet.stream = streams[packet.stream_index]
                new.mux(packet)
    return target


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_and_mirror_tags(tmp_path, frames, degrees, mirrored):
    stored = [np.rot90(frame[:, ::-1] if mirrored else frame, -degrees // 90) for frame in frames[:3]]
    path = write(tmp_path / "phone.mp4", stored, rotation=(degrees, mirrored))
    picture = next(FrameReader(media.probe(path), 1).pictures(np.zeros(1), 5))
    assert (picture.width, picture.height) == (320, 240)
    assert np.abs(picture.image(320, "rgb24")[0] - frames[0].astype(int)).mean() < 6


def test_sideways_phone_video_has_the_upright_face(tmp_path, pipeline, frames, speech, clean):
    path = write(tmp_path / "phone.mov", [np.rot90(frame, -1) for frame in frames], speech, rotation=(90, False))
    assert_same(pipeline.run(path), clean)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_variable_frame_rate_is_sampled_by_time(tmp_path, suffix):
    times = np.concatenate([np.arange(60) / 30, 2 + np.arange(10) / 5])
    clock_faces = [np.full((32, 32, 3), round(60 * time), np.uint8) for time in times]
    path, asked = write(tmp_path / f"v{suffix}", clock_faces, times=times.tolist(), fps=30), np.arange(19) / 5
    shown = [
        picture.image(32, "gray")[0].mean() / 60 for picture in FrameReader(media.probe(path), 1).pictures(asked, 5)
    ]
    np.testing.assert_allclose(shown, asked, atol=0.06)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_jumping_ahead_and_back_shows_the_same_pictures(tmp_path, suffix):
    path = write(tmp_path / f"v{suffix}", (np.full((32, 32, 3), n % 50 * 5, np.uint8) for n in range(15 * 70)))
    reader = FrameReader(media.probe(path), 1)
    for time in (1.0, 61.0, 62.2, 3.0):
        (picture,) = reader.pictures(np.array([time]), 5)
        assert picture.image(32, "gray")[0].mean() == pytest.approx(round(time * 15) % 50 * 5, abs=2.5)


def test_sound_that_starts_after_the_picture(tmp_path, pipeline, frames, speech, clean):
    path = write(tmp_path / "late.mkv", [frames[0]] * 30 + frames, speech, audio_start=2, audio_codec="flac")
    assert_same(pipeline.run(path), clean, later=2)


@pytest.mark.parametrize("suffix", [".mkv", ".ts"])
def test_container_that_starts_late(tmp_path, pipeline, frames, speech, clean, suffix):
    results = pipeline.run(write(tmp_path / f"late{suffix}", frames, speech, start=7, audio_rate=48000))
    assert_same(results, clean, tolerance=0.08)
    assert not results[0].flags


def test_missing_packets_become_silence(tmp_path, pipeline, frames, speech, clean):
    whole = write(tmp_path / "whole.mkv", [frames[0]] * 45 + frames, np.append(silence(3), speech), audio_codec="flac")
    holed = remux(
        whole, tmp_path / "holed.mkv", lambda p: p.stream.type == "video" or not 1 < p.pts * p.time_base < 2.2
    )
    assert_same(pipeline.run(holed), clean, later=3)


def test_streams_joined_end_to_end_keep_both_halves(tmp_path, pipeline, frames, speech):
    half = write(tmp_path / "half.ts", frames, speech).read_bytes()
    (tmp_path / "both.ts").write_bytes(half + half)
    rows = pipeline.run(tmp_path / "both.ts")
    assert letters("".join(row.text for row in rows)) == letters(GOOD * 2)
    assert rows[-1].face_coverage > 0.8


@pytest.mark.parametrize(("layout", "gains"), [("stereo", [1, -1]), ("stereo", [0, 1]), ("5.1", [0, 0, 1, 0, 0, 0])])
def test_speech_survives_the_mix(tmp_path, pipeline, frames, speech, clean, layout, gains):
    assert_same(pipeline.run(write(tmp_path / "mix.mp4", frames, np.outer(gains, speech), layout=layout)), clean)


def test_audio_tracks_can_be_chosen(tmp_path, pipeline, frames, speech):
    path = write(tmp_path / "two.mkv", frames, speech, speak("Good morning, everyone."))
    first, second = pipeline.run(path), pipeline.run(path, audio_track=1)
    assert (first.recordings[0].audio_track, letters(first[0].text)) == (0, letters(GOOD))
    assert (second.recordings[0].audio_track, letters(second[0].text)) == (1, "goodmorningeveryone")
    with pytest.raises(r3dg.MediaError, match="has 2 audio track"):
        pipeline.run(path, audio_track=2)


def test_no_tracks_speech_is_dropped_unnoticed(tmp_path, pipeline, frames, speech, clean):
    (both,) = pipeline.run(write(tmp_path / "two.mkv", frames, speech, speak("Good morning, everyone."))).recordings
    assert both.notes == ("Audio track 1 has speech too, which was left out: --audio-track 1.",)
    results = pipeline.run(write(tmp_path / "silent-first.mkv", frames, speech * 0, speech, audio_codec="flac"))
    assert_same(results, clean)
    assert results.recordings[0].audio_track == 1


@pytest.mark.parametrize("channel", [3, 5])
def test_a_recorders_inputs_stored_as_surround_channels(tmp_path, pipeline, speech, channel):
    other = speak("Good morning, everyone.")
    channels = np.zeros((6, len(speech) + len(other)), np.float32)
    channels[2, : len(speech)], channels[channel, len(speech) :] = speech, other * 0.5
    rows = pipeline.run(write(tmp_path / "recorder.wav", None, channels, layout="5.1", audio_codec="pcm_s16le"))
    assert letters("".join(row.text for row in rows)) == letters(GOOD + "Good morning, everyone.")


@pytest.mark.parametrize(("suffix", "codec"), [(".ogg", "libopus"), (".webm", "libopus"), (".mka", "flac")])
def test_a_clock_that_restarts_loses_nothing(tmp_path, pipeline, speech, suffix, codec):
    parts = [
        write(tmp_path / f"{n}{suffix}", None, sound, audio_codec=codec, audio_rate=48000).read_bytes()
        for n, sound in enumerate((speech, speak("Good morning, everyone.")))
    ]
    (path := tmp_path / f"chained{suffix}").write_bytes(b"".join(parts))
    rows = pipeline.run(path)
    assert [letters(row.text) for row in rows] == [letters(GOOD), "goodmorningeveryone"]
    assert rows[1].start == pytest.approx(len(speech) / 16000, abs=0.2)


def test_one_damaged_timestamp_does_not_restart_the_clock():
    for damaged in (0, 9999):
        clock = media.Clock(0, restarts=True)
        shown = [clock.shown(time, 0.5) for time in (5, 5.5, damaged, 6.5, 7)]
        assert (shown[3:], clock.restarted) == ([6.5, 7], False)


def test_a_clock_that_starts_after_a_day(tmp_path, pipeline, frames, speech, clean):
    assert_same(pipeline.run(write(tmp_path / "late.mkv", frames, speech, start=100_000, audio_codec="flac")), clean)


def test_a_telephone_call_in_suns_format_is_found_in_a_folder(tmp_path, pipeline, speech):
    write(tmp_path / "call.au", None, speech, audio_codec="pcm_mulaw", audio_rate=8000)
    (row,) = pipeline.run(tmp_path)
    assert (letters(row.text), row.flags) == (letters(GOOD), ("no_video", "no_face"))


def test_a_tag_that_is_not_utf8_does_no_harm(tmp_path, pipeline, frames, speech, clean):
    path = write(tmp_path / "tagged.mp4", frames, speech)
    head, _, tail = path.read_bytes().rpartition(b"Lavf")
    path.write_bytes(head + b"caf\xe9" + tail)
    assert_same(pipeline.run(path), clean)


def test_no_sound(tmp_path, pipeline, frames):
    path = write(tmp_path / "mute.mp4", frames)
    results = pipeline.run(path)
    assert (len(results), results.recordings[0].notes) == (0, ("It has no sound.",))
    (row,) = pipeline.run(path, segment="whole")
    assert row.score is None
    assert "no_audio" in row.flags


def test_no_picture(tmp_path, pipeline, speech):
    (row,) = pipeline.run(write(tmp_path / "voice.wav", None, speech, audio_codec="pcm_s16le"))
    assert row.score > 1
    assert (row.flags, row.face_box, row.face_coverage) == (("no_video", "no_face"), None, 0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ten-bit.mov", {"pixel_format": "yuv420p10le"}),
        ("full-range.mp4", {"video": {"color_range": 2}}),
        ("pq.mkv", {"pixel_format": "yuv420p10le", "video": {"color_trc": 16, "color_primaries": 9, "colorspace": 9}}),
        ("hlg.mov", {"pixel_format": "yuv420p10le", "video": {"color_trc": 18, "color_primaries": 9, "colorspace": 9}}),
        (
            "odd.webm",
            {"codec": "libvpx", "audio_codec": "libopus", "audio_rate": 48000, "video": {"width": 319, "height": 239}},
        ),
        ("old.avi", {"codec": "mpeg4", "audio_codec": "pcm_s16le"}),
        ("b-frames.avi", {"audio_codec": "pcm_s16le"}),
        ("old.flv", {"codec": "flv", "audio_codec": "mp3", "audio_rate": 44100}),
        ("old.mpg", {"codec": "mpeg2video", "audio_codec": "mp2", "audio_rate": 44100}),
    ],
)
def test_formats(tmp_path, pipeline, frames, speech, clean, name, options):
    results = pipeline.run(write(tmp_path / name, frames, speech, **options))
    assert_same(results, clean, tolerance=0.1)
    assert not results[0].flags


def test_boxes_of_squeezed_pixels_are_as_displayed(tmp_path, pipeline, frames, speech, clean):
    from fractions import Fraction

    squeezed = [frame[:, ::2] for frame in frames]
    assert_same(
        pipeline.run(write(tmp_path / "dv.mp4", squeezed, speech, video={"sample_aspect_ratio": Fraction(2)})), clean
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (lambda _: b"", "is empty"),
        (lambda _: b"Dear diary" * 99, "not a recording"),
        (lambda whole: whole[: whole.index(b"moov") - 4], "damaged"),
    ],
)
def test_broken_files_get_one_line(tmp_path, cli, clip, content, cause):
    path = tmp_path / "broken.mp4"
    if content:
        path.write_bytes(content(clip.read_bytes()))
    result = cli("run", path)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (1, "")
    assert str(path) in line
    assert cause in line


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_cut_off_file_yields_what_it_has(tmp_path, pipeline, suffix):
    whole = (EXAMPLE if suffix == ".mp4" else remux(EXAMPLE, tmp_path / "whole.mkv", bool)).read_bytes()
    path = tmp_path / f"copying{suffix}"
    path.write_bytes(whole[: len(whole) * 6 // 10])
    for results in (pipeline.run(path), pipeline.run(path)):
        assert results[0].text.startswith("This film is wonderful")
        assert all("partial_file" in row.flags for row in results)
        assert "cut off" in results.recordings[0].notes[0]
    path.write_bytes(whole)
    assert ["partial_file" in row.flags for row in pipeline.run(path)] == [False] * 4


def test_playlists_open_nothing_else(tmp_path, pipeline, clip):
    (tmp_path / "real.mp4").write_bytes(clip.read_bytes())
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        scripts = (
            "ffconcat version 1.0\nfile real.mp4\n",
            f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{address}\n#EXT-X-ENDLIST\n",
        )
        for script in scripts:
            (tmp_path / "list.mp4").write_text(script)
            with pytest.raises(r3dg.MediaError, match="not a recording"):
                pipeline.run(tmp_path / "list.mp4")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_limits(tmp_path, pipeline):
    with pytest.raises(r3dg.MediaError, match="limit is 8192 px"):
        pipeline.run(write(tmp_path / "wide.mp4", [np.zeros((16, 8208, 3), np.uint8)]))
    black = [np.zeros((16, 16, 3), np.uint8)] * 2
    with pytest.raises(r3dg.MediaError, match="25 hours; the limit is 24"):
        pipeline.run(write(tmp_path / "long.mkv", black, times=[0, 25 * 3600]))
    with pytest.raises(r3dg.MediaError, match=r"30 minutes.*--segment auto"):
        pipeline.run(write(tmp_path / "half-hour.mkv", black, times=[0, 1800]), segment="whole")


def test_sound_keeps_its_length_at_other_rates(tmp_path):
    path = write(tmp_path / "a.flac", None, music(20), audio_codec="flac", audio_rate=44100)
    assert sum(map(len, read_sound(media.probe(path)))) == pytest.approx(20 * 16000, abs=20)


def test_300_damaged_files_give_a_result_or_one_line(tmp_path):
    from scripts.synthetic import talking

    sound, random = speak("Fine."), np.random.default_rng(0)
    kinds = {
        ".mp4": {"options": {"movflags": "faststart"}},
        ".mkv": {},
        ".avi": {"codec": "mpeg4", "audio_codec": "pcm_s16le"},
        ".flv": {},
        ".ts": {},
    }
    (tmp_path / "damaged").mkdir()
    for suffix, options in kinds.items():
        whole = np.fromfile(write(tmp_path / f"whole{suffix}", talking(sound, 15), sound, **options), np.uint8)
        for number, reach in enumerate(chain([0] * 20, [1500] * 20, [len(whole)] * 20)):  # cuts, headers, anywhere
            copy = whole.copy() if reach else whole[: random.integers(len(whole))]
            if reach:
                copy[random.integers(reach, size=random.integers(1, 12))] ^= np.uint8(random.integers(1, 256))
            copy.tofile(tmp_path / "damaged" / f"{number}{suffix}")
    results = r3dg.run(tmp_path / "damaged", whisper="tiny")
    errors = [recording.error for recording in results.failures]
    assert len(results.recordings) == 300
    assert len(results) > 100
    assert [e for e in errors if "\n" in e or "crashed" in e or "itself failed" in e] == []
