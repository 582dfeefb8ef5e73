"""The command line, the examples and the package's layout."""

import ast
import json
import os
import subprocess
import sys

import pytest
import torch
from conftest import COMMAND, EXAMPLE, ROOT

import r3dg
from r3dg.runtime.compute import has_dot_product

LAYERS = ["cli", "training", "datasets", "api", "pipeline", "engine", "formats", "extractors", "models", "runtime"]
LAYERS += ["records", "errors"]


def run(*arguments, **environment):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=os.environ | environment
    )


def test_a_warm_run_is_quiet_and_needs_no_hub(clean, clip, no_hub, tmp_path):
    result = run("run", clip, "--no-cache", "--format", "json", "--speakers", 1, HF_ENDPOINT=no_hub)
    assert (result.returncode, result.stderr) == (0, "")
    (row,) = json.loads(result.stdout)
    assert row.pop("made_from").startswith("file ")
    assert row.pop("made_by").startswith(f"r3dg-pipeline {r3dg.__version__}; sentiment ")
    assert row == json.loads(json.dumps(clean.to_dict()))


def test_help_imports_no_stage_and_no_heavy_library():
    timed_imports = run("--help", PYTHONPROFILEIMPORTTIME="1").stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in timed_imports}
    assert "r3dg.cli.run" in imported
    assert not imported & {"r3dg.pipeline.stages", "av", "cv2", "onnxruntime", "torch"}


def test_an_unreachable_model_gets_one_line(clip, no_hub, tmp_path):
    result = run(
        "run", clip, "-q", "--no-cache", HF_ENDPOINT=no_hub, HF_HOME=str(tmp_path), R3DG_MODELS_DIR=str(tmp_path)
    )
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert "Cannot get" in line


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--device", f"cuda:{torch.cuda.device_count()}"], 2, "--device cpu"),
        (["--device", "tpu"], 2, "Unknown device"),
        (["--model", "joy"], 1, "No model 'joy'"),
        (["--audio-layer", "9"], 2, "--audio-layer 9 conflicts"),
        (["--format", "parquet"], 2, "needs a file"),
        (["-o", EXAMPLE], 2, "would be overwritten"),
        (["--transcript", "missing.txt"], 1, "Cannot read missing.txt"),
        (["-o", ROOT / "LICENSE" / "out.csv"], 2, "LICENSE is not a folder"),
        (["-o", "scores.docx"], 2, "table, jsonl, json, csv"),
        (["--whisper", "turbo", "--translate"], 2, "cannot translate"),
        (["--voice", "Guest=missing.wav"], 2, "a recording that exists"),
        (["--model", f"sentiment,{ROOT / 'tests/stored/checkpoint-1.safetensors'}"], 2, "needs a run of its own"),
        (["--workers", "0"], 2, "at least 1"),
        (["https://example.invalid/talk.mp4"], 2, "Download the recording"),
    ],
)
def test_mistakes_get_one_line(cli, options, status, message):
    result = cli("run", EXAMPLE, "--speakers", 1, *options)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in line


def test_a_failed_run_keeps_the_old_output(cli, tmp_path):
    (output := tmp_path / "scores.json").write_text("old")
    assert cli("run", tmp_path / "typo.mp4", "-o", output).exit_code == 1
    assert output.read_text() == "old"


def test_a_closed_pipe_is_no_error(clean, clip):
    for format in ("table", "jsonl", "srt"):
        with subprocess.Popen([*COMMAND, "run", clip, "-q", "--format", format], stdout=-1, stderr=-1) as process:
            process.stdout.close()
            assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_colour_follows_no_color(clean, clip):
    assert "\x1b[94m" in run("run", clip, FORCE_COLOR="1", TERM="xterm", NO_COLOR="").stdout
    assert "\x1b[94m" not in run("run", clip, FORCE_COLOR="1", TERM="xterm", NO_COLOR="1").stdout


def test_doctor_version_and_completion(cli, clean):
    report = json.loads(cli("doctor", "--json", "--model", "sentiment", "--device", "cpu").stdout)
    assert (report["device"], set(report["models"].values())) == ("cpu", {"on disk"})
    assert report["precision"] == ("int8" if has_dot_product() else "float32 for text, else int8")
    assert report["converted models"].endswith("none damaged")
    assert report["versions"]["r3dg-pipeline"] == r3dg.__version__
    assert r3dg.__version__ in cli("--version").stdout
    assert "_R3DG_PIPELINE_COMPLETE" in cli("completion", "bash").stdout
    assert (
        "plain,extract"
        in run(_R3DG_PIPELINE_COMPLETE="bash_complete", COMP_WORDS="r3dg-pipeline ext", COMP_CWORD="1").stdout
    )


def test_the_examples_run(tmp_path):
    expected = {
        "clip": "negative",
        "folder": "clip.mp4",
        "dataset": "4 utterances",
        "training": "wonderful",
        "own_model": "loss",
    }
    scripts = sorted((ROOT / "examples").glob("[0-9]_*.py"))
    assert [script.stem[2:] for script in scripts] == list(expected)
    for script, text in zip(scripts, expected.values(), strict=True):
        assert text in subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True)


def test_every_public_name_exists():
    assert [getattr(r3dg, name).__name__ for name in r3dg.__all__] == r3dg.__all__


def test_imports_run_downwards_only():
    for path in (ROOT / "r3dg").rglob("*.py"):
        layer = path.relative_to(ROOT).with_suffix("").parts[1]
        modules = [
            node.module for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)
        ]
        used = {module.split(".")[1] for module in modules if module.startswith("r3dg.")}
        assert layer.startswith("__") or used <= set(LAYERS[LAYERS.index(layer) :]), path
