"""What the words, the voice and the face each say alone; rows without words; and `arousal`."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pandas
import pytest
import torch
from conftest import BAD, EXAMPLE, GOOD, TINY

import r3dg
from r3dg.formats.transcripts.cues import read_cues
from r3dg.formats.transcripts.praat_elan import read_eaf, read_textgrid
from r3dg.models.checkpoint import Checkpoint, Start
from r3dg.models.samples import Sample
from r3dg.models.scorer import Scorer
from r3dg.pipeline.predictions import disagree
from r3dg.runtime import network
from r3dg.runtime.compute import Compute
from r3dg.training.trainable import Trainable
from scripts.corpora import clips, write_rows
from scripts.synthetic import silence, write

MODELS = ["sentiment", "emotion", "arousal"]
STREAM_WIDTH = 4


@pytest.fixture(scope="module")
def results():
    return r3dg.run(EXAMPLE, MODELS, details=True)


def test_a_complaint_with_a_grin_has_mixed_signals(results):
    praise, complaint, plain, _ = results
    assert (complaint.readings["words"].label, complaint.readings["face"].label) == ("negative", "positive")
    assert ["mixed_signals" in row.flags for row in (praise, complaint, plain)] == [False, True, False]
    assert plain.scores["emotion"].readings["face"].label == "happy"
    assert plain.scores["arousal"].readings == {
        "words": None,
        "voice": plain.scores["arousal"].readings["voice"],
        "face": None,
    }
    assert plain.scores["arousal"].readings["voice"].score == plain.scores["arousal"].score


def test_a_steady_smile_is_no_opinion(results):
    assert [row.readings["face"].label for row in results] == ["positive"] * 4
    assert [row.score for row in results] == [row.readings["words"].score for row in results]
    assert (results[2].label, results[2].scores["emotion"].label) == ("neutral", "neutral")


@pytest.mark.parametrize("model", ["sentiment", "emotion"])
def test_non_answers_questions_and_identity_are_no_opinion(tmp_path, model):
    texts = "I don't know.", "I am disabled.", "Was it good or bad?", "My sister is Muslim.", "No, no."
    rows = [{"text": text, "label": "neutral" if model == "emotion" else 0, "mode": "test"} for text in texts]
    result = r3dg.evaluate(write_rows(tmp_path / "texts.csv", rows), model)
    assert abs(result.predicted - result.true).max() < 0.5


def test_each_reading_depends_on_its_own_part_alone():
    scorer, random = Scorer(Checkpoint.open("sentiment"), Compute.choose()), np.random.default_rng(0)
    sample = Sample(GOOD, random.random((20, 768)), random.random((9, 512)))
    before = scorer(sample).readings
    for part, other in (("text", BAD), ("audio", random.random((20, 768))), ("face", random.random((9, 512)))):
        after = scorer(replace(sample, **{part: other})).readings
        assert [name for name in before if after[name] != before[name]] == [part]


@pytest.mark.parametrize(
    ("labels", "scores", "expected"),
    [
        (("positive", "negative"), (2, -2), True),
        (("positive", "negative"), (2, -1), False),
        (("positive", "positive"), (2, 3), False),
        (("neutral", "anger"), (2, 2), False),
    ],
)
def test_only_two_clear_and_different_readings_disagree(labels, scores, expected):
    readings = {"words": r3dg.Reading(scores[0], labels[0]), "voice": None, "face": r3dg.Reading(scores[1], labels[1])}
    assert disagree(readings, 1.25) == expected


def test_every_format_has_them_and_reads_back(results, tmp_path):
    def saved(suffix):
        results.save(path := tmp_path / f"rows.{suffix}")
        return path

    row = results[1]
    face, expression = row.readings["face"].score, row.scores["emotion"].readings["face"].label
    assert json.loads(saved("json").read_bytes())[1]["scores"]["sentiment"]["readings"]["face"]["score"] == face
    for frame in (
        pandas.read_csv(saved("csv")),
        pandas.read_excel(saved("xlsx")),
        pandas.read_parquet(saved("parquet")),
    ):
        assert (frame["sentiment_face"][1], frame["emotion_face"][1]) == (face, expression)
        assert frame["arousal_words"].isna().all()
    for suffix in ("txt", "srt", "vtt", "TextGrid", "eaf"):
        assert f"face {face:+.1f}" in saved(suffix).read_text("utf-8")
    for suffix, read in (("srt", read_cues), ("vtt", read_cues), ("TextGrid", read_textgrid), ("eaf", read_eaf)):
        cuts = read(tmp_path / f"rows.{suffix}").cuts
        assert [(cut.text, cut.speaker) for cut in cuts] == [(row.text, "S1") for row in results]
    again = r3dg.run(tmp_path / "rows.csv", MODELS)
    assert [row.columns for row in again] == [{}] * 4
    (line,) = r3dg.summary(tmp_path / "rows.csv").rows
    assert sum(line[f"arousal_{level}"] for level in ("animated", "ordinary", "subdued")) == pytest.approx(1, abs=0.01)


def test_results_from_before_readings_open(results, tmp_path):
    results.save(path := tmp_path / "rows.jsonl")
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    for score in (score for row in rows for score in row["scores"].values()):
        del score["readings"]
    path.write_text("\n".join(map(json.dumps, rows)))
    assert r3dg.summary(path).rows == results.summary().rows


def test_reading_columns_and_the_users_own_are_told_apart(results, tmp_path):
    (old := tmp_path / "old.csv").write_text(
        f"video,start,end,text,sentiment,sentiment_face,arousal\n{EXAMPLE},0,4,{GOOD},1,mine,2"
    )
    assert r3dg.run(old)[0].columns == {"sentiment_face": "mine", "arousal": "2"}

    results.save(path := tmp_path / "rows.csv")
    pandas.read_csv(path).assign(scores="", also_present=["2", "mother", "", ""]).to_csv(path, index=False)
    assert [name for name in r3dg.run(path)[0].columns if not name.startswith("p_")] == ["also_present"]


def test_a_model_may_be_named_like_a_reading(tmp_path):
    other = shutil.copy(Checkpoint.open("arousal").path, tmp_path / "sentiment_voice.safetensors")
    rows = r3dg.run(EXAMPLE, ["sentiment", other])
    first = rows.to_pandas().iloc[0]
    assert first["sentiment_voice"] == rows[0].scores["sentiment_voice"].score
    assert first["sentiment_voice_reading"] == rows[0].readings["voice"].score


def test_without_usable_words_the_voice_and_the_face_are_still_read(clip, clean, tmp_path):
    only_english = shutil.copy(Checkpoint.open("sentiment").path, tmp_path)
    german = {"language": "de", "whisper": "base"}
    for options, flag in (({"whisper": "none"}, "no_words"), (german, "unsupported_language")):
        (row,) = r3dg.run(clip, [only_english, "arousal"], **options)
        assert (row.score, row.readings["words"], flag in row.flags) == (None, None, True)
        assert row.readings["face"].score == pytest.approx(clean.readings["face"].score, abs=0.3)
        assert row.readings["voice"] is not None
        assert row.scores["arousal"].score is not None


def test_without_words_rows_are_cut_at_pauses(results, tmp_path):
    rows = r3dg.run(EXAMPLE, ["arousal", "emotion"], whisper="none")
    assert [name for name in rows.summary().rows[0] if name in ("arousal", "emotion")] == ["arousal"]
    np.testing.assert_allclose([(r.start, r.end) for r in rows], [(r.start, r.end) for r in results], atol=0.35)
    rows.save(path := tmp_path / "rows.csv")
    assert [row.speaker for row in [*rows, *r3dg.run(path, "arousal", whisper="none")]] == ["S1"] * 8


def test_silence_has_no_voice_to_read(tmp_path):
    (row,) = r3dg.run(write(tmp_path / "quiet.m4a", None, silence(2)), MODELS, segment="whole")
    assert list(row.scores.values()) == [r3dg.Score()] * 3


def test_angry_voices_are_more_aroused_than_sad_ones(data):
    def arousal(label):
        paths = [row["path"] for row in clips(data, "cremad") if (row["mode"], row["label"]) == ("valid", label)]
        return np.median([row.score for row in r3dg.run(paths[::20], "arousal", whisper="none", segment="whole")])

    assert arousal("anger") > 1 > 0 > arousal("sad")


@pytest.fixture
def voices(tmp_path):
    """The words say little, the voice gives the label, and the face is noise."""
    random, content = np.random.default_rng(0), {}
    for mode in ("train", "valid", "test"):
        labels = random.choice([-2.0, 2.0], 200)
        audio, face = random.standard_normal((2, len(labels), 10, STREAM_WIDTH), np.float32)
        audio += labels[:, None, None]
        content[mode] = {
            "raw_text": np.full(len(labels), "the film"),
            "audio": audio,
            "vision": face,
            "regression_labels": labels,
        }
    (path := tmp_path / "voices.pkl").write_bytes(pickle.dumps(content))
    return path


def heard(model, level):
    sample = Sample(
        "the film", np.full((10, STREAM_WIDTH), level, np.float32), np.zeros((10, STREAM_WIDTH), np.float32)
    )
    return Scorer(Checkpoint.open(model), Compute("cpu", "float32"))(sample)


def test_a_model_learns_readings_later_and_keeps_its_scores(tmp_path, voices, small):
    (first,) = r3dg.train(voices, tmp_path / "a.safetensors", text_model=small.text, readings=False, epochs=3, **TINY)
    options = {"init": first, "freeze": ["text", "streams", "head"], "readings": True, "learning_rate": 0.02}
    (later,) = r3dg.train(voices, tmp_path / "b.safetensors", epochs=10, keep="last", **options)
    for level in (-2, 2):
        before, after = heard(first, level), heard(later, level)
        assert (before.readings, after.logits) == ({}, pytest.approx(before.logits, abs=1e-5))
        assert after.readings["audio"] == pytest.approx(level, abs=0.5)


def test_caution_ignores_small_moves_and_keeps_large_ones(tmp_path, voices, small):
    (path,) = r3dg.train(voices, tmp_path / "a.safetensors", text_model=small.text, epochs=3, **TINY)
    trained, compute = Checkpoint.open(path), Compute("cpu", "float32")
    sample = Sample("the film", np.full((10, STREAM_WIDTH), 2, np.float32))

    def move(caution):
        model = Trainable(replace(trained.config, caution=caution), compute, Start(trained))
        with_voice, without = model.predict([sample, sample.without("audio")]).logits[:, 0].tolist()
        return with_voice - without

    full = move(0)
    assert full > 0.5
    assert [move(full / ratio) for ratio in (0.99, 1.25, 1.6)] == pytest.approx([0, full / 2, full], abs=0.01)


def test_only_an_expressive_voice_lets_a_smile_change_an_emotion():
    model = Checkpoint.open("emotion").r3dg()

    def logits(**shares):
        return torch.tensor([[shares.get(name, 0.001) for name in model.config.classes]]).log()

    words, smiling = logits(sad=0.5, anger=0.5), logits(happy=1)
    assert torch.equal(model.with_caution(smiling, words, without_face=logits(neutral=1)), words)
    assert torch.allclose(model.with_caution(smiling, words, without_face=logits(happy=0.6, neutral=0.4)), smiling)


def test_a_reading_that_the_data_cannot_teach_is_refused(tmp_path):
    rows = [f"Line {n},{('yes', 'no')[n % 2]},s{n // 2}" for n in range(20)]
    (table := tmp_path / "text.csv").write_text("\n".join(["text,label,speaker", *rows]))
    with pytest.raises(r3dg.UsageError, match="no audio to learn a reading from"):
        r3dg.train(table, tmp_path / "m.safetensors", init="emotion", freeze=["text", "streams"])


def test_another_text_encoder_joins_the_same_voice_and_face(tmp_path, voices, small):
    rows = [f"the {word} film,{label},{word},s{n % 6}" for n in range(48) for word, label in (("good", 2), ("bad", -2))]
    (table := tmp_path / "text.csv").write_text("\n".join(["text,label,also_word,speaker", *rows]))
    (fused,) = r3dg.train(voices, tmp_path / "a.safetensors", text_model=small.text, epochs=2, **TINY)
    (words,) = r3dg.train(table, tmp_path / "b.safetensors", text_model=small.text, tuning="full", epochs=2, **TINY)
    options = {"init": fused, "text_from": words, "freeze": ["text", "streams", "head"], "epochs": 2}
    (joined,) = r3dg.train(table, tmp_path / "c.safetensors", **options)
    np.testing.assert_equal(Checkpoint.open(joined).arrays("text"), Checkpoint.open(words).arrays("text"))
    own, theirs = (Checkpoint.open(model).arrays("r3dg") for model in (joined, fused))
    assert {name.partition(".")[0] for name in theirs if not np.array_equal(own[name], theirs[name])} == {"text"}
    assert r3dg.info(words)["digest"] in r3dg.info(joined)["methods"]


def test_a_side_task_teaches_the_text_encoder(tmp_path, small):
    def encoder(name, good, bad):
        rows = [
            f"the {word} film,{n // 6 % 2},{side},s{n % 6}"
            for n in range(24)
            for word, side in (("good", good), ("bad", bad))
        ]
        (table := tmp_path / f"{name}.csv").write_text("\n".join(["text,label,also_side,speaker", *rows]))
        options = {"text_model": small.text, "tuning": "full", "epochs": 15, "keep": "last", "restyle": 0}
        (model,) = r3dg.train(table, tmp_path / f"{name}.safetensors", **options, **TINY)
        scorer = Scorer(Checkpoint.open(model), Compute("cpu", "float32"))
        return [scorer.text()(scorer.tokens()([Sample(f"the {word} film")])) for word in ("good", "bad")]

    taught, untaught = encoder("taught", "up", "down"), encoder("untaught", "", "")
    assert np.linalg.norm(np.subtract(*taught)) > 2 * np.linalg.norm(np.subtract(*untaught))


def test_models_with_one_text_encoder_encode_each_text_once(tmp_path, monkeypatch):
    encoded, load = [], network.load

    def counting(blueprint, compute):
        loaded = load(blueprint, compute)
        return (lambda *tokens: encoded.append(1) or loaded(*tokens)) if blueprint.name == "text" else loaded

    monkeypatch.setattr(network, "load", counting)
    twin = shutil.copy(Checkpoint.open("sentiment").path, tmp_path / "twin.safetensors")
    rows = r3dg.run(EXAMPLE, ["sentiment", twin], workers=1)
    assert [row.scores["twin"] for row in rows] == [row.scores["sentiment"] for row in rows]
    assert len(encoded) == len(rows)
