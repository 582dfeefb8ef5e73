"""`Pipeline` inside another program: threads, forks, loops and input from memory."""

import gc
import io
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from conftest import COMMAND, EXAMPLE, GOOD, ROOT, letters

import r3dg
from benchmarks.common import repeat


def test_threads_get_their_own_results(pipeline, clip, bad_clip):
    inputs = [clip, bad_clip, [clip, bad_clip], [bad_clip, clip]] * 2
    expected = [list(pipeline.run(one)) for one in inputs]
    with r3dg.Pipeline(cache=False) as shared, ThreadPoolExecutor(8) as threads:
        assert list(map(list, threads.map(shared.run, inputs))) == expected
        first = shared.stream([clip, bad_clip])
        started = next(first)
        assert list(shared.run([bad_clip, clip])) == expected[3]
        assert [started, *first] == expected[2]


def test_a_worker_runs_its_parents_copy_of_the_package(tmp_path):
    shutil.copytree(ROOT / "r3dg", tmp_path / "r3dg", ignore=shutil.ignore_patterns("weights"))
    program = (
        "from functools import partial; from importlib import import_module; from r3dg.runtime.child import Child; "
        "print(Child(partial(import_module, 'r3dg')).call('__getattribute__', '__file__'))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed == f"{tmp_path / 'r3dg' / '__init__.py'}\n"


def test_rows_are_equal_for_any_number_of_workers(tmp_path):
    video = repeat(EXAMPLE, tmp_path / "long.mp4", 0.6)
    alone, many = (list(r3dg.Pipeline(cache=False, workers=count).run(video)) for count in (1, 8))
    assert len(alone) > 9
    assert alone == many


def test_run_keeps_one_set_of_models_and_close_frees_them(monkeypatch, clip, clean):
    r3dg.run(clip, cache=False)
    threads = threading.active_count()
    with monkeypatch.context() as patched:
        patched.delattr("r3dg.runtime.network.onnx_session")
        assert r3dg.run(clip, cache=False)[0] == clean
    assert threading.active_count() <= threads

    gc.disable()
    try:
        with r3dg.Pipeline(cache=False) as pipeline:
            pipeline.run(clip)
            scoring = pipeline._pool().local_consumer
            models = [
                weakref.ref(model)
                for model in (scoring.networks["whisper"], *scoring.networks["scorers"].by_model.values())
            ]
            del scoring
        assert [model() for model in models] == [None, None]
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_used_pipeline_works_after_a_fork(clip, bad_clip, clean):
    with r3dg.Pipeline(cache=False) as pipeline:
        expected = list(pipeline.run([clip, bad_clip]))
        pipeline.run(clip)
        fork = multiprocessing.get_context("fork")
        answers = fork.SimpleQueue()
        child = fork.Process(target=lambda: answers.put([*pipeline.run(clip), *pipeline.run([clip, bad_clip])]))
        child.start()
        child.join(200)
        child.kill()
        assert child.exitcode == 0
        assert answers.get() == [clean, *expected]
        assert list(pipeline.run([clip, bad_clip])) == expected


def test_bytes_a_file_object_and_standard_input(pipeline, clip, clean):
    for source in (clip.read_bytes(), io.BytesIO(clip.read_bytes())):
        assert list(pipeline.run(source)) == [replace(clean, video="memory")]
    printed = subprocess.check_output([*COMMAND, "run", "-", "--format", "json"], input=clip.read_bytes())
    assert [(row["video"], row["score"]) for row in json.loads(printed)] == [("stdin", clean.score)]
    with pytest.raises(r3dg.MediaError, match=r"^The recording in memory is damaged"):
        pipeline.run(b"Dear diary" * 99)
    assert pipeline.run([clip, b""]).failures[0].error.startswith("Recording 2 in memory is empty.")


def test_input_from_memory_leaves_nothing_on_disk_unless_the_cache_is_asked_for(tmp_path, monkeypatch, clip, speech):
    monkeypatch.setattr("r3dg.runtime.files.SETTLED_SECONDS", 0)
    monkeypatch.setenv("R3DG_CACHE_DIR", str(tmp_path))
    with r3dg.Pipeline() as pipeline:
        for inputs in (clip.read_bytes(), (speech, 16000), [io.BytesIO(clip.read_bytes()), (speech, 16000)]):
            assert letters(pipeline.run(inputs)[0].text) == letters(GOOD)
    subprocess.run([*COMMAND, "run", "-"], input=clip.read_bytes(), check=True)
    assert list(tmp_path.iterdir()) == []
    subprocess.run([*COMMAND, "run", "-", "--cache"], input=clip.read_bytes(), check=True)
    assert r3dg.run(clip.read_bytes(), cache=True).recordings[0].cached


@pytest.mark.skipif(sys.platform != "linux", reason="needs files without a name")
def test_a_killed_run_leaves_no_copy_of_its_standard_input(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([*COMMAND, "run", "-"], stdin=subprocess.PIPE, env=environment) as process:
        process.stdin.write(bytes(2**22))  # more than a pipe holds, so it is being copied
        process.stdin.flush()
        process.kill()
    assert list(tmp_path.iterdir()) == []


def test_samples_with_their_rate(pipeline, speech):
    stereo = np.stack([np.repeat(speech, 2)] * 2, axis=1)
    for sound in ((speech, 16000), ((stereo * 32767).astype(np.int16), 32000)):
        (row,) = pipeline.run(sound)
        assert (letters(row.text), row.start) == (letters(GOOD), pytest.approx(0.4, abs=0.1))
    with pytest.raises(r3dg.UsageError, match="need their rate"):
        pipeline.run(speech)


def test_a_language_for_one_call(pipeline, clip, clean):
    assert pipeline.run(clip, language="de", segment="whole")[0].language == "de"
    assert pipeline.run(clip)[0] == clean
    with pytest.raises(r3dg.UsageError, match="'whisper' holds for all calls"):
        pipeline.run(clip, whisper="tiny")
