"""R3DG's steps, its inputs and its settings."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from r3dg.errors import UsageError
from r3dg.models.config import PRESETS, ModelConfig
from r3dg.models.kernels import Dropout
from r3dg.models.layers import Rank, retrieve
from r3dg.models.r3dg import R3DG
from r3dg.models.samples import Sample, model_inputs
from r3dg.models.tokens import Tokens
from r3dg.runtime.compute import Compute
from r3dg.training.trainable import Trainable

SMALL = {"audio_dim": 6, "face_dim": 4, "text_dim": 5, "width": 16, "heads": 2, "fusion_width": 32}


def sample(audio_steps, face_steps):
    random = np.random.default_rng(audio_steps)
    return Sample(
        audio=random.normal(size=(audio_steps, 6)),
        face=random.normal(size=(face_steps, 4)),
        text_features=random.normal(size=(1, 5)),
    )


def forward(model, samples):
    return model(*map(torch.tensor, model_inputs(samples, model.config)))


def parameter_count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_the_aligned_mosi_preset_has_the_papers_size():
    config = ModelConfig(audio_dim=74, face_dim=47, text_dim=768).updated(PRESETS["mosi-aligned"])
    with torch.device("meta"):
        bert = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
    assert (parameter_count(R3DG(config)), parameter_count(bert)) == (3_806_081 + 8 + 5, 108_891_648)


@given(st.integers(1, 70), st.integers(0, 9))
def test_retrieve_takes_each_spans_maximum(steps, padding):
    states = torch.randn(1, steps + padding, 3, generator=torch.Generator().manual_seed(steps))
    expected = [
        states[0, i * steps // g : math.ceil((i + 1) * steps / g)].amax(0) for g in (5, 10, 15, 20) for i in range(g)
    ]
    candidates, _ = retrieve(states, torch.tensor([steps]), ModelConfig())
    assert torch.equal(candidates[0], torch.stack(expected))


def ranked(diversity):
    """Returns the weighted sum and the indices of the best two of four candidates, with rank weights of 3/4 and 1/4."""
    rank = Rank(ModelConfig(diversity=diversity), 2)
    rank.weights.data = torch.tensor([math.log(3), 0])
    candidates = torch.tensor([[[0.0, 1], [5, 0], [2, 0], [4, 3]]])
    spans = torch.tensor([[[4, 5], [0, 2], [0, 2], [2, 4]]])
    vector, chosen = rank(candidates, spans, torch.tensor([5]), torch.tensor([[1.0, 0]]))
    return vector[0].tolist(), chosen[0].tolist()


def test_rank_weighs_unit_vectors_by_rank_and_breaks_ties_by_index():
    assert ranked(0) == (pytest.approx([1, 0]), [1, 2])


def test_diversity_passes_over_a_similar_candidate_with_the_same_span():
    assert ranked(0.5) == (pytest.approx([0.75 + 0.25 * 0.8, 0.25 * 0.6]), [1, 3])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"diversity": 0.5},
        {"centre": True},
        {"retrieval": "steps", "k_audio": 40},
        {"ranking": "random", "rank_weights": "random"},
        {"ranking": "all"},
        {"modalities": ("audio", "face")},
        {"modalities": ("text", "face")},
        {"text_model": "features"},
        {"mask_padding": False, "standardize": False, "audio_length": 30, "face_length": 12},
    ],
)
def test_a_score_does_not_depend_on_its_batch(options):
    torch.manual_seed(0)
    model = R3DG(ModelConfig(**SMALL, **options)).eval()
    samples = [sample(1, 3), sample(64, 0), sample(0, 0), sample(13, 31)]
    alone = torch.cat([forward(model, [one]).logits for one in samples])
    torch.testing.assert_close(forward(model, samples).logits, alone, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("training", [True, False])  # training skips the branch; otherwise it is masked
def test_gradients_reach_rank_weights_but_not_a_missing_modality(training):
    torch.manual_seed(0)
    model = R3DG(ModelConfig(**SMALL)).train(training)
    output = forward(model, [sample(30, 0), sample(20, 0)])
    (output.logits.sum() + output.reconstruction.sum()).backward()
    assert all(p.grad.any() for p in (model.audio.rank.weights, model.audio.reconstruct.weight))
    face_gradients = [parameter.grad for parameter in model.face.parameters()]
    if training:
        assert all(gradient is None for gradient in face_gradients)
    else:
        assert not any(gradient.any() for gradient in face_gradients)


def test_the_papers_layout_has_a_zero_row_at_each_end():
    config = ModelConfig(**SMALL, mask_padding=False, audio_length=6)
    _, _, audio, lengths, _, _ = model_inputs([sample(9, 1), sample(2, 1)], config)
    assert audio.any(axis=2).tolist() == [[0, 1, 1, 1, 1, 0], [0, 1, 1, 0, 0, 0]]
    assert lengths.tolist() == [6, 6]


def test_context_comes_first_and_its_oldest_part_goes_first(small):
    both = Sample("bad film", np.full((2, 6), 9), context=Sample("look at the good play", np.arange(24).reshape(4, 6)))
    encoding = Tokens(small.text, 8, context=True).encode(both)
    assert encoding.tokens == ["[CLS]", "the", "good", "play", "[SEP]", "bad", "film", "[SEP]"]
    assert encoding.type_ids == [0] * 5 + [1] * 3
    _, _, audio, _, _, _ = model_inputs([both], ModelConfig(**SMALL, context=True, audio_length=4))
    assert audio[0, :, 0].tolist() == [12, 18, 9, 9]


@pytest.mark.parametrize("options", [{"k_audio": 51}, {"width": 100}, {"tuning": "some"}, {"granularities": (0,)}])
def test_impossible_settings_are_refused(options):
    with pytest.raises(UsageError, match="--"):
        ModelConfig(**options)


@pytest.mark.parametrize("chance", [0.1, 0.3, 0.5])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(chance):
    torch.manual_seed(0)
    dropout, ones = Dropout(chance), torch.ones(99_999, 5)
    values = dropout(ones)
    assert (values == 0).float().mean(dim=0).tolist() == pytest.approx([chance] * 5, abs=0.01)
    assert values.mean() == pytest.approx(1, abs=0.01)
    torch.testing.assert_close(torch.corrcoef(values.T), torch.eye(5), atol=0.02, rtol=0)
    assert dropout.eval()(ones).equal(ones)


def test_a_batch_that_runs_as_two_sub_batches_keeps_its_order(small):
    torch.manual_seed(0)
    config = ModelConfig(**SMALL | {"text_model": small.text})
    model = Trainable(config, Compute("cpu", "float32")).eval()
    cases = zip(("good", "bad", "film", "play", "the"), (590, 3, 200, 0, 7), strict=True)
    samples = [replace(sample(steps, 4), text=word, text_features=None) for word, steps in cases]
    runs = []
    model.r3dg.register_forward_hook(lambda *_: runs.append(1))
    together = model(samples)[0].logits
    assert len(runs) == 2
    torch.testing.assert_close(together, torch.cat([model([one])[0].logits for one in samples]))
