"""The network against a plain NumPy reading of the paper and its authors' code, for one utterance at a time."""

import math

import numpy as np
import pytest
import torch

from r3dg.models.config import PRESETS, ModelConfig
from r3dg.models.layers import Rank
from r3dg.models.r3dg import R3DG
from r3dg.models.samples import Sample, model_inputs
from r3dg.training.sampling import shuffled_batches

HEADS = 16


def softmax(x):
    exponentials = np.exp(x - x.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


class Reference:
    """The model in NumPy, with the paper's symbols. Each `name` is a module's prefix in the state dict."""

    def __init__(self, weights):
        self.w = weights

    def linear(self, name, x):
        return x @ self.w[f"{name}.weight"].T + self.w[f"{name}.bias"]

    def norm(self, name, x):
        standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return standard * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def attention(self, name, x):
        queries, keys, values = (
            np.split(part, HEADS, axis=1) for part in np.split(self.linear(f"{name}.qkv", x), 3, axis=1)
        )
        heads = [softmax(q @ k.T / math.sqrt(q.shape[1])) @ v for q, k, v in zip(queries, keys, values, strict=True)]
        return self.linear(f"{name}.out", np.hstack(heads))

    def feed(self, name, x):
        return self.linear(f"{name}.feed.3", np.maximum(self.linear(f"{name}.feed.0", x), 0))

    def encode(self, name, rows, blocks):
        kernel, padded = self.w[f"{name}.convolution.weight"], np.pad(rows, ((1, 1), (0, 0)))
        c = np.array([sum(kernel[:, :, k] @ padded[t + k] for k in range(3)) for t in range(len(rows))])
        d = c.shape[1]
        omega = 10000.0 ** (-np.arange(d // 2) / (d // 2 - 1))
        p = np.array([np.concatenate([np.sin(tau * omega), np.cos(tau * omega)]) for tau in range(1, len(c) + 1)])
        p[c[:, 0] == 0] = 0
        x = math.sqrt(d) * c + p
        for block in (f"{name}.blocks.{n}" for n in range(blocks)):
            x = x + self.attention(block, self.norm(f"{block}.first_norm", x))
            x = x + self.feed(block, self.norm(f"{block}.second_norm", x))
        return self.norm(f"{name}.norm", x)

    def branch(self, name, rows, t, blocks, k):
        x = self.encode(f"{name}.encode", rows, blocks)
        steps = len(x)
        candidates = np.array(
            [x[i * steps // g : math.ceil((i + 1) * steps / g)].max(0) for g in (5, 10, 15, 20) for i in range(g)]
        )
        units = candidates / np.linalg.norm(candidates, axis=1, keepdims=True)
        best = np.argsort(-(units @ t), kind="stable")[:k]
        fused = softmax(self.w[f"{name}.rank.weights"]) @ units[best]
        return fused, np.mean((self.linear(f"{name}.reconstruct", fused) - x.max(0)) ** 2)

    def fuse(self, name, first, second):
        z = np.array([first, second])
        for block in (f"{name}.blocks.{n}" for n in range(2)):
            z = self.norm(f"{block}.first_norm", z + self.attention(block, z))
            z = self.norm(f"{block}.second_norm", z + self.feed(block, z))
        return np.maximum(self.linear(f"{name}.merge.0", z.ravel()), 0)

    def __call__(self, t, audio, face, blocks, k_audio, k_face):
        a, audio_error = self.branch("audio", audio, t, blocks, k_audio)
        v, face_error = self.branch("face", face, t, blocks, k_face)
        fused = self.fuse("fuse_text", t, self.fuse("fuse_streams", a, v))
        return self.linear("head", fused), audio_error + face_error


def padded(rows, length, margin):
    rows = rows[: length - 2 * margin]
    return np.pad(rows, ((margin, length - margin - len(rows)), (0, 0)))


@pytest.mark.parametrize(
    ("preset", "audio_length", "face_length", "blocks", "k_audio", "k_face"),
    [
        ("mosi-aligned", 50, 50, 3, 8, 5),
        ("mosi-unaligned", 500, 375, 3, 10, 8),
        ("cherma", 50, 16, 6, 15, 15),
    ],
)
def test_a_presets_forward_pass(preset, audio_length, face_length, blocks, k_audio, k_face):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    is_cherma = preset == "cherma"
    classes = tuple("abcdefg") if is_cherma else ()
    config = ModelConfig(classes, audio_dim=7, face_dim=5, text_dim=24).updated(PRESETS[preset])
    model = R3DG(config).eval()
    for parameter in model.parameters():  # biases, norms and rank weights start out without effect
        parameter.data += torch.randn_like(parameter) * (0.3 if parameter.ndim == 1 else 0.03)
    reference = Reference({name: value.double().numpy() for name, value in model.state_dict().items()})
    text = random.normal(size=(30 if is_cherma else 1, 24)).astype(np.float32)
    audio = random.normal(size=(70, 7)).astype(np.float32)
    face = random.normal(size=(12, 5)).astype(np.float32)

    if is_cherma:
        t = reference.encode("text", padded(text, 80, margin=0), blocks).max(0)
        margin = 0
    else:
        t = reference.linear("text", text[0])
        margin = 1
    padded_audio, padded_face = padded(audio, audio_length, margin), padded(face, face_length, margin)
    logits, error = reference(t, padded_audio, padded_face, blocks, k_audio, k_face)
    output = model(*map(torch.tensor, model_inputs([Sample("", audio, face, text)], config)))
    np.testing.assert_allclose(output.logits[0].detach(), logits, atol=1e-5)
    assert output.reconstruction.item() == pytest.approx(error, abs=1e-5)


def test_initialisation_is_the_authors_and_does_not_depend_on_the_branches():
    def deviation(name, **options):
        model = R3DG(ModelConfig(audio_dim=4, face_dim=4, text_dim=4).updated(options))
        return model.get_submodule(name).weight.std().item()

    for modalities in (("text", "audio", "face"), ("audio", "face")):
        assert deviation("fuse_streams.merge.0", modalities=modalities) == pytest.approx(0.02, rel=0.05)
    xavier, pytorchs_default = 192**-0.5, (3 * 384) ** -0.5
    assert deviation("audio.encode.blocks.0.out", **PRESETS["cherma"]) == pytest.approx(xavier, rel=0.05)
    assert deviation("fuse_text.merge.0", **PRESETS["cherma"]) == pytest.approx(pytorchs_default, rel=0.05)


def test_random_ranking_scores_each_utterance_with_its_own_steady_draw():
    torch.manual_seed(0)
    inputs = torch.randn(40, 50, 8), torch.zeros(40, 50, 2), torch.ones(40), torch.randn(40, 8)
    rank = Rank(ModelConfig(ranking="random", diversity=0), 8).eval()
    _, chosen = rank(*inputs)
    _, chosen_again = rank(*inputs)
    assert torch.equal(chosen, chosen_again)
    assert len(chosen.unique()) > 45


def test_fixed_lengths_train_on_plainly_shuffled_batches():
    samples = [Sample("a" * length) for length in range(1, 401)]

    def mean_spread(size_of):
        batches = shuffled_batches(samples, 20, np.random.default_rng(0), size_of)
        return np.mean([np.std([len(sample.text) for sample in batch]) for batch in batches])

    assert mean_spread(lambda sample: (0, len(sample.text))) < 50
    assert mean_spread(None) >= 50
