"""Votes, weights, and utterances composed from separate text, audio and faces."""

import pickle
from collections import Counter

import numpy as np
import pytest
from conftest import TINY
from hypothesis import given
from hypothesis import strategies as st

import r3dg
from r3dg.models.samples import Sample
from r3dg.runtime.compute import Compute
from r3dg.training.compose import combine_shares
from r3dg.training.plan import Plan
from r3dg.training.sampling import draw_epoch
from r3dg.training.targets import Labels
from r3dg.training.timbres import Timbres

SIGNS = {"neutral": 0, "up": 1, "down": -1}


@given(st.integers(0, 2**32 - 1).map(np.random.default_rng), st.integers(1, 3))
def test_shares_add_up_and_a_neutral_part_changes_nothing(random, count):
    parts = [dict(zip(SIGNS, random.dirichlet(np.ones(3)), strict=True)) for _ in range(count)]
    assert sum(combine_shares(parts).values()) == pytest.approx(1)
    assert combine_shares([*parts, {"neutral": 1}]) == pytest.approx(combine_shares(parts))
    assert combine_shares(parts[:1]) == pytest.approx(parts[0])


def test_votes_become_shares_or_a_mean_score():
    sample = Sample(label="angry", shares={"angry": 2, "calm": 1, "neutral": 1, "other": 9})
    named = Labels({"angry": "anger", "calm": "neutral", "other": ""}, votes=0.5).applied(sample)
    assert (named.label, named.shares) == ("anger", {"anger": 0.75, "neutral": 0.25})
    assert Labels({"angry": "-2", "calm": "0", "neutral": "0"}, votes=0.5).applied(sample).label == -1.5


def test_an_epoch_has_each_row_as_often_as_its_weight():
    samples = [Sample("often", weight=2.0)] * 10 + [Sample("seldom", weight=0.25)] * 400
    counts = Counter(sample.text for sample in draw_epoch(samples, np.random.default_rng(0)))
    assert counts == {"often": 20, "seldom": 100}


def test_a_swapped_timbre_keeps_the_polarity():
    """The actor is mostly "up", so their plain mean would include some of that polarity."""
    timbres = {"actor": np.array([0, 5, 0]), "reader": np.array([0, 0, 7])}
    utterances = [("actor", "up")] * 3 + [("actor", "down"), ("reader", "neutral"), ("actor", "neutral")]
    samples = []
    for speaker, polarity in utterances:
        features = timbres[speaker] + (SIGNS[polarity], 0, 0)
        samples.append(Sample(audio=np.tile(features, (4, 1)), label=polarity, speaker=speaker))
    swapper, random = Timbres(samples), np.random.default_rng(0)
    swapped = np.array([swapper.swapped(samples[0], 1, random).audio[0] for _ in range(50)])
    assert swapped[:, 0] == pytest.approx(1)
    assert swapped[:, 1] / 5 + swapped[:, 2] / 7 == pytest.approx(1)
    assert swapped[:, 2].max() > 6
    with pytest.raises(r3dg.DataError, match="more than one label"):
        Timbres(samples[:3] + samples[4:5])


def audio_features(polarity, random):
    return random.normal(size=(8, 4)) + 3 * SIGNS[polarity]


@pytest.mark.parametrize("is_regression", [False, True])
def test_audio_overrules_neutral_text_and_text_overrules_neutral_audio(tmp_path, small, is_regression):
    random = np.random.default_rng(0)
    texts = {"neutral": "the film", "up": "good film", "down": "bad film"}
    labels = np.resize(list(SIGNS), 150)
    split = {
        "raw_text": np.array([texts[label] for label in np.roll(labels, 1)]),  # words that would mislead
        "audio": np.array([audio_features(label, random) for label in labels]),
        "classification_labels": labels,
    }
    voices = tmp_path / "voices.pkl"
    voices.write_bytes(pickle.dumps({"train": split, "valid": split}))
    words = tmp_path / "words.csv"
    words.write_text("\n".join(["text,label", *(f"{texts[label]},{label}" for label in labels)]))
    options = {"text_model": small.text, "tuning": "full", "restyle": 0, "epochs": 25, **TINY}
    relabel = {name: str(2 * sign) for name, sign in SIGNS.items()} if is_regression else {}
    plan = Plan.make([], words=[words], voices=[voices], weights={voices: 2}, relabel=relabel, **options)
    model = plan.fit(Compute.choose()).model

    text_and_audio = [("neutral", "neutral"), ("neutral", "down"), ("up", "neutral")]
    expected = ["neutral", "down", "up"]
    samples = [Sample(texts[text], audio_features(audio, random)) for text, audio in text_and_audio]
    logits = model.predict(samples).logits
    if is_regression:
        assert logits[:, 0].tolist() == pytest.approx([2 * SIGNS[label] for label in expected], abs=0.7)
    else:
        assert [plan.config.classes[best] for best in logits.argmax(dim=1)] == expected
    with pytest.raises(r3dg.UsageError, match="needs one of the sources"):
        Plan.make([words], weights={voices: 2})
