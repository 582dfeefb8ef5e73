"""Predictions, intervals, comparisons and descriptions of a trained model."""

import csv
import json

import numpy as np
import pytest
from conftest import ROOT, TINY

import r3dg
from r3dg.models import metrics
from r3dg.models.config import ModelConfig
from r3dg.models.samples import Sample
from r3dg.runtime.compute import Compute
from r3dg.training.baselines import baselines


@pytest.fixture(scope="module")
def study(tmp_path_factory, small):
    folder, random = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    lines = [
        (f"the {kind} {word}", sign * 2, f"s{n}")
        for n in range(20)
        for kind in ("film", "play")
        for word, sign in (("good", 1), ("bad", -1))
    ]
    for name, labels in (("true", [line[1] for line in lines]), ("noise", random.normal(size=len(lines)))):
        rows = [f"{text},{label},{speaker}" for (text, _, speaker), label in zip(lines, labels, strict=True)]
        (folder / f"{name}.csv").write_text("\n".join(["text,label,speaker", *rows]))
    r3dg.train(folder / "true.csv", folder / "good.safetensors", text_model=small.text, epochs=25, batch_size=8, **TINY)
    return folder


def test_evaluate_writes_each_prediction(study, cli):
    cli("evaluate", study / "true.csv", "--model", study / "good.safetensors", "-o", study / "predictions.csv")
    evaluation = r3dg.evaluate(study / "true.csv", study / "good.safetensors")
    rows = list(csv.DictReader((study / "predictions.csv").read_text("utf-8-sig").splitlines()))
    assert tuple(row["id"] for row in rows) == evaluation.ids
    assert [float(row["prediction"]) for row in rows] == pytest.approx(evaluation.predicted, abs=1e-4)
    assert {(row["text"][-4:], row["label"], float(row["prediction"]) > 0) for row in rows} == {
        ("good", "2.0", True),
        (" bad", "-2.0", False),
    }


def test_a_model_that_learned_nothing_is_called_that_and_loses_the_comparison(study, small, caplog, cli):
    r3dg.train(study / "noise.csv", study / "poor.safetensors", text_model=small.text, epochs=2, **TINY)
    assert "no better than always giving the mean" in caplog.text
    models = [part for name in ("good", "poor") for part in ("--model", study / f"{name}.safetensors")]
    found = json.loads(cli("compare", study / "true.csv", *models, "--baselines", "--json").stdout)["models"]
    good, poor, mean, text = found.values()
    assert list(found)[2:] == ["mean", "text alone"]
    assert poor["difference"]["mae"]["value"] == pytest.approx(
        poor["metrics"]["mae"]["value"] - good["metrics"]["mae"]["value"]
    )
    assert poor["difference"]["mae"]["low"] > 0
    assert text["metrics"]["mae"]["value"] < 0.5 < mean["metrics"]["mae"]["value"] == pytest.approx(2)
    assert "less the first" in cli("compare", study / "true.csv", *models).stdout


def test_late_fusion_beats_each_modality_where_both_count():
    random = np.random.default_rng(0)
    parts = random.normal(size=(900, 2, 1, 3))
    samples = [
        Sample("", audio, face, label="ab"[int(audio[0, 0] + face[0, 0] > 0)])
        for audio, face in parts.astype(np.float32)
    ]
    config = ModelConfig(("a", "b"), modalities=("audio", "face"))
    logits = baselines(samples[:500], samples[500:600], samples[600:], config, Compute("cpu", "float32"))
    accuracy = {
        name: np.mean(own.argmax(axis=1) == [s.label == "b" for s in samples[600:]]) for name, own in logits.items()
    }
    assert accuracy == pytest.approx(
        {"majority": 0.5, "audio alone": 0.75, "face alone": 0.75, "late fusion": 0.97}, abs=0.07
    )


def test_intervals_resample_speakers():
    random = np.random.default_rng(0)
    errors, groups = np.repeat(random.random(25), 16), np.repeat(list(map(str, range(25))), 16)
    true = random.normal(size=400)
    widths = [
        np.ptp(metrics.with_intervals(metrics.sims, 0.4 * errors, 0 * true, groups=own)["mae"][1:])
        for own in (groups, ())
    ]
    assert widths[0] / widths[1] == pytest.approx(4, rel=0.2)


def test_info_names_the_data_and_the_start_but_no_path(study, cli):
    r3dg.train(study / "true.csv", study / "tuned.safetensors", init=study / "good.safetensors", epochs=1)
    facts = r3dg.info(study / "tuned.safetensors")
    assert (facts["started_from"], facts["version"], facts["data"][0]["rows"]) == (
        r3dg.info(study / "good.safetensors")["digest"],
        r3dg.__version__,
        80,
    )
    assert str(study.parent) not in cli("info", study / "tuned.safetensors").stdout
    bundled = r3dg.info("sentiment")
    assert "revision e2da8e2f; Liu et al., 2019" in bundled["methods"]
    assert all(reference.partition(". ")[0] in bundled["methods"] for reference in bundled["references"])
    for name in ("dataset-1", "checkpoint-1.safetensors"):
        assert r3dg.info(ROOT / "tests" / "stored" / name)["format_version"] == 1
