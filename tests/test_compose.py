"""Votes, weights, and utterances composed from separate words, voices and faces."""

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
from r3dg.training import loop
from r3dg.training.compose import combined
from r3dg.training.plan import Plan
from r3dg.training.targets import Labels
from r3dg.training.timbres import Timbres

MOODS = {"neutral": 0, "up": 1, "down": -1}


@given(st.integers(0, 2**32 - 1).map(np.random.default_rng), st.integers(1, 3))
def test_shares_add_up_and_a_neutral_part_changes_nothing(random, count):
    parts = [dict(zip(MOODS, random.dirichlet(np.ones(3)), strict=True)) for _ in range(count)]
    assert sum(combined(parts).values()) == pytest.approx(1)
    assert combined([*parts, {"neutral": 1}]) == pytest.approx(combined(parts))
    assert combined(parts[:1]) == pytest.approx(parts[0])


def test_votes_become_shares_or_a_mean_score():
    sample = Sample(label="angry", shares={"angry": 2, "calm": 1, "neutral": 1, "other": 9})
    named = Labels({"angry": "anger", "calm": "neutral", "other": ""}, votes=0.5).applied(sample)
    assert (named.label, named.shares) == ("anger", {"anger": 0.75, "neutral": 0.25})
    assert Labels({"angry": "-2", "calm": "0", "neutral": "0"}, votes=0.5).applied(sample).label == -1.5


def test_an_epoch_has_each_row_as_often_as_its_weight():
    samples = [Sample("often", weight=2.0)] * 10 + [Sample("seldom", weight=0.25)] * 400
    counts = Counter(sample.text for sample in loop._weighted(samples, np.random.default_rng(0)))
    assert counts == {"often": 20, "seldom": 100}


def test_a_swapped_timbre_keeps_the_mood():
    """The actor is mostly up, so that their plain mean would take some of the mood along."""
    timbres = {"actor": np.array([0, 5, 0]), "reader": np.array([0, 0, 7])}
    said = [("actor", "up")] * 3 + [("actor", "down"), ("reader", "neutral"), ("actor", "neutral")]
    samples = [
        Sample(audio=np.tile(timbres[who] + (MOODS[mood], 0, 0), (4, 1)), label=mood, speaker=who) for who, mood in said
    ]
    swapper, random = Timbres(samples), np.random.default_rng(0)
    swapped = np.array([swapper.swapped(samples[0], 1, random).audio[0] for _ in range(50)])
    assert swapped[:, 0] == pytest.approx(1)
    assert swapped[:, 1] / 5 + swapped[:, 2] / 7 == pytest.approx(1)
    assert swapped[:, 2].max() > 6
    with pytest.raises(r3dg.DataError, match="more than one label"):
        Timbres(samples[:3] + samples[4:5])


def voice(mood, random):
    return random.normal(size=(8, 4)) + 3 * MOODS[mood]


@pytest.mark.parametrize("scores", [False, True])
def test_a_voice_overrules_words_that_say_nothing_and_calm_follows_the_words(tmp_path, small, scores):
    random, texts = np.random.default_rng(0), {"neutral": "the film", "up": "good film", "down": "bad film"}
    moods = np.resize(list(MOODS), 150)
    split = {
        "raw_text": np.array([texts[mood] for mood in np.roll(moods, 1)]),  # words that would mislead
        "audio": np.array([voice(mood, random) for mood in moods]),
        "classification_labels": moods,
    }
    (voices := tmp_path / "voices.pkl").write_bytes(pickle.dumps({"train": split, "valid": split}))
    (words := tmp_path / "words.csv").write_text("\n".join(["text,label", *(f"{texts[m]},{m}" for m in moods)]))
    options = {"text_model": small.text, "tuning": "full", "restyle": 0, "epochs": 25, **TINY}
    relabel = {name: str(2 * side) for name, side in MOODS.items()} if scores else {}
    plan = Plan.make([], words=[words], voices=[voices], weights={voices: 2}, relabel=relabel, **options)
    cases = [("neutral", "neutral", "neutral"), ("neutral", "down", "down"), ("up", "neutral", "up")]
    logits = plan.fit(Compute.choose()).model.predict([Sample(texts[w], voice(v, random)) for w, v, _ in cases]).logits
    if scores:
        assert logits[:, 0].tolist() == pytest.approx([2 * MOODS[mood] for *_, mood in cases], abs=0.7)
    else:
        assert [plan.config.classes[best] for best in logits.argmax(dim=1)] == [mood for *_, mood in cases]
    with pytest.raises(r3dg.UsageError, match="needs one of the sources"):
        Plan.make([words], weights={voices: 2})
