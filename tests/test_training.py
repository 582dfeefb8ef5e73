"""`train`, `evaluate` and `ablate`, on a planted task with a tiny text model."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT, TINY
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import r3dg
from r3dg.models.checkpoint import Checkpoint
from r3dg.models.samples import Sample
from r3dg.runtime.compute import Compute
from r3dg.training import loop
from r3dg.training.evaluation import _with_control
from r3dg.training.plan import Plan
from r3dg.training.seen import select_split
from r3dg.training.sources import load
from scripts import planted


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return planted.write(tmp_path_factory.mktemp("planted") / "task.pkl")


@pytest.fixture
def table(tmp_path):
    rows = [f"the {word} film,{label},s{n % 6}" for n in range(48) for word, label in (("good", 2), ("bad", -2))]
    (path := tmp_path / "text.csv").write_text("\n".join(["text,label,speaker", *rows]))
    return path


def rewritten(task, path, change):
    content = pickle.loads(task.read_bytes())
    for mode in planted.SIZES:
        content[mode] = change({key: value[:64] for key, value in content[mode].items()})
    path.write_bytes(pickle.dumps(content))
    return path


@pytest.mark.parametrize("removed", [None, "audio", "face"])
def test_the_planted_task_needs_the_modality_that_counts(task, small, removed):
    modalities = [name for name in ("text", "audio", "face") if name != removed]
    plan = Plan.make(
        [task],
        text_model=small.text,
        tuning="full",
        modalities=modalities,
        epochs=10,
        modality_dropout=0,
        restyle=0,
        **TINY | {"width": 64, "heads": 4, "fusion_width": 128, "learning_rate": 1e-3},
    )
    test = plan.data.split("test")
    right = plan.fit(Compute.choose()).model.predict(test).logits.argmax(1).numpy() == [s.label == "up" for s in test]
    for name, text in zip(("audio", "face"), planted.TEXTS, strict=True):
        accuracy = right[[s.text == text for s in test]].mean()
        assert 0.4 < accuracy < 0.6 if name == removed else accuracy >= 0.95


def test_train_then_evaluate_on_the_command_line(tmp_path, cli, table, small):
    model, options = (
        tmp_path / "model.safetensors",
        [f"--{name.replace('_', '-')}={value}" for name, value in TINY.items()],
    )
    assert (
        cli(
            "train", table, "-o", model, "--text-model", small.text, "--tuning", "full", "--epochs", 25, *options
        ).exit_code
        == 0
    )
    assert Checkpoint.open(model).config.modalities == ("text",)
    report = json.loads(cli("evaluate", table, "--model", model, "--json", "--plot", tmp_path / "plot.png").stdout)
    assert (report["utterances"], report["metrics"]["non0_acc2"]["value"]) == (16, 1)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch, table, small):
    options = {"text_model": small.text, "epochs": 4, **TINY}
    (unbroken,) = r3dg.train(table, tmp_path / "a.safetensors", **options)
    measure, epochs = loop._validation_loss, []

    def interrupting(*arguments):
        epochs.append(1)
        if len(epochs) == 3:
            raise KeyboardInterrupt
        return measure(*arguments)

    monkeypatch.setattr(loop, "_validation_loss", interrupting)
    with pytest.raises(KeyboardInterrupt):
        r3dg.train(table, tmp_path / "b.safetensors", **options)
    (resumed,) = r3dg.train(table, tmp_path / "b.safetensors", **options)
    assert len(epochs) == 5
    assert resumed.read_bytes() == unbroken.read_bytes()
    assert not list(tmp_path.glob(".*"))


def test_the_best_epoch_is_kept(monkeypatch, table, small):
    losses, seen = iter([3.0, 1.0, 2.0]), []
    monkeypatch.setattr(loop, "_validation_loss", lambda learner, _: seen.append(learner.weights()) or next(losses))
    trained = Plan.make([table], text_model=small.text, epochs=3, **TINY).fit(Compute.choose())
    assert trained.epoch == 2
    torch.testing.assert_close(trained.model.weights(), seen[1], rtol=0, atol=0)


def test_folds_keep_speakers_apart(tmp_path, table, small):
    paths = r3dg.train(table, tmp_path / "m.safetensors", folds=3, text_model=small.text, epochs=1, **TINY)
    everything = load([table]).examples
    for split in ("valid", "test"):
        chosen = [select_split(everything, Checkpoint.open(path).history, split) for path in paths]
        assert sorted(group for rows, _ in chosen for group in {row.group for row in rows}) == [
            f"s{n}" for n in range(6)
        ]
        assert [trained_on for _, trained_on in chosen] == [0] * 3
    examples = Plan.make([table], text_model=small.text).fold(1, 3).data.examples
    assert len({(example.group, example.mode) for example in examples}) == 6


def test_frozen_parts_keep_the_text_only_score(tmp_path, task, small):
    numeric = rewritten(task, tmp_path / "numeric.pkl", dict)
    options = {"relabel": {"up": "2", "down": "-2"}, "epochs": 1}
    (first,) = r3dg.train(
        numeric, tmp_path / "a.safetensors", text_model=small.text, modalities=["text"], **options, **TINY
    )
    (second,) = r3dg.train(
        numeric, tmp_path / "b.safetensors", init=first, freeze=["text", "head"], anchor=1, augment=0.3, **options
    )
    before, after = load_file(first), load_file(second)
    assert all(np.array_equal(after[name], value) for name, value in before.items())
    assert any(name.startswith("r3dg.audio") for name in after)
    with pytest.raises(r3dg.UsageError, match="--width 64 conflicts"):
        r3dg.train(numeric, tmp_path / "c.safetensors", init=first, width=64, **options)


def test_precomputed_text_with_chermas_preset(tmp_path, task):
    def as_cherma(split):
        text, labels = np.ones((64, 9, 12), np.float32), split["regression_labels"]
        split["audio"][:, 0, 0] = -np.inf
        return {
            "text": text * (2 * labels[:, None, None] - 1),
            "audio": split["audio"],
            "vision": split["vision"],
            "classification_labels": labels,
        }

    features = rewritten(task, tmp_path / "cherma.pkl", as_cherma)
    (model,) = r3dg.train(features, tmp_path / "m.safetensors", preset="cherma", epochs=15, batch_size=16, **TINY)
    assert r3dg.evaluate(features, model).metrics["accuracy"].value > 0.9
    with pytest.raises(r3dg.ModelError, match="cannot score video"):
        r3dg.Pipeline(model)


def test_a_diverging_run_stops_with_its_cause(tmp_path, table, small):
    with pytest.raises(r3dg.ModelError, match=r"is (nan|inf).*--learning-rate"):
        r3dg.train(table, tmp_path / "m.safetensors", text_model=small.text, learning_rate=1e30)
    assert not (tmp_path / "m.safetensors").exists()


def test_ablate_runs_every_variant(tmp_path, cli, task, small):
    data = rewritten(task, tmp_path / "short.pkl", dict)
    result = cli(
        "ablate",
        data,
        "--text-model",
        small.text,
        "--tuning",
        "frozen",
        "--epochs",
        1,
        "--seeds",
        1,
        "--width",
        16,
        "--json",
        "--plot",
        tmp_path / "s.png",
    )
    rows = {row["name"]: row for row in json.loads(result.stdout)}
    assert len(rows) == 10
    assert rows["no-audio"]["parameters"] < rows["full"]["parameters"] < rows["all-gran"]["parameters"]
    assert sum(rows["full"]["selections"]["audio"]) == pytest.approx(8, abs=0.01)
    assert (tmp_path / "s.png").exists()


def test_a_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (path := tmp_path / "trap.pkl").write_bytes(pickle.dumps({"train": Trap()}))
    with pytest.raises(r3dg.DataError, match="mkdir"):
        load([path])
    assert not (tmp_path / "ran").exists()


def stored_header(version):
    with safe_open(ROOT / "tests" / "stored" / f"checkpoint-{version}.safetensors", "numpy") as file:
        return json.loads(file.metadata()["r3dg"])


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_formats_history_opens_whole(version):
    checkpoint = Checkpoint.open(ROOT / "tests" / "stored" / f"checkpoint-{version}.safetensors")
    written_again = json.loads(json.dumps(checkpoint.history.to_dict()))
    assert stored_header(version)["training"].items() <= written_again.items()
    assert (checkpoint.format_version, checkpoint.config.readings) == (version, version == 3)
    assert (checkpoint.history.data is None) == (version == 1)


def test_a_fold_of_format_1_tests_on_the_groups_that_it_names(tmp_path, table):
    header = stored_header(1)
    header["training"]["held_out"] = ["s1", "s4"]
    save_file({"a": np.zeros(1)}, tmp_path / "m.safetensors", {"r3dg": json.dumps(header)})
    selection = select_split(load([table]).examples, Checkpoint.open(tmp_path / "m.safetensors").history, "test")
    assert ({example.group for example in selection.examples}, selection.trained_on) == ({"s1", "s4"}, 0)


def test_foreign_and_newer_checkpoints_are_refused(tmp_path):
    for metadata, message in ((None, "not an R3DG checkpoint"), ({"r3dg": '{"format_version": 99}'}, "Upgrade")):
        save_file({"a": np.zeros(1)}, tmp_path / "m.safetensors", metadata)
        with pytest.raises(r3dg.ModelError, match=message):
            Checkpoint.open(tmp_path / "m.safetensors")


@pytest.mark.parametrize("option", ["split", "control", "scale", "precision"])
def test_a_mistyped_choice_is_refused_in_python_too(option):
    with pytest.raises(r3dg.UsageError, match=f"--{option} is one of .*, not 'shufled'"):
        r3dg.evaluate("unread.csv", **{option: "shufled"})


def test_a_batch_without_the_only_branch_that_learns_is_passed_over(tmp_path, task, small):
    options = {"text_model": small.text, "epochs": 1, **TINY}

    def half_silent(split):
        split["audio"][::2] = 0
        return split

    data = rewritten(task, tmp_path / "half.pkl", half_silent)
    (text,) = r3dg.train(data, tmp_path / "text.safetensors", modalities=["text"], **options)
    plan = Plan.make([data], init=text, freeze=["text", "head"], modalities=["text", "audio"], batch_size=8, **options)
    assert plan.fit(Compute.choose()).model.r3dg.audio.rank.weights.any()


def speakers_table(path, speakers, **columns):
    rows = [
        (f"the {word} film {speaker}", label, speaker)
        for speaker in speakers
        for word, label in (("good", 2), ("bad", -2))
    ]
    lines = [("text", "label", "speaker", *columns), *((*row, *columns.values()) for row in rows)]
    path.write_text("\n".join(",".join(map(str, line)) for line in lines))
    return path


def test_evaluate_leaves_out_what_was_trained_on_or_says_so(tmp_path, small, caplog):
    names = [f"secret{n}" for n in range(30)]
    a, b = speakers_table(tmp_path / "a.csv", names[:20]), speakers_table(tmp_path / "b.csv", names[20:])
    (model,) = r3dg.train([a, b], tmp_path / "m.safetensors", text_model=small.text, epochs=1, **TINY)
    held_out = {row.group for row in load([a, b]).examples if row.mode == "test"} & set(names[:20])
    assert {row.group for row in load([a]).examples if row.mode == "test"} != held_out
    assert {
        row.group for row in select_split(load([a]).examples, Checkpoint.open(model).history, "test")[0]
    } == held_out
    assert len(r3dg.evaluate(a, model).true) == 2 * len(held_out)
    assert "trained on" not in caplog.text

    r3dg.evaluate(speakers_table(tmp_path / "c.csv", names, mode="test"), model)
    assert f"of {len(load([a, b]).split('train'))} rows, out of 60" in caplog.text
    assert not any(private in model.read_bytes() for private in (b"secret", os.fsencode(tmp_path.parent)))


def test_a_checkpoint_finds_its_local_model_beside_it(tmp_path, monkeypatch, table, small):
    (model,) = r3dg.train(table, tmp_path / "m.safetensors", text_model=small.text, epochs=1, **TINY)
    monkeypatch.setenv("R3DG_STATE_DIR", str(tmp_path / "another-machine"))
    with pytest.raises(r3dg.ModelError, match="in the checkpoint's folder"):
        Checkpoint.open(model).text_encoder()
    (tmp_path / "encoder").symlink_to(small.text)
    assert Checkpoint.open(model).text_encoder().width == 32


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([-3, -1, 0, 2, 3, -999, 1], "line 7: the label -999 is far outside"),
        ([-3, 22, -1, 0, 2, 3, 1], "line 3: the label 22 is far outside"),
        ([1.5] * 7, "Every label is 1.5"),
    ],
)
def test_labels_that_cannot_be_meant_are_named(tmp_path, small, labels, message):
    (path := tmp_path / "t.csv").write_text("\n".join(["text,label", *(f"film,{label}" for label in labels)]))
    with pytest.raises(r3dg.DataError, match=message):
        Plan.make([path], text_model=small.text)


def test_other_scales_train_but_are_not_measured_against_the_bundled_one(tmp_path, small):
    for labels in ([0, 5, 20, 45, 50, 90, 100], [1, 2, 3, 4, 5]):
        (path := tmp_path / "t.csv").write_text("\n".join(["text,label", *(f"film,{label}" for label in labels)]))
        assert len(Plan.make([path], text_model=small.text).data.examples) == len(labels)
    with pytest.raises(r3dg.DataError, match="line 5: the label 4 is far outside the model's -3 to 3"):
        r3dg.evaluate(path)


def test_the_shuffled_control_moves_the_contexts_streams_too():
    samples = [Sample("a", np.full((1, 1), n), context=Sample(f"{n}", np.full((1, 1), n))) for n in range(9)]
    shuffled = _with_control(samples, "shuffled")
    assert [sample.context.text for sample in shuffled] == list("012345678")
    assert [s.context.audio.item() for s in shuffled] == [s.audio.item() for s in shuffled] != list(range(9))


def test_a_full_disk_gets_one_line_and_a_cut_state_starts_again(tmp_path, monkeypatch, cli, table, small):
    command = "train", table, "-o", tmp_path / "m.safetensors", "--text-model", small.text, "--epochs", 2, "--width", 16
    write, written = Path.write_bytes, []

    def filling_up(path, content):
        written.append(path)
        if len(written) > 1:
            raise OSError(28, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patched:
        patched.setattr(Path, "write_bytes", filling_up)
        assert cli(*command).stderr.splitlines()[-1].startswith("Error: No space left on device")
    (state,) = tmp_path.glob(".*")
    state.write_bytes(state.read_bytes()[:999])
    result = cli(*command)
    assert (result.exit_code, "is damaged, so training starts again" in result.stderr) == (0, True)
