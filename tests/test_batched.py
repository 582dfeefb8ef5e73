"""The GPU's path with the CPU standing in, on the real weights; and a GPU that cannot start."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from conftest import COMMAND, EXAMPLE, ROOT, assert_rows_of_the_readme, letters

import r3dg
from r3dg.api.scoring import Scoring
from r3dg.extractors.face.detection import YUNET
from r3dg.extractors.speakers.embeddings import SPEAKER_MODEL
from r3dg.runtime import gpu
from r3dg.runtime.compute import Compute

FORKING = """
import json, multiprocessing, sys, r3dg
with r3dg.Pipeline(cache=False) as pipeline:
    rows = [row.to_dict() for row in pipeline.run(sys.argv[1:])]
    fork = multiprocessing.get_context("fork")
    texts = fork.SimpleQueue()
    child = fork.Process(target=lambda: texts.put(pipeline.run(sys.argv[1])[0].text))
    child.start()
    child.join()
    after_fork = [child.exitcode or texts.get(), pipeline.run(sys.argv[1])[0].text]
print(json.dumps([rows, after_fork, "torch" in sys.modules]))
"""


@pytest.fixture(scope="module")
def float32():
    with r3dg.Pipeline(precision="float32", device="cpu") as reference:
        yield reference


def test_the_readmes_command_in_half_precision(float32, monkeypatch):
    monkeypatch.setenv("R3DG_BATCHED", "half")
    command = [*COMMAND, "run", "examples/clip.mp4", "--device", "cuda"]
    assert_rows_of_the_readme(subprocess.check_output(command, cwd=ROOT, text=True))
    before = set(psutil.Process().children())
    with r3dg.Pipeline(device="cuda") as pipeline:
        results = pipeline.run(EXAMPLE)
        assert results.recordings[0].cached
        assert set(psutil.Process().children()) <= before  # finished work starts no GPU
    for row, expected in zip(results, float32.run(EXAMPLE), strict=True):
        assert (letters(row.text), row.score) == (letters(expected.text), pytest.approx(expected.score, abs=0.05))
    rounded, exact = ([row.readings["voice"].score for row in rows] for rows in (results, float32.run(EXAMPLE)))
    assert rounded != exact
    assert rounded == pytest.approx(exact, abs=0.05)


def test_workers_and_forks_get_the_float32_rows_and_the_users_process_never_imports_torch(float32, clip, bad_clip):
    environment = os.environ | {"R3DG_BATCHED": "1"}
    output = subprocess.check_output([sys.executable, "-c", FORKING, clip, bad_clip], env=environment)
    rows, after_fork, imported_torch = json.loads(output)
    assert (after_fork, imported_torch) == ([rows[0]["text"]] * 2, False)
    for row, expected in zip(rows, (float32.run(path)[0] for path in (clip, bad_clip)), strict=True):
        assert (row["text"], row["start"], row["end"]) == (expected.text, expected.start, expected.end)
        assert row["score"] == pytest.approx(expected.score, abs=0.002)


def test_once_converted_the_networks_load_without_transformers(monkeypatch, clip):
    monkeypatch.setenv("R3DG_BATCHED", "half")
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")  # every process lists its imports
    fetched = subprocess.run([*COMMAND, "doctor", "--fetch", "--model", "sentiment"], capture_output=True, text=True)
    is_complete = YUNET.path.exists() and SPEAKER_MODEL.path.exists()
    assert (fetched.returncode, "All is ready but" in fetched.stderr) == ((0, False) if is_complete else (1, True))
    printed = subprocess.run([*COMMAND, "run", clip, "--no-cache"], capture_output=True, text=True, check=True).stderr
    imported = [line.rpartition("|")[2].strip() for line in printed.splitlines()]
    assert [imported.count(name) for name in ("torch", "transformers", "peft")] == [1, 0, 0]


class FailsToExport(Scoring):
    def load_networks(self):
        raise RuntimeError("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED")


class CannotWriteItsExport(Scoring):
    def load_networks(self):
        raise PermissionError(13, "Permission denied")


class CrashesAtTheStart(Scoring):
    def load_networks(self):
        os.abort()


@pytest.mark.parametrize(
    ("consumer", "cause"),
    [
        (FailsToExport, "CUDNN_STATUS_NOT_INITIALIZED"),
        (CannotWriteItsExport, "Permission denied"),
        (CrashesAtTheStart, "SIGABRT"),
    ],
)
def test_if_the_networks_cannot_start_auto_takes_the_cpu_and_cuda_gives_the_cause(
    monkeypatch, caplog, clip, bad_clip, consumer, cause
):
    expected = list(r3dg.run([clip, bad_clip], device="cpu"))
    monkeypatch.setattr("r3dg.api.pipeline.Scoring", consumer)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (ROOT, ROOT / "tests"))))
    monkeypatch.setenv("R3DG_BATCHED", "half")
    assert list(r3dg.run([clip, bad_clip], cache=False)) == expected
    assert list(r3dg.run(clip, cache=False)) == expected[:1]
    assert caplog.text.count("the GPU cannot start") == caplog.text.count(cause) == 1
    assert r3dg.run(clip).recordings[0].cached  # by the CPU, above
    with pytest.raises(r3dg.UsageError, match=f"--device cuda: .*{cause}"):
        r3dg.run(clip, device="cuda", cache=False)


@pytest.mark.skipif(sys.platform != "linux" or not gpu.why_unavailable(), reason="needs Linux without a GPU")
def test_a_driver_that_does_not_work(tmp_path, clip):
    """PyTorch itself meets a library of the driver's name that is no driver."""
    any_library = next(part.path for part in psutil.Process().memory_maps() if Path(part.path).name.startswith("libm."))
    (tmp_path / "libcuda.so.1").symlink_to(any_library)

    def run(*options, **variables):
        environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)} | variables
        command = [*COMMAND, "run", clip, "--speakers", "1", *options]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    auto, named, hidden = run(), run("--device", "cuda"), run(CUDA_VISIBLE_DEVICES="")
    (notice,) = auto.stderr.splitlines()
    cause = notice.removeprefix("Using the CPU, because the GPU cannot start: ").partition(". ")[0]
    assert ("driver" in cause or "without CUDA" in cause, "positive" in auto.stdout) == (True, True)
    assert (named.returncode, named.stderr) == (2, f"Error: --device cuda: {cause}. Use --device cpu to go without.\n")
    assert (hidden.stdout, hidden.stderr) == (auto.stdout, "")


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.setattr(gpu, "why_unavailable", lambda: None)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch, "ones", lambda *_, **__: torch.tensor(1))
    for name, answer in {
        "init": None,
        "device_count": 1,
        "get_arch_list": ["sm_75", "sm_90a", "sm_120", "compute_120"],
        "get_device_name": "GTX 1080",
        "get_device_capability": (8, 6),
    }.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    assert Compute.choose().cuda


def test_a_gpu_that_is_too_old_gives_way_to_the_cpu(monkeypatch, caplog, driver):
    with pytest.raises(r3dg.UsageError, match="finds only 1 GPU"):
        Compute.choose("cuda:1")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (6, 1))
    assert not Compute.choose().cuda
    assert "GTX 1080 (capability 6.1) is older" in caplog.text
    with pytest.raises(r3dg.UsageError, match="is older"):
        Compute.choose("cuda")


def test_a_pytorch_without_cuda_is_named_and_not_the_driver(monkeypatch, driver):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(r3dg.UsageError, match=r"^--device cuda: PyTorch \S+ was built without CUDA"):
        Compute.choose("cuda")
