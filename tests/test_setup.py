"""Models and machines that are not as they should be give their cause, and never a score."""

import errno
import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import r3dg
from r3dg.engine.cache import Cache
from r3dg.extractors.audio import wav2vec2
from r3dg.extractors.speech.text import Request
from r3dg.extractors.speech.whisper import Whisper
from r3dg.models.tokens import Tokens
from r3dg.runtime import conversions, hub, network
from r3dg.runtime.compute import Compute

ROBERTA = hub.pin("FacebookAI/roberta-base")


def linked(source, target, *names):
    target.mkdir(parents=True)
    for name in names:
        (target / name).symlink_to((source / name).resolve())
    return str(target)


def test_a_hub_cache_that_another_program_filled_is_completed(tmp_path, own_models_dir, no_hub):
    source = hub.fetch(ROBERTA)
    linked(source, tmp_path / "hub" / source.relative_to(source.parents[2]), "config.json", "model.safetensors")
    script = f"from r3dg.models.tokens import Tokens; print(Tokens({ROBERTA!r}, 9).pieces('so wonderful').tokens)"

    def run(**more):
        environment = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "PYTHONUTF8": "1"} | more
        return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)

    assert "Cannot get tokenizer.json of the model FacebookAI/roberta-base" in run(HF_ENDPOINT=no_hub).stderr
    assert run().stdout == "['so', 'Ġwonderful']\n"


def test_a_tokenizer_that_is_missing_or_foreign_is_named(tmp_path, small):
    folder = linked(hub.fetch(ROBERTA), tmp_path / "model", "config.json", "model.safetensors")
    with pytest.raises(r3dg.ModelError, match="has no tokenizer"):
        Tokens(folder, 9)
    (spm := Path(folder, "spm.model")).touch()
    with pytest.raises(r3dg.ModelError, match=r"only SentencePiece|Cannot load|tokens, and its model"):
        Tokens(folder, 9)
    spm.unlink()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(Path(small.text, name), folder)
    with pytest.raises(r3dg.ModelError, match=r"has \d+ tokens, and its model 50265"):
        Tokens(folder, 9)


def test_a_tokenizer_written_in_python_is_named(tmp_path, small):
    folder = linked(Path(small.text), tmp_path / "model", "config.json", "model.safetensors")
    Path(folder, "vocab.txt").write_text("<cls>\n<pad>\n<eos>\n<unk>\n<mask>\nA")
    Path(folder, "tokenizer_config.json").write_text('{"tokenizer_class": "EsmTokenizer"}')
    with pytest.raises(r3dg.ModelError, match="written in Python"):
        Tokens(folder, 9)


def test_settings_saved_by_transformers_5_are_read(tmp_path, small):
    folder = linked(Path(small.wav2vec2), tmp_path / "model", "config.json", "model.safetensors", "vocab.json")
    settings = {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "do_normalize": False}
    Path(folder, "processor_config.json").write_text(json.dumps({"feature_extractor": settings}))
    assert [wav2vec2.describe(model)["normalise"] for model in (small.wav2vec2, folder)] == [True, False]


def test_a_damaged_conversion_is_made_again(tmp_path, monkeypatch, own_models_dir, cli):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights").mkdir()  # the name of the export's own second file
    ones = np.ones((1, 900), np.float32)
    blueprint = network.Blueprint("text", 0, partial(torch.nn.Linear, 900, 900), [ones], [()], 1, exact=True)
    load = partial(network.load, blueprint, Compute("cpu", "float32"))
    load()
    (weights,) = own_models_dir.glob("text-*/weights")
    whole = weights.read_bytes()
    for damaged in (whole[:-4096] + bytes(4096), whole[: len(whole) // 2]):
        weights.write_bytes(damaged)
        assert load()(ones)[0].all()
        assert weights.read_bytes()[-4096:].count(0) < 100

    Cache(tmp_path).put("0" * 32, {"made": np.ones(1)})
    with weights.open("r+b") as file:  # too little for the quick check
        file.seek(500_000)
        file.write(bytes(64))
    assert "text damaged" in cli("doctor", "--cache-dir", tmp_path).stdout
    assert (weights.exists(), Cache(tmp_path).usage().entries) == (False, 0)


def test_checkpoints_conversions_are_counted_and_pruned(tmp_path, monkeypatch, own_models_dir, cli):
    (source := tmp_path / "source").mkdir()
    (source / "model.onnx").write_bytes(bytes(100_000))
    fill = partial(shutil.copytree, source, dirs_exist_ok=True)
    monkeypatch.setenv("R3DG_CACHE_GB", "0.001")
    bundled = conversions.converted("r3dg", "bundled", fill)
    own = [conversions.converted("r3dg", number, fill, lasting=False) for number in range(6)]
    assert [folder.exists() for folder in own] == [False] * 3 + [True] * 3
    assert "0.3 MB" in cli("cache", "info", "--cache-dir", tmp_path).stdout
    assert "Removed 3 " in cli("cache", "clear", "--cache-dir", tmp_path).stdout
    assert list(own_models_dir.glob("r3dg-*")) == [bundled]


def test_a_whisper_that_cannot_translate_refuses_to(speech):
    with pytest.raises(r3dg.UsageError, match="not trained to translate"):
        Whisper(hub.pin("openai/whisper-tiny.en"), Compute("cpu", "int8"))(speech, 1.5, Request(translate=True))


@pytest.mark.parametrize("refused", ["pathlib.Path.touch", "pathlib.Path.mkdir", "filelock.FileLock.acquire"])
def test_a_read_only_models_folder_serves_what_it_has_and_names_what_it_lacks(own_models_dir, monkeypatch, refused):
    def refuse(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    folder = conversions.converted("weights", 0, lambda _: None, in_process=True)
    monkeypatch.setattr(refused, refuse)  # root may write anywhere
    assert conversions.converted("weights", 0, lambda _: None, in_process=True) == folder
    with pytest.raises(r3dg.ModelError, match=r"weights must be converted .* is read-only"):
        conversions.converted("weights", 1, lambda _: None, in_process=True)


def test_other_users_can_read_what_one_has_converted(own_models_dir):
    folder = conversions.converted("weights", 0, lambda folder: (folder / "own").touch(mode=0o600), in_process=True)
    (ordinary := own_models_dir / "ordinary").touch()
    assert {file.stat().st_mode for file in folder.iterdir()} == {ordinary.stat().st_mode}
