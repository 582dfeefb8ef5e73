"""The exported and the batched form of each network compute what the original does."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from r3dg.extractors.audio import wav2vec2
from r3dg.extractors.face.encoder import FaceEncoder
from r3dg.extractors.face.resnet import FaceNetwork
from r3dg.models.checkpoint import WEIGHTS_DIR, Checkpoint
from r3dg.models.expressions import with_face_input
from r3dg.models.samples import Sample, model_inputs
from r3dg.models.scorer import Scorer
from r3dg.models.tokens import Tokens
from r3dg.pipeline.recipe import WAV2VEC2
from r3dg.runtime import hub
from r3dg.runtime.batching import Batcher
from r3dg.runtime.compute import Compute, has_dot_product
from r3dg.runtime.exporting import to_program
from r3dg.runtime.network import Blueprint
from r3dg.runtime.programs import Program
from scripts import random_models
from scripts.synthetic import music

FACE_WEIGHTS = WEIGHTS_DIR / "face.safetensors"


def original(reference, sound, layer):
    wave = torch.tensor((sound - sound.mean()) / sound.std())[None]
    with torch.no_grad():
        return hub.pretrained("AutoModel", reference)(wave, output_hidden_states=True).hidden_states[layer][0]


def test_8_bit_wav2vec2_stays_close_to_the_original(speech):
    expected = original(hub.pin(WAV2VEC2), speech, 6)
    features = wav2vec2.Wav2Vec2(hub.pin(WAV2VEC2), Compute("cpu", "int8"), layers=(6,), logits=True)(speech)[
        "features"
    ]
    # Digital silence is the hardest case; benchmarks.models measures real speech.
    assert torch.cosine_similarity(torch.tensor(features[: len(expected)]).float(), expected).mean() > 0.975


@pytest.mark.parametrize(
    "variant", [{}, {"feat_extract_norm": "layer", "conv_bias": True, "do_stable_layer_norm": True}]
)
def test_a_short_clip_beside_a_long_one_keeps_its_features(tmp_path, variant):
    reference, float32 = random_models.wav2vec2(tmp_path, small=True, **variant), Compute("cpu", "float32")
    batched = wav2vec2.Wav2Vec2(reference, replace(float32, batched=True), layers=(1,), logits=True)
    front, encoder = batched.front, batched.encoder
    sounds = [(sound - sound.mean()) / sound.std() for sound in (music(1.5)[:16080], music(10.5, 1)[:160080])]
    pieces = front.run([wav2vec2._front_inputs(sound) for sound in sounds])
    steps = [len(sound) // 320 for sound in sounds]
    batch = encoder.run([(p.reshape(1, -1, 32)[:, :n], np.array([n])) for (p,), n in zip(pieces, steps, strict=True)])
    for sound, count, (features, _) in zip(sounds, steps, batch, strict=True):
        np.testing.assert_allclose(features[0, :count], original(reference, sound, 1), atol=2e-3)


class Halver(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("half_", torch.tensor(0.5))

    def forward(self, x):
        with torch.no_grad():  # as the rotary positions of newer text encoders are
            return x * self.half_


def test_a_network_with_a_nested_block_is_exported_whole(tmp_path):
    to_program(Blueprint("halver", 1, Halver, [np.ones((1, 3), np.float32)], [()]), tmp_path, "cpu", "float32")
    assert Program(tmp_path, "cpu")([torch.full((4, 3), 6.0)])[0].tolist() == [[3] * 3] * 4


@pytest.mark.parametrize("function", ["exec", "os.system", "aten.from_file.default", "aten.mul.__class__"])
def test_a_program_in_the_models_folder_can_only_do_arithmetic(tmp_path, function):
    to_program(Blueprint("halver", 1, Halver, [np.ones((1, 3), np.float32)], [()]), tmp_path, "cpu", "float32")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["program.json", "tensors.safetensors"]
    steps = tmp_path / "program.json"
    steps.write_text(steps.read_text().replace("aten.mul.Tensor", function))
    with pytest.raises(ValueError, match=f"calls {function}"):
        Program(tmp_path, "cpu")


def test_the_exported_face_encoder_matches(frames):
    crops = np.stack([frame[70:166, 112:208, 1] for frame in frames[:11]])
    with torch.no_grad():
        expected = FaceNetwork(FACE_WEIGHTS, soften=True).eval()(torch.tensor(crops))
    features = FaceEncoder(str(FACE_WEIGHTS), Compute("cpu", "int8"))(crops)
    assert torch.cosine_similarity(torch.tensor(features).float(), expected).min() > 0.99


def test_the_exported_scorer_matches_at_every_length():
    checkpoint, random = Checkpoint.open("sentiment"), np.random.default_rng(0)
    scorer, model, text = Scorer(checkpoint, Compute("cpu", "int8")), checkpoint.r3dg(), checkpoint.text_encoder()
    for steps in (0, 1, 2, 7, 20, 113):
        sample = Sample(
            "I loved it " * (steps // 5 + 1), random.normal(size=(steps, 768)), random.random((steps // 2, 512))
        )
        inputs = list(map(torch.tensor, model_inputs([with_face_input(sample, checkpoint.config)], checkpoint.config)))
        with torch.no_grad():
            inputs[0] = text(*map(torch.tensor, Tokens(checkpoint.config.text_model, 128)([sample])))
            assert scorer(sample).logits[0] == pytest.approx(model(*inputs).logits.item(), abs=0.05)


def test_a_long_utterance_is_scored_to_its_end():
    scorer = Scorer(Checkpoint.open("sentiment"), Compute("cpu", "int8"))
    assert scorer(Sample("It was fine. " * 35 + "It was a truly awful film, and I hated it. " * 60)).logits[0] < -1


def test_the_batcher_halves_a_batch_when_memory_runs_out():
    sizes = []

    def run(items):
        sizes.append(len(items))
        if len(items) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        return [-item for item in items]

    batcher = Batcher(run, lambda _: 1, 100)
    batcher.waiting = waiting = [(item, Future()) for item in range(7)]
    waiting = list(waiting)
    assert batcher(7) == -7
    assert [future.result() for _, future in waiting] == [-item for item in range(7)]
    assert sizes == [8, 4, 2, 2, 2, 2]


def test_one_bad_item_does_not_fail_its_batch():
    batcher = Batcher(lambda items: [12 // item for item in items], lambda _: 1, 100)
    batcher.waiting = [(2, good := Future()), (0, bad := Future())]
    assert (batcher(3), good.result(), type(bad.exception())) == (4, 6, ZeroDivisionError)


def test_a_network_runs_on_one_thread_however_many_call_it():
    batcher = Batcher(lambda items: [threading.get_ident()] * len(items), lambda _: 1, 2)
    with ThreadPoolExecutor(128) as callers:
        pairs = list(callers.map(lambda item: (threading.get_ident(), batcher(item)), range(1000)))
    calling, running = map(set, zip(*pairs, strict=True))
    assert (len(running), calling & running) == (1, set())


@pytest.mark.parametrize(
    ("features", "expected"),
    [({"AVX2"}, False), ({"AVX2", "AVX512F"}, False), ({"AVX2", "AVX512VNNI"}, True), ({"AVX2", "GFNI"}, True)],
)
def test_which_processors_have_a_dot_product_instruction(monkeypatch, features, expected):
    monkeypatch.setattr("r3dg.runtime.compute.cpu_has", features.__contains__)
    assert has_dot_product() is expected
    assert Compute.choose("cpu").key[2] is expected  # results with and without one are cached apart
    assert not Compute.choose("cpu", "float32").key[2]
