"""Properties of times, windows, alignment and pooling."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from conftest import assert_ordered
from hypothesis import given
from hypothesis import strategies as st
from torchaudio.functional import forced_align

from r3dg.extractors.pooling import pool
from r3dg.extractors.speech import detection
from r3dg.extractors.speech.alignment import Alphabet, align, best_path
from r3dg.extractors.speech.levels import phrases
from r3dg.extractors.speech.sentences import MAX_SECONDS, cut_utterances
from r3dg.extractors.speech.text import divide_among_windows, join_words, split_words
from r3dg.extractors.timing import SAMPLE_RATE, step_count, ticks
from r3dg.records import Word

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)
texts = st.text("abc 12$,.’é中文。-", max_size=40)


@given(st.lists(st.integers(0, 10**6), min_size=2, max_size=5), st.sampled_from([0.5, 3, 5, 7.5, 29.97]))
def test_neighbouring_spans_share_out_the_ticks(steps, rate):
    edges = np.sort(steps) / 50
    parts = np.concatenate([ticks(start, end, rate) for start, end in pairwise(edges)])
    np.testing.assert_array_equal(parts, ticks(edges[0], edges[-1], rate))


@given(st.lists(st.integers(10, 2000), min_size=1, max_size=8), st.booleans())
def test_windows_cover_everything_and_keep_all_speech(runs, first):
    chances = np.concatenate([np.full(length, float(index % 2 == first)) for index, length in enumerate(runs)])
    while len(chances):
        length, found = detection.next_window(chances)
        voiced = sum(past - first for first, past in found)
        assert 0 < length <= min(detection.MAX_WINDOW, len(chances))
        assert voiced == chances[:length].sum() or chances[:length].sum() - voiced < detection.MIN_SPEECH
        chances = chances[length:]


@given(seeds, st.integers(1, 12), st.integers(0, 30))
def test_viterbi_matches_torchaudio(random, count, spare):
    tokens = random.integers(1, 4, count)
    chances = torch.tensor(random.normal(size=(2 * count + spare, 4)), dtype=torch.float32).log_softmax(1)
    path = best_path(chances.numpy(), tokens, 0)
    np.testing.assert_array_equal(
        np.where(path < 0, 0, tokens[path]), forced_align(chances[None], torch.tensor(tokens)[None])[0][0]
    )


@given(seeds, texts, st.integers(1, 80))
def test_every_word_gets_ordered_times_inside_the_sound(random, text, steps):
    alphabet = Alphabet({"|": 1, "A": 2, "B": 3, "C": 4, "E": 5, "'": 6}, 0)
    times = 3 + np.cumsum(random.choice([0.02, 0.02, 0.02, 2.0], steps))
    words = align(split_words(text), times, np.log(random.dirichlet(np.ones(7), steps)), alphabet)
    assert [word.word for word in words] == split_words(text)
    assert_ordered([Word("", 0, times[0] - 0.001, 0), *words, Word("", times[-1] + 0.021, 999, 0)])


@given(texts, st.lists(texts, min_size=1, max_size=4))
def test_splitting_and_anchoring_lose_no_character(text, heard):
    shares = divide_among_windows(text, heard)
    assert len(shares) == len(heard)
    assert "".join("".join(shares).split()) == "".join(text.split())


def test_anchoring_follows_a_long_noisy_transcript():
    random = np.random.default_rng(0)
    windows = [[f"w{n}" for n in random.integers(300, size=random.integers(5, 60))] for _ in range(150)]
    heard = [" ".join(word if random.random() > 0.15 else "uh" for word in window) for window in windows]
    assert divide_among_windows(" ".join(word for window in windows for word in window), heard) == [
        " ".join(w) for w in windows
    ]


def test_words_without_spaces():
    assert split_words("我喜欢 R3DG。真的 - yes") == ["我", "喜", "欢", "R3DG。", "真", "的-", "yes"]
    assert join_words(split_words("你好，世界。")) == "你好，世界。"


@given(seeds, st.integers(1, 300))
def test_utterances_keep_every_word_and_a_greatest_length(random, count):
    edges = np.cumsum(random.exponential(0.15, 2 * count)).reshape(-1, 2)
    words = [Word(random.choice(["a", "b,", "c."], p=[0.9, 0.09, 0.01]), start, end, 1) for start, end in edges]
    utterances = cut_utterances(words)
    assert [word for utterance in utterances for word in utterance] == words
    assert max(utterance[-1].end - utterance[0].start for utterance in utterances) <= MAX_SECONDS


def test_abbreviations_end_no_sentence():
    words = [Word(text, n, n + 1, 1) for n, text in enumerate(split_words("Dr. J. Lee left the U.S. So did I. Why?"))]
    assert [len(utterance) for utterance in cut_utterances(words)] == [9, 1]


@given(seeds, st.integers(0, 30), st.integers(0, 10))
def test_pooling_is_the_mean_of_the_rows_in_each_span(random, rows, count):
    values, times = random.normal(size=(rows, 3)), np.sort(random.uniform(0, 10, rows))
    spans = np.sort(random.uniform(0, 10, (count, 2)))
    for (start, end), mean, real in zip(spans, *pool(values, times, spans), strict=True):
        inside = values[(start <= times) & (times < end)]
        assert real == bool(len(inside))
        assert mean == pytest.approx(inside.mean(axis=0) if real else np.zeros(3), abs=1e-5)


def test_a_word_between_frames_takes_a_near_one_only():
    pooled, mask = pool(np.array([[1.0], [2.0]]), np.array([0.0, 0.2]), np.array([[0.15, 0.15], [0.9, 1.0]]), reach=0.2)
    assert (pooled.ravel().tolist(), mask.tolist()) == ([2, 0], [True, False])


@given(seeds, st.integers(1, 400_000))
def test_phrases_are_short_and_keep_every_step(random, count):
    samples = random.normal(size=count)
    parts = phrases(samples, 5)
    assert max(map(len, parts)) <= 5 * SAMPLE_RATE
    assert sum(step_count(len(part)) for part in parts) == step_count(count)
    assert np.array_equal(np.concatenate(parts), samples)
