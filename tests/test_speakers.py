"""Every row belongs to one person: by voices, by channels and tracks, and by faces."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchaudio
from conftest import BAD, GOOD, LIGHT, letters, stages_run
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file

import r3dg
from benchmarks.common import sound_of
from r3dg.datasets.splits import split_groups
from r3dg.extractors.speakers import embeddings
from r3dg.extractors.speakers.assignment import SpeakerPieces
from r3dg.extractors.speakers.clustering import cluster_speakers, unit
from r3dg.extractors.speech.sentences import cut_utterances
from scripts.corpora import read_rows, write_rows
from scripts.synthetic import MAN, RATE, call, music, silence, speak, write

LINES = (
    "Tell me about the new bicycle.",
    "The chain broke and it was awful",
    "That sounds bad. Did you call the company?",
    "Nobody helped me at all.",
)
ROWS = [
    ("S1", LINES[0]),
    ("S2", LINES[1]),
    ("S1", "That sounds bad."),
    ("S1", "Did you call the company?"),
    ("S2", LINES[3]),
]


def said(rows):
    return [(row.speaker, letters(row.text)) for row in rows]


def expected(names=None, rows=ROWS):
    return [((names or {}).get(speaker, speaker), letters(text)) for speaker, text in rows]


def wav(path, sound):
    return write(path, None, sound, audio_codec="pcm_s16le", layout="stereo" if sound.ndim > 1 else "mono")


@pytest.fixture
def by_pitch(monkeypatch, tmp_path):
    """Options with a stand-in for the voice model, which the hub may not serve. It knows a man by his low notes."""

    def print_of(samples):
        power, hertz = np.abs(np.fft.rfft(samples)) ** 2, np.fft.rfftfreq(len(samples), 1 / RATE)
        is_man = power[(hertz > 60) & (hertz < 135)].sum() > 0.02 * power[hertz < 400].sum()
        return unit(np.random.default_rng(0).normal(size=embeddings.EMBEDDING_WIDTH)) * (1 if is_man else -1)

    monkeypatch.setattr("r3dg.pipeline.networks.SpeakerEmbedder", lambda _: print_of)
    (file := tmp_path / "pitch.onnx").write_text("pitch")
    return {"voice_model": file}


@pytest.fixture(params=["stand-in", "real"])
def voice_model(request):
    if request.param == "stand-in":
        return request.getfixturevalue("by_pitch")
    return {"voice_model": request.getfixturevalue("data") / "models" / embeddings.SPEAKER_MODEL.name}


@pytest.fixture
def talk(tmp_path):
    return wav(tmp_path / "talk.wav", call(LINES, pause=0.05).sum(axis=0))


def test_voices_cut_the_rows_and_get_their_names(tmp_path, talk, voice_model):
    sample = wav(
        tmp_path / "sample.wav",
        speak("We walked along the river in the morning, and the market was already full of people.", MAN),
    )
    with r3dg.Pipeline(**voice_model) as pipeline:
        assert said(pipeline.run(talk)) == expected()
        named = pipeline.run(talk, voice={"Guest": sample})
        assert said(named) == expected({"S2": "Guest"})
        only = pipeline.run(talk, voice={"Guest": sample}, only="guest")
        assert (list(only), stages_run(only)) == ([named[1], named[4]], set())
        assert "Its speakers: S1, S2" in pipeline.run(talk, only="Guest").recordings[0].notes[0]
        assert {row.speaker for row in pipeline.run(talk, speakers=1)} == {"S1"}
        assert {
            row.speaker for row in pipeline.run((speak(f"{GOOD} {BAD} {LINES[2]}"), RATE), voice={"Guest": sample})
        } == {"S1"}

        (tmp_path / "cuts.csv").write_text(
            "start,end,speaker\n" + "".join(f"{r.start},{r.end},{'Host' * (r.index == 0)}\n" for r in named)
        )
        assert [row.speaker for row in pipeline.run(talk, transcript=tmp_path / "cuts.csv")] == [
            "Host",
            "S1",
            "Host",
            "Host",
            "S1",
        ]


def test_a_dataset_gets_speakers_but_no_voiceprints_and_keeps_a_recording_whole(tmp_path, talk, by_pitch):
    options = by_pitch | {"cache_dir": tmp_path / "cache"}
    r3dg.run(talk, **options)  # the stand-in lives in this process, so a worker gets its prints from the cache
    dataset = r3dg.Dataset(r3dg.extract(talk, tmp_path / "set", audio_layer=LIGHT["audio_layer"], **options).folder)
    assert {(row["speaker"], row["speaker_given"], row["mode"]) for row in dataset.rows} == {
        (f"{talk}/S{n}", False, "train") for n in (1, 2)
    }

    def holds_a_voiceprint(folder):
        arrays = [array for file in folder.rglob("*.safetensors") for array in load_file(file).values()]
        assert arrays
        return any(array.shape[1:] == (embeddings.EMBEDDING_WIDTH,) for array in arrays)

    assert (holds_a_voiceprint(tmp_path / "cache"), holds_a_voiceprint(tmp_path / "set")) == (True, False)


def test_recordings_of_a_known_person_stay_together_while_that_leaves_enough():
    def groups(*pairs):
        return split_groups(
            [SimpleNamespace(video_id=video, speaker=name, speaker_given=False) for video, name in pairs]
        )

    assert groups(("a", "Guest"), ("b", "Guest"), ("b", "b/S1"), ("c", None), ("d", None)) == ["a", "a", "a", "c", "d"]
    assert groups(("a", "Host"), ("b", "Host"), ("c", "Host")) == ["a", "b", "c"]


def test_without_the_model_it_says_so_once(monkeypatch, caplog, talk, clip):
    monkeypatch.setattr("r3dg.pipeline.networks._speaker_encoder_file", lambda _: None)
    with r3dg.Pipeline() as pipeline:
        assert {row.speaker for row in pipeline.run(talk)} == {None}
        assert pipeline.run(clip)[0].speaker == "S1"
        with pytest.raises(r3dg.ModelError, match="--voice needs the voice model"):
            pipeline.run(talk, voice={"Guest": clip})
    assert caplog.text.count("The model that tells voices apart could not be downloaded") == 1


def test_another_file_is_no_voice_model(clip):
    with pytest.raises(r3dg.ModelError, match="not the voice model"):
        r3dg.run(clip, voice_model=clip)


def test_the_filterbank_is_kaldis(speech):
    sound = speech + np.random.default_rng(0).normal(0, 1e-3, len(speech)).astype(np.float32)
    reference = torchaudio.compliance.kaldi.fbank(torch.tensor(sound)[None], num_mel_bins=80)
    np.testing.assert_allclose(embeddings.filterbank(sound), reference, atol=0.02)


@settings(max_examples=20)
@given(st.lists(st.integers(6, 60), min_size=1, max_size=6), st.integers(0, 99))
def test_planted_voices_are_counted_and_found(sizes, seed):
    random = np.random.default_rng(seed)
    people, truth = (
        unit(random.normal(size=(len(sizes), 192))),
        random.permutation(np.repeat(np.arange(len(sizes)), sizes)),
    )
    prints, seconds = unit(people[truth] + 1.2 * unit(random.normal(size=(len(truth), 192)))), np.full(len(truth), 1.3)
    for count in (None, len(sizes)):
        found = (prints @ cluster_speakers(prints, seconds, count).T).argmax(axis=1)
        assert len(set(zip(found, truth, strict=True))) == len(set(found)) == len(sizes)


def words(*parts):
    """Words of 0.3 s; a number between them is a pause."""
    found, now = [], 0.0
    for part in parts:
        for word in part.split() if isinstance(part, str) else ():
            found.append(r3dg.Word(word, now, now := now + 0.3, 1))
        now += 0 if isinstance(part, str) else part
    return found


def test_a_speaker_changes_at_the_sentence_inside_a_mixed_piece():
    voices = SpeakerPieces(np.array([[0, 0.9], [0.9, 2.1], [2.1, 3]]), np.array([[0.6, 0], [0.32, 0.3], [0, 0.6]]))
    assert voices.of_words(words("one two three four. Five six seven eight nine ten")) == [0] * 4 + [1] * 6
    assert (voices.is_doubtful(0, 0, 1.2), voices.is_doubtful(0, 1, 2)) == (False, True)


@pytest.mark.parametrize(
    ("parts", "rows"),
    [
        (("how was it", 0.7, "not bad", 0.7, "and you"), ["how was it", "not bad", "and you"]),
        (("It was,", 0.7, "well, fine."), ["It was, well, fine."]),
        (("Good. So,", 1.5, "we left. And.", 0.4, "It rained."), ["Good.", "So, we left.", "And. It rained."]),
        (("we left", 1.3, "and", 4, "It rained."), ["we left and", "It rained."]),
        (("Did you? Yes.", 0.2, "So?", 0.2, "Okay."), ["Did you?", "Yes.", "So?", "Okay."]),
    ],
)
def test_cuts(parts, rows):
    assert [" ".join(word.word for word in row) for row in cut_utterances(words(*parts))] == rows


def test_crosstalk_on_two_channels_survives_and_runs_again(tmp_path, pipeline):
    sound = np.zeros((2, 4 * RATE), np.float32)
    for channel, (own, lead) in enumerate(((speak(GOOD), 0.2), (speak(BAD, MAN), 0.6))):
        sound[channel, int(lead * RATE) :][: len(own)] = own
    rows = pipeline.run(wav(tmp_path / "call.wav", sound))
    assert said(rows) == expected(rows=[("S1", GOOD), ("S2", BAD)])
    assert all("overlap" in row.flags for row in rows)
    rows.save(tmp_path / "rows.csv")
    assert list(pipeline.run(tmp_path / "rows.csv")) == list(rows)


def test_tracks_that_take_turns_are_speakers(tmp_path, pipeline):
    results = pipeline.run(write(tmp_path / "tracks.mkv", None, *call(LINES)))
    assert (said(results), results.recordings[0].notes) == (expected(), ())


@pytest.mark.parametrize("kind", ["bleed", "late copy", "much later copy", "wide music"])
def test_channels_that_hear_the_same_are_heard_once(tmp_path, pipeline, kind):
    apart = call([GOOD, BAD])
    mono, backing = apart.sum(axis=0), np.array([music(8, seed)[: apart.shape[1]] for seed in (1, 2)])
    sound = {
        "bleed": apart + 0.1 * np.roll(apart[::-1], 90, axis=1),
        "late copy": np.array([mono, np.roll(mono, 1500)]) * [[1], [0.3]],
        "much later copy": np.array([mono, np.roll(mono, 4000)]),
        "wide music": mono + backing / 4,
    }[kind]
    assert [letters(row.text) for row in pipeline.run(wav(tmp_path / "room.wav", sound))] == [
        letters(GOOD),
        letters(BAD),
    ]


@pytest.mark.parametrize(("delay_seconds", "gain_db"), [(0.05, -10), (0.3, -20), (0.6, -10), (0.6, -35), (0.9, -15)])
@pytest.mark.parametrize("as_tracks", [False, True])
def test_an_echo_in_the_other_channel_is_heard_once(tmp_path, pipeline, as_tracks, delay_seconds, gain_db):
    sound = np.pad(call([GOOD, BAD], pause=0.8), ((0, 0), (0, RATE)))
    sound[1] += np.roll(sound[0], round(delay_seconds * RATE)) * 10 ** (gain_db / 20)
    rows = pipeline.run(
        write(tmp_path / "echo.mkv", None, *sound, audio_codec="pcm_s16le")
        if as_tracks
        else wav(tmp_path / "echo.wav", sound)
    )
    assert said(rows) == expected(rows=[("S1", GOOD), ("S2", BAD)])


@pytest.mark.parametrize("as_tracks", [False, True])
def test_a_cut_has_the_words_of_every_channel(tmp_path, pipeline, as_tracks):
    sound = call(LINES)
    path = (
        write(tmp_path / "tracks.mkv", None, *sound, audio_codec="pcm_s16le")
        if as_tracks
        else wav(tmp_path / "call.wav", sound)
    )
    (tmp_path / "cuts.csv").write_text(f"path,speaker,start,end\n{path.name},call 1,0,{sound.shape[1] / RATE}\n")
    for rows in (pipeline.run(path, segment="whole"), pipeline.run(tmp_path / "cuts.csv")):
        assert [letters(row.text) for row in rows] == [letters(" ".join(LINES))]
        rows.save(tmp_path / "rows.csv")
        assert [row.text for row in pipeline.run(tmp_path / "rows.csv")] == [rows[0].text]


@pytest.mark.parametrize("column", ["text", "speaker"])
@pytest.mark.parametrize("has_voice_model", [False, True])
def test_an_emptied_cell_is_filled_from_the_speakers_own_channel(
    tmp_path, request, monkeypatch, column, has_voice_model
):
    options = request.getfixturevalue("by_pitch") if has_voice_model else {}
    if not has_voice_model:
        monkeypatch.setattr("r3dg.pipeline.networks._speaker_encoder_file", lambda _: None)
    sound = np.pad(call([GOOD, BAD, LINES[0], LINES[3]], pause=1.2), ((0, 0), (0, RATE)))
    interjection = speak("That sounds bad.", MAN)
    sound[1, 2 * RATE :][: len(interjection)] += interjection
    with r3dg.Pipeline(**options) as pipeline:
        rows = pipeline.run(wav(tmp_path / "call.wav", sound))
        assert said(rows)[:2] == expected(rows=[("S1", GOOD), ("S2", "That sounds bad.")])
        rows.save(table := tmp_path / "rows.csv")
        cells = read_rows(table)
        cells[1][column] = ""
        assert said(pipeline.run(write_rows(table, cells))) == said(rows)


def test_someone_who_only_interjects_keeps_their_channel(tmp_path, pipeline):
    line = speak("This film is wonderful and the music is beautiful and the actors are all very good.")
    interjection, sound = speak("That sounds bad.", MAN), np.zeros((2, len(line)), np.float32)
    sound[0], sound[1, RATE : RATE + len(interjection)] = line, interjection
    rows = pipeline.run(path := wav(tmp_path / "call.wav", sound))
    rows.save(table := tmp_path / "rows.csv")
    assert said(pipeline.run(write_rows(table, [row | {"text": ""} for row in read_rows(table)]))) == said(rows)

    dataset = r3dg.Dataset(r3dg.extract(path, tmp_path / "set", segment="whole").folder)
    assert dataset.tensors(dataset.rows[0])["audio_spans"].max() >= rows[0].end


@pytest.mark.parametrize("kind", ["safety copy", "commentary"])
def test_a_track_with_a_quiet_copy_of_another_is_no_speaker(tmp_path, pipeline, kind):
    main = np.pad(speak(f"{GOOD} {BAD}"), (0, 3 * RATE))
    second, remark = 0.2 * main, speak(LINES[3], MAN)
    if kind == "commentary":
        second[-len(remark) :] += remark
    results = pipeline.run(write(tmp_path / "film.mkv", None, main, second, audio_codec="pcm_s16le"))
    assert [letters(row.text) for row in results] == [letters(GOOD), letters(BAD)]
    assert results.recordings[0].notes == ("Audio track 1 has speech too, which was left out: --audio-track 1.",)


def test_tracks_that_bleed_into_each_other_keep_their_speakers(tmp_path, pipeline):
    apart = call([GOOD, BAD], pause=0.8)
    tracks = apart + 0.1 * np.roll(apart[::-1], 90, axis=1)
    rows = pipeline.run(write(tmp_path / "room.mkv", None, *tracks, audio_codec="pcm_s16le"))
    assert said(rows) == expected(rows=[("S1", GOOD), ("S2", BAD)])


def test_a_sample_must_be_one_person_and_is_missed_aloud(tmp_path, talk, voice_model):
    man = wav(tmp_path / "man.wav", speak(f"{GOOD} {BAD} {LINES[2]}", MAN))
    with r3dg.Pipeline(**voice_model) as pipeline:
        with pytest.raises(r3dg.UsageError, match=r"talk\.wav has more than one voice"):
            pipeline.run(man, voice={"Guest": talk})
        results = pipeline.run((speak(f"{GOOD} {BAD}"), RATE), voice={"Guest": man})
        assert results.recordings[0].notes == ("No voice in it matches the sample of Guest.",)
        assert pipeline.run(talk, voice={"Guest": man}).recordings[0].notes == ()


def test_each_turn_has_its_own_language(data, tmp_path, pipeline):
    mandarin = sound_of(data / "media" / "zh_aishell_BAC009S0724W0121.wav")
    sound = np.concatenate(
        [speak(f"{GOOD} {LINES[0]}"), silence(0.3), mandarin * 0.5 / mandarin.max(), silence(0.3), speak(BAD)]
    )
    rows = pipeline.run(wav(tmp_path / "interpreted.wav", sound))
    assert [row.language for row in rows] == ["en", "en", "zh", "en"]
    assert None not in [row.score for row in rows]
