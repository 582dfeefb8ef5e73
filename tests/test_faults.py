"""Crashes, hangs and errors in a network cost the same on the CPU and on the GPU's path: one file."""

import ctypes
import os
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import ROOT

import r3dg
from r3dg.api.scoring import Scoring
from r3dg.engine import pool
from r3dg.engine.networks import NetworkSpec
from r3dg.runtime import gpu
from r3dg.runtime.batching import Batcher


class Faulty(Scoring):
    """Its one network meets a fault in the files that are named after one. Other processes import it from here."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.batcher = Batcher(self.run, lambda _: 1, 100)

    def run(self, names):
        if "crash" in names:
            os.abort()
        if "hang" in names:
            ctypes.pythonapi.sleep(600)  # without letting go of Python's lock
        if "stall" in names:
            ctypes.CDLL(None).sleep(600)  # as a wait for a kernel does, it lets go
        if "illegal-access" in names:  # CUDA then fails every call, for as long as the process lives
            self.compute, gpu.problem = replace(self.compute, device="cuda:0"), lambda _: "illegal memory access"
        if self.compute.cuda:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if "memory" in names:
            raise MemoryError
        if any(name.startswith("bug") for name in names):
            raise KeyError("oops")
        return names

    def load_networks(self):
        pass

    def network_specs(self):
        return super().network_specs() | {"faulty": NetworkSpec(lambda: self.batcher, uses_gpu=True)}

    def events(self, job):
        with self.analysed(job, ""):
            assert self.networks.are_remote == ("R3DG_BATCHED" in os.environ)
            self.networks["faulty"](job.path.stem)
        yield r3dg.Recording(job.video)


@pytest.fixture
def files(tmp_path, monkeypatch, clip):
    monkeypatch.setattr("r3dg.api.pipeline.Scoring", Faulty)
    monkeypatch.setattr(pool, "HANG_SECONDS", 1)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (ROOT, ROOT / "tests"))))
    return lambda *names: [shutil.copy(clip, tmp_path / f"{name}.mp4") for name in names]


@pytest.fixture
def owner(monkeypatch):
    monkeypatch.setenv("R3DG_BATCHED", "half")


@pytest.fixture(params=["cpu", "auto"])
def device(request):
    if request.param == "auto":
        request.getfixturevalue("owner")
    return request.param


def failed(results):
    return [Path(recording.video).name for recording in results.failures]


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_a_crash_or_a_hang_costs_one_file(files, device, fault):
    with r3dg.Pipeline(cache=False, device=device) as pipeline:
        results = pipeline.run(files("a", fault, "b", "c"))
    assert failed(results) == [f"{fault}.mp4"]
    assert "crashed or hung" in results.failures[0].error


@pytest.mark.parametrize("fault", ["stall", "illegal-access"])
def test_a_gpu_that_is_stuck_is_started_again_for_the_other_workers_files(files, owner, fault):
    with r3dg.Pipeline(cache=False, workers=8) as pipeline:
        assert failed(pipeline.run(files("a", "b", fault, "c", "d", "e"))) == [f"{fault}.mp4"]
        assert len(pipeline._pool().workers) == 2


def test_a_pipeline_outlives_its_gpus_process(files, owner, caplog):
    with r3dg.Pipeline(cache=False) as pipeline:
        pipeline.run(files("before"))
        with pytest.raises(r3dg.InternalError, match="crashed or hung"):
            pipeline.run(files("crash"))
        assert failed(pipeline.run(files("after"))) == []
    assert "GPU cannot start" not in caplog.text


def test_a_fault_of_ours_is_told_once_and_blames_no_file(cli, files, device):
    result = cli("run", "--speakers", 1, *files("bug1", "fine", "bug2"), "--no-cache", "--device", device)
    counts, error = result.stderr.splitlines()
    assert (result.exit_code, counts) == (1, "3 files: 1 done, 0 cached, 2 failed.")
    assert re.fullmatch(r"Error: r3dg-pipeline itself failed \(KeyError: 'oops'\).*bug1.mp4 and 1 more.", error)
    with pytest.raises(r3dg.InternalError, match="KeyError"):
        r3dg.Pipeline(cache=False, device=device).run(files("bug"))


def test_a_fault_of_the_machine_stops_the_batch_with_its_cause(monkeypatch, files, device):
    with pytest.raises(r3dg.InternalError, match="Memory ran out"):
        r3dg.Pipeline(cache=False, device=device).run(files("memory", "a"))
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    with pytest.raises(r3dg.InternalError, match=r"could not start \(exit status 1\)"):
        r3dg.Pipeline(cache=False, device=device).run(files("a", "b"))
