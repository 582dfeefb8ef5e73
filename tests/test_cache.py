import os
import shutil
import subprocess
import sys
from dataclasses import fields, replace

import numpy as np
import pytest
from conftest import BAD, GOOD, letters
from hypothesis import given
from hypothesis import strategies as st

import r3dg
from r3dg.api.scoring import Scoring
from r3dg.datasets.storing import Storing
from r3dg.engine import cache
from r3dg.engine.jobs import Job, JobOptions
from r3dg.engine.options import Options
from r3dg.models.checkpoint import Checkpoint
from r3dg.pipeline.recipe import Recipe
from r3dg.records import Cut, Passage
from r3dg.runtime.files import digest

parts = st.lists(st.none() | st.integers() | st.text('ab," ') | st.lists(st.text('ab," '), max_size=2), max_size=3)


@given(parts, parts)
def test_keys_are_equal_exactly_when_their_parts_are(a, b):
    assert (digest(*a) == digest(*b)) == (a == b)


def key(clip, model="sentiment", *, details=False, job=None, recipe=None, **options):
    return Scoring({"model": Checkpoint.open(model)}, details, Recipe(**recipe or {}), Options(**options)).key(
        job or Job(clip), ""
    )


def test_every_setting_changes_a_files_key(clip):
    other = {str: "other", int: 3, float: 2.0, tuple[int, ...]: (9,)}
    keys = [key(clip), key(clip, details=True), key(clip, "emotion")]
    keys += [key(clip, precision="float32"), key(clip, face_detector=clip), key(clip, voice_model=clip)]
    keys += [
        key(clip, recipe={f.name: other.get(f.type, "word" if f.name == "align" else "window")})
        for f in fields(Recipe)
        if f.name != "text_model"
    ]
    jobs = [Job(clip, options=one) for one in (JobOptions("fr"), JobOptions(translate=True), JobOptions(audio_track=1))]
    jobs += [
        Job(clip, options=one)
        for one in (JobOptions(speakers=2), JobOptions(vocabulary=["a"]), JobOptions(voice={"a": clip}))
    ]
    jobs += [
        Job(clip, (Cut(),)),
        Job(clip, (Cut(text="a"),)),
        Job(clip, passages=(Passage("a"),)),
        Job(clip, (Cut(speaker="a"),)),
        Job(clip, speaker="a"),
        Job(clip, (Cut(),), contexts=("a",)),
    ]
    keys += [key(clip, job=job) for job in jobs]
    assert len(set(keys)) == len(keys)


def test_keys_hold_the_content_of_weights_and_nothing_else(tmp_path, monkeypatch, clip):
    monkeypatch.chdir(tmp_path)
    before = key(clip, recipe={"align": "word"}, workers=1)
    for name in ("word", "ferplus", "utterance"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "dataset.json").write_text("{}")
    assert key(clip, recipe={"align": "word"}, workers=2) == before

    first, second = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    keys = []
    for path, content in ((first, b"one"), (second, b"one"), (first, b"two")):
        path.write_bytes(content)
        keys.append(key(clip, recipe={"face_weights": str(path)}))
    assert keys[0] == keys[1] != keys[2]
    monkeypatch.setattr("r3dg.pipeline.networks.LIP_MATCH", first)
    assert key(clip, recipe={"align": "word"}) != before


def test_a_chosen_face_detector_is_part_of_a_datasets_key(tmp_path, clip, bad_clip):
    options = Options(), Options(face_detector=clip), Options(face_detector=bad_clip)
    assert len({Storing(tmp_path, Recipe(), chosen).key(Job(clip), "") for chosen in options}) == 3


def test_a_checkpoint_that_is_replaced_in_use_is_not_taken_for_the_old_one(tmp_path, clip):
    path = shutil.copy(Checkpoint.open("sentiment").path, tmp_path / "mine.safetensors")
    pipeline, before = r3dg.Pipeline(path, cache=False), key(clip, path)
    shutil.copy(Checkpoint.open("emotion").path, path)
    assert key(clip, path) != before
    with pytest.raises(r3dg.ModelError, match="replaced while it was in use"):
        pipeline.run(clip)


def test_the_same_command_again_loads_no_network(tmp_path, clip, bad_clip):
    script = "import sys, r3dg; print([r.to_dict() for r in r3dg.run(sys.argv[2:], cache_dir=sys.argv[1])]); print(*sys.modules)"
    (first, modules), (second, fewer) = (
        subprocess.check_output([sys.executable, "-c", script, tmp_path, clip], text=True).splitlines()
        for _ in range(2)
    )
    assert first == second
    assert not {"transformers", "torch"} & set(modules.split())
    assert "onnxruntime" in modules.split()
    assert not {"onnxruntime", "av"} & set(fewer.split())


def test_a_replaced_file_is_never_stale(tmp_path, monkeypatch, pipeline, clip, bad_clip):
    monkeypatch.setattr("r3dg.runtime.files.SETTLED_SECONDS", 0)
    path, size = tmp_path / "same.mp4", max(clip.stat().st_size, bad_clip.stat().st_size) + 8
    for source, text in ((clip, GOOD), (bad_clip, BAD)):
        padding = size - source.stat().st_size
        path.write_bytes(source.read_bytes() + padding.to_bytes(4) + b"free".ljust(padding - 4))
        os.utime(path, (1e9, 1e9))
        assert letters(pipeline.run(path)[0].text) == letters(text)


def test_a_copy_is_cached_under_its_own_name(tmp_path, pipeline, clip, clean):
    results = pipeline.run(copy := shutil.copy(clip, tmp_path / "copy.mp4"))
    assert results.recordings[0].cached
    assert results[0] == replace(clean, video=str(copy))


def test_damaged_entries_are_made_again(tmp_path, clip, clean):
    pipeline = r3dg.Pipeline(cache_dir=tmp_path)
    pipeline.run(clip)
    for index, entry in enumerate(sorted(tmp_path.rglob("*.safetensors"))):
        content = entry.read_bytes()
        entry.write_bytes(content[:-9] if index % 3 == 0 else content[:-3] + bytes([content[-3] ^ 1]) + content[-2:])
    results = pipeline.run(clip)
    assert (results[0], results.recordings[0].cached) == (clean, False)


def test_a_full_disk_costs_only_the_cache(tmp_path, monkeypatch, caplog, clip, clean):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(type(tmp_path), "write_bytes", full)
    assert r3dg.run(clip, cache_dir=tmp_path)[0] == clean
    assert caplog.text.count("No space left") == 1
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_no_cache_writes_nothing(tmp_path, cli, clip):
    assert cli("run", clip, "--no-cache", "--cache-dir", tmp_path).exit_code == 0
    assert not list(tmp_path.iterdir())


def test_the_cache_is_private_and_keeps_to_its_cap(tmp_path, monkeypatch, own_models_dir):
    monkeypatch.setenv("R3DG_CACHE_GB", "0.001")
    store = cache.Cache(tmp_path)
    for number in range(600):
        store.put(digest(number), {"values": np.zeros(1000)})
        assert store.get(digest(0)) is not None
    assert 0.9e6 < store.usage().bytes < 1.1e6
    assert store.get(digest(1)) is None
    assert not [path for path in (store.folder, *store.folder.rglob("*")) if path.stat().st_mode & 0o077]


@pytest.mark.parametrize("command", [["clear"], ["prune", "--max-gb", "0"]])
def test_only_the_caches_own_files_are_deleted(tmp_path, cli, command, own_models_dir):
    store = cache.Cache(tmp_path)
    store.put(entry := digest(1), {"values": np.zeros(1)})
    foreign = {
        tmp_path / f"{entry}.safetensors",
        store.folder / "notes.txt",
        store.folder / entry[:2] / "mine.safetensors",
    }
    for path in foreign:
        path.write_text("keep")
    assert "entries  1" in cli("cache", "info", "--cache-dir", tmp_path).stdout
    assert "Removed 1 " in cli("cache", *command, "--cache-dir", tmp_path).stdout
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == foreign
