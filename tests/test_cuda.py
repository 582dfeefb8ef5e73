"""Every network on a GPU, with arrays and full-size random models, so that nothing is downloaded or decoded."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest
import torch

from r3dg.extractors.audio.wav2vec2 import Wav2Vec2
from r3dg.extractors.face.encoder import FaceEncoder
from r3dg.extractors.mel import log_mel
from r3dg.extractors.speech.whisper_torch import TorchBackend
from r3dg.models.checkpoint import WEIGHTS_DIR
from r3dg.models.config import ModelConfig, TrainConfig
from r3dg.models.samples import Sample
from r3dg.models.scorer import Scorer
from r3dg.runtime.batching import Batcher
from r3dg.runtime.compute import Compute, training_dtype
from r3dg.training.loop import fit
from scripts import random_models

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.usefixtures("own_models_dir"),
]
CPU = Compute("cpu", "float32")


def together(function, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(function, items))


def cosine(a, b):
    return float(torch.cosine_similarity(torch.tensor(a).float(), torch.tensor(b).float(), dim=-1).min())


def sounds(*seconds):
    return [np.random.default_rng(i).standard_normal(int(s * 16000), np.float32) / 10 for i, s in enumerate(seconds)]


def test_auto_chooses_the_gpu_in_half_precision():
    assert Compute.choose(workers=1) == Compute("cuda:0", "float16", batched=True)


def test_wav2vec2_in_a_batch_matches_the_cpu_alone(tmp_path):
    model, clips = random_models.wav2vec2(tmp_path / "model"), sounds(1, 10, 0.01, 3.3, 24, 2, 5, 7)
    gpu, cpu = (Wav2Vec2(model, compute, layers=(6,), logits=True) for compute in (Compute.choose(), CPU))
    assert {(tensor.device.type, tensor.dtype) for tensor in gpu.encoder.program.tensors.values()} == {
        ("cuda", torch.float16)
    }
    for clip, result in zip(clips, together(gpu, clips), strict=True):
        reference = cpu(clip)
        assert cosine(result["features"], reference["features"]) > 0.999
        np.testing.assert_allclose(result["logits"], reference["logits"], atol=0.05)


def test_face_encoder_matches_the_cpu():
    crops = [
        np.random.default_rng(n).integers(256, size=(n, 12, 12), dtype=np.uint8).repeat(8, 1).repeat(8, 2)
        for n in (1, 9, 40)
    ]
    gpu, cpu = (FaceEncoder(str(WEIGHTS_DIR / "face.safetensors"), compute) for compute in (Compute.choose(), CPU))
    for batch, result in zip(crops, together(gpu, crops), strict=True):
        assert cosine(result, cpu(batch)) > 0.999


def test_whisper_in_a_batch_matches_the_cpu_alone(tmp_path):
    vocabulary, prompt = random_models.WHISPER_VOCABULARY, [50258, 50259, 50359, 50363]
    model = random_models.whisper(tmp_path / "model")
    gpu, cpu = (TorchBackend(model, vocabulary, compute) for compute in (Compute.choose(), CPU))
    calls = [(log_mel(sound, 80, 3000), limit) for sound, limit in zip(sounds(2, 5, 9), (3, 12, 7), strict=True)]

    def transcribe(engine, mel, limit):
        encoded = engine.encode(mel)
        return engine.languages(encoded), engine.decode(encoded, prompt, limit)

    for call, (languages, decoded) in zip(calls, together(lambda call: transcribe(gpu, *call), calls), strict=True):
        expected_languages, expected = transcribe(cpu, *call)
        assert languages == pytest.approx(expected_languages, abs=0.01)
        assert len(decoded.tokens) == call[1]
        assert decoded.log_probability == pytest.approx(expected.log_probability, abs=0.02)


def test_scores_in_a_batch_agree_with_the_cpu_within_002(tmp_path):
    text = random_models.text(tmp_path / "text", words="a b c")
    config = ModelConfig(audio_dim=768, face_dim=512, text_model=text, diversity=0)  # as the sentiment model
    checkpoint, random = random_models.checkpoint(tmp_path / "model", config), np.random.default_rng(0)
    samples = [
        Sample(
            " ".join(random.choice(list("abc"), n)), random.normal(size=(4 * n, 768)), random.normal(size=(n - 1, 512))
        )
        for n in (1, 2, 5, 9, 30, 60)
    ]
    cpu = Scorer(checkpoint, CPU)
    expected = [cpu(sample).logits[0] for sample in samples]
    assert np.ptp(expected) > 0.1
    gpu = Scorer(checkpoint, Compute.choose())
    gpu.load()
    np.testing.assert_allclose([p.logits[0] for p in together(gpu, samples)], expected, atol=0.02)


def test_a_batch_that_does_not_fit_is_split():
    total, sizes = torch.cuda.mem_get_info()[0], []

    def run(items):
        sizes.append(len(items))
        torch.empty(len(items) * total // 3, dtype=torch.uint8, device="cuda")
        return items

    batcher = Batcher(run, lambda _: 1, 16)
    batcher.waiting = [(item, Future()) for item in range(7)]
    assert batcher(7) == 7
    torch.cuda.empty_cache()
    assert sizes[:3] == [8, 4, 2]


@pytest.mark.parametrize("tuning", ["adapter", "full", "frozen"])
def test_training_learns_in_mixed_precision_and_resumes(tmp_path, tuning):
    random = np.random.default_rng(0)
    samples = [
        Sample("a b", random.normal(y, 1, (20, 8)), random.normal(size=(9, 4)), label=y) for y in [-1.0, 1.0] * 100
    ]
    text = random_models.text(tmp_path / "text", small=True, words="a b")
    config = ModelConfig(audio_dim=8, face_dim=4, text_model=text, tuning=tuning, width=32)
    arguments = samples[:160], samples[160:], config, TrainConfig(epochs=20, learning_rate=3e-3), Compute.choose()
    trained = fit(*arguments, state_file=tmp_path / "state")
    assert training_dtype(trained.model.compute) == "bfloat16"
    assert {p.device.type for p in trained.model.parameters()} == {"cuda"}
    assert min(trained.losses) < 0.3
    assert fit(*arguments, state_file=tmp_path / "state").losses == trained.losses
