"""The code that only a GPU runs, on CUDA tensors that have a device, a type and a shape, but no values."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from r3dg.extractors.audio.wav2vec2 import Wav2Vec2
from r3dg.extractors.face.encoder import FaceEncoder
from r3dg.extractors.mel import log_mel
from r3dg.extractors.speech.whisper_torch import TorchBackend
from r3dg.extractors.speech.whisper_vocabulary import Vocabulary
from r3dg.models.checkpoint import WEIGHTS_DIR, Checkpoint
from r3dg.models.config import ModelConfig, TrainConfig
from r3dg.models.samples import Sample
from r3dg.models.scorer import Scorer
from r3dg.pipeline.recipe import WAV2VEC2
from r3dg.runtime import conversions, hub, programs
from r3dg.runtime.batching import Batcher
from r3dg.runtime.compute import Compute
from r3dg.training.loop import fit
from scripts import random_models

pytestmark = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs PyTorch's CUDA build, but no GPU")
GPU = Compute("cuda:0", "float16", batched=True)
aten = torch.ops.aten


class FakeGpu(TorchFunctionMode):
    """What is sent to the GPU loses its values, and what comes back is all ones. Tensors on the CPU stay real."""

    def __init__(self):
        super().__init__()
        self.fake = FakeTensorMode(allow_non_fake_inputs=True)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        leaves = tree_leaves((args, kwargs))
        places = {str(leaf).partition(":")[0] for leaf in leaves if isinstance(leaf, torch.device | str)}
        is_fake = any(isinstance(leaf, FakeTensor) for leaf in leaves)
        if torch.compiler.is_exporting():
            return function(*args, **kwargs)
        if name == "pin_memory":
            return args[0]
        if is_fake and (name in ("cpu", "item", "__bool__") or (name == "to" and "cpu" in places)):
            ones = torch.ones(args[0].shape, dtype=args[0].dtype)
            return function(ones, *args[1:], **kwargs)
        if name == "tensor" and "cuda" in places:
            return self.__torch_function__(torch.Tensor.to, types, (torch.tensor(*args), kwargs["device"]))
        if name == "to" and "cuda" in places and not is_fake:  # or a small tensor would keep its values
            with self.fake:
                args = torch.empty_strided(args[0].shape, args[0].stride(), dtype=args[0].dtype), *args[1:]
        with self.fake if is_fake or "cuda" in places else nullcontext():
            return function(*args, **kwargs)


class OneTypeInProducts(TorchDispatchMode):
    """A GPU refuses to multiply halves by floats, and fake tensors do not."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.overloadpacket in (aten.mm, aten.addmm, aten.bmm, aten.linear, aten.matmul, aten.convolution):
            assert len({arg.dtype for arg in args if isinstance(arg, torch.Tensor)}) == 1, operator
        return operator(*args, **kwargs or {})


class FakeStream:
    def __init__(self, device):
        self.device = device


@pytest.fixture
def fake_gpu(monkeypatch, own_models_dir):
    load_file = programs.load_file
    monkeypatch.setattr(programs, "load_file", lambda *a: {k: v.to(a[1]) for k, v in load_file(a[0]).items()})
    for name, stand_in in {
        "Stream": FakeStream,
        "stream": lambda _: OneTypeInProducts(),
        "synchronize": lambda _: None,
        "mem_get_info": lambda _: (80e9, 80e9),
        "get_device_capability": lambda *_, **__: (9, 0),
        "is_bf16_supported": lambda *_, **__: True,
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    # Modes belong to a thread, so the export must stay on this one.
    monkeypatch.setattr(conversions._ExportThread, "fill", lambda _, convert, folder: convert(folder))
    monkeypatch.setattr(FakeTensor, "tolist", lambda tensor: tensor.cpu().tolist())
    with FakeGpu():
        yield


@pytest.fixture
def in_batches(monkeypatch, fake_gpu):
    """Each call runs alone, and then in a batch with the two before it. Modes do not reach the batcher's thread."""

    def call(batcher, item):
        batcher.waiting = [*batcher.waiting[-2:], item]
        batcher.run([item])
        return batcher.run(batcher.waiting)[-1]

    monkeypatch.setattr(Batcher, "__call__", call)


def places(network):
    return {
        (tensor.device.type, tensor.dtype) for tensor in network.program.tensors.values() if tensor.is_floating_point()
    }


def test_a_tensor_on_the_wrong_device_or_of_the_wrong_type_is_noticed(fake_gpu):
    square = torch.ones(2, 2).to("cuda:0")
    with pytest.raises(RuntimeError, match=r"same device|different devices"):
        square + torch.ones(2)
    with pytest.raises(AssertionError), torch.cuda.stream(None):
        square @ square.half()


@pytest.mark.parametrize("family", ["base", "large"])
def test_wav2vec2(tmp_path, request, family):
    large = {"feat_extract_norm": "layer", "conv_bias": True, "do_stable_layer_norm": True}
    model = hub.pin(WAV2VEC2) if family == "base" else random_models.wav2vec2(tmp_path / "model", small=True, **large)
    request.getfixturevalue("in_batches")
    network = Wav2Vec2(model, GPU, layers=(1, 2), logits=True)
    assert places(network.front) == places(network.encoder) == {("cuda", torch.float16)}
    for steps in (1, 26, 1200):
        heard = network(np.random.default_rng(0).standard_normal(320 * steps, np.float32))
        assert (len(heard["features"]), heard["logits"].shape) == (steps, (steps, 32))


def test_the_face_encoder(in_batches):
    encoder = FaceEncoder(str(WEIGHTS_DIR / "face.safetensors"), GPU)
    assert places(encoder.network) == {("cuda", torch.float32)}
    for count in (1, 129):
        assert encoder(np.zeros((count, 96, 96), np.uint8)).shape == (count, 512)


def test_whispers_loop(in_batches):
    model = hub.pin("openai/whisper-tiny")
    vocabulary, _ = Vocabulary.load(model)
    backend = TorchBackend(model, vocabulary, GPU)
    assert {(w.device.type, w.dtype) for w in backend.network.weights.values()} == {("cuda", torch.float16)}
    prompt = [vocabulary.start, vocabulary.languages["en"], vocabulary.tasks["transcribe"], vocabulary.no_timestamps]
    for hint in ([], [], [vocabulary.earlier_text, 8121]):
        encoded = backend.encode(log_mel(np.ones(16000, np.float32), 80, 3000))
        assert len(backend.languages(encoded)) == 99
        assert len(backend.decode(encoded, [*hint, *prompt], 3).tokens) == 3


def test_the_bundled_scorers(in_batches):
    for name, outputs in (("sentiment", 1), ("emotion", 7)):
        scorer = Scorer(Checkpoint.open(name), GPU)
        assert places(scorer.text().encoder) == {("cuda", torch.float32)}
        assert {(weight.device.type, weight.dtype) for weight in scorer.r3dg().weights} == {("cuda", torch.float32)}
        for steps in (1, 60):
            sample = Sample("good " * steps, np.ones((steps, 768), np.float16), np.ones((steps - 1, 512), np.float16))
            assert scorer(sample).logits.shape == (outputs,)
    assert Scorer(Checkpoint.open("arousal"), GPU)(sample).logits.shape == (1,)


@pytest.mark.parametrize(
    "options",
    [
        {"tuning": "adapter", "diversity": 0.5},
        {"tuning": "full", "retrieval": "steps", "classes": ("down", "up")},
        {"tuning": "frozen", "ranking": "random"},
    ],
)
def test_a_training_step(monkeypatch, small, fake_gpu, options):
    """All of it but PyTorch's own backward pass, which needs a driver."""
    stepped = []

    def step_with_made_up_gradients(optimiser, step=torch.optim.AdamW.step):
        for parameter in (parameter for group in optimiser.param_groups for parameter in group["params"]):
            parameter.grad = torch.ones_like(parameter)
            stepped.append((parameter.device.type, parameter.dtype))
        step(optimiser)

    monkeypatch.setattr(torch.Tensor, "backward", lambda loss: stepped.append((loss.device.type, loss.dtype)))
    monkeypatch.setattr(torch.optim.AdamW, "step", step_with_made_up_gradients)
    labels = options.get("classes", (-1.0, 1.0))
    samples = [Sample("good film", np.ones((9, 8)) * n, np.ones((5, 4)) * n, label=labels[n % 2]) for n in range(6)]
    config = ModelConfig(audio_dim=8, face_dim=4, text_model=small.text, width=32, **options)
    with OneTypeInProducts():
        trained = fit(samples[:4], samples[4:], config, TrainConfig(epochs=1, anchor=0.1), GPU)
    assert set(stepped) == {("cuda", torch.float32)}
    assert len(trained.losses) == 1
    assert not trained.model.text.encoder.use_kernels
