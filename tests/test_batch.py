"""Folders, interruptions and clusters."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
from conftest import COMMAND, ROOT

import r3dg
from benchmarks.scale import contents
from r3dg.runtime import machine
from scripts.synthetic import silence, write


@pytest.fixture(scope="module")
def folder(tmp_path_factory, speech, frames):
    folder = tmp_path_factory.mktemp("folder")
    for number in range(8):
        write(folder / f"{number}.mp4", frames, speech * (1 - number / 10))
    return folder


@pytest.fixture(scope="module")
def reference(tmp_path_factory, folder):
    return contents(r3dg.extract(folder, tmp_path_factory.mktemp("reference") / "dataset").folder)


def started(*arguments, until):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
    process = psutil.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.PIPE, text=True)
    while not until():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    return process


def test_a_mixed_folder(tmp_path, cli, clip, bad_clip, clean):
    for name, source in (
        ("a/take 1 é.MP4", clip),
        ("b/take 1 é.MP4", bad_clip),
        ("a/._x.mp4", ROOT / "LICENSE"),
        ("notes.txt", ROOT / "LICENSE"),
        ("corrupt.mp4", ROOT / "LICENSE"),
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(source, tmp_path / name)
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    write(tmp_path / "quiet.m4a", None, silence(1))
    arguments = (
        "run",
        tmp_path,
        tmp_path / "a" / "take 1 é.MP4",
        "--format",
        "jsonl",
        "--cache-dir",
        tmp_path / ".cache",
    )
    first, second = cli(*arguments), cli(*arguments)
    rows = [json.loads(line) for line in first.stdout.splitlines()]
    assert [(row["video"], row["label"]) for row in rows] == [
        (f"{tmp_path}/a/take 1 é.MP4", "positive"),
        (f"{tmp_path}/b/take 1 é.MP4", "negative"),
    ]
    assert rows[0]["score"] == clean.score
    assert (first.exit_code, first.stdout) == (1, second.stdout)
    assert "3 done, 0 cached, 1 failed" in first.stderr
    assert "0 done, 3 cached, 1 failed" in second.stderr
    assert "corrupt.mp4 is damaged" in first.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("limits", "workers"),
    [({}, 16), ({"cpu.max": "max 100000"}, 16), ({"cpu.max": "250000 100000"}, 3), ({"memory.max": "1750000000"}, 2)],
)
def test_workers_follow_a_containers_limits(tmp_path, monkeypatch, limits, workers):
    for name, text in limits.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr(os, "sysconf", lambda _: 2**18)
    assert machine.workers() == workers


def test_a_killed_extract_resumes(tmp_path, folder, reference):
    process = started(
        "extract", folder, "-o", tmp_path / "d", "--no-cache", until=lambda: list(tmp_path.glob("d/shards/*.json"))
    )
    workers = process.children()
    with pytest.raises(r3dg.DataError, match="Another run"):
        r3dg.extract(folder, tmp_path / "d")
    process.kill()
    process.communicate()  # ends when the workers, who share the pipe, have gone too
    assert workers
    finished = len(list(tmp_path.glob("d/shards/*.json")))
    assert sum(recording.cached for recording in r3dg.extract(folder, tmp_path / "d").recordings) == finished
    assert contents(tmp_path / "d") == reference


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_is_quiet_and_leaves_the_old_output(tmp_path, folder, number):
    (output := tmp_path / "scores.csv").write_text("old")
    process = started(
        "run", folder, "-o", output, "--speakers", 1, "--no-cache", until=lambda: list(tmp_path.glob(".*"))
    )
    process.send_signal(number)
    assert process.communicate()[1].splitlines() == ["Interrupted. The same command continues from here."]
    assert (process.returncode, output.read_text(), list(tmp_path.iterdir())) == (128 + number, "old", [output])


def test_two_runs_share_a_cache(tmp_path, folder):
    command = [*COMMAND, "run", folder / "0.mp4", "--format", "json", "--cache-dir", tmp_path]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (json.loads(run.communicate()[0]) for run in runs)
    assert first == second
    assert first[0]["label"] == "positive"


def test_ray_with_a_killed_worker_matches_one_machine(tmp_path, folder, reference):
    command = [sys.executable, ROOT / "tests" / "two_nodes.py", folder, tmp_path / "dataset"]
    isolate = ["unshare", "--net", "--map-root-user"]
    if shutil.which("unshare") and subprocess.run([*isolate, "true"], capture_output=True).returncode == 0:
        command = [*isolate, *command, "--own-network"]
    report = subprocess.run(
        command, capture_output=True, text=True, timeout=300, env=os.environ | {"RAY_USAGE_STATS_ENABLED": "0"}
    )
    assert report.returncode == 0, report.stderr
    assert json.loads(report.stdout.splitlines()[-1]) == {"nodes": 2, "killed": 1, "failures": 0}
    assert contents(tmp_path / "dataset") == reference
