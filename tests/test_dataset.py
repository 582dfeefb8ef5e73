"""`extract`, labels, reading a dataset back and exporting it."""

import csv
import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from conftest import BAD, EXAMPLE, GOOD, LIGHT, ROOT, stages_run

import r3dg
from r3dg.datasets.rows import DatasetRow
from r3dg.training.sources import load
from scripts.synthetic import silence, write

STORED = ROOT / "tests" / "stored"


@pytest.fixture(scope="module")
def table(tmp_path_factory, clip, bad_clip):
    folder = tmp_path_factory.mktemp("table")
    mute = write(folder / "black.mp4", [np.zeros((64, 64, 3), np.uint8)] * 15, silence(1))
    with (path := folder / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [
                ("path", "start", "end", "text", "label", "speaker", "mode", "context", "context_path"),
                (clip, "", "", "This film is playing wonderful.", 2, "a", "train", "", ""),
                (EXAMPLE, 4.3, 8, "", -2, "b", "valid", GOOD, clip),
                (EXAMPLE, 0, 4.2, "", 2.5, "b", "", "Only words", ""),
                (bad_clip, "", "", "Bring me a cup of hot soup.", 0, "c", "test", "", ""),
                (mute, 0.5, 0.5, "Nothing", 0, "a", "train", "", ""),
            ]
        )
    return path


@pytest.fixture(scope="module")
def datasets(table):
    return {
        align: r3dg.Dataset(r3dg.extract(table, table.with_name(align), align=align).folder)
        for align in ("none", "word")
    }


def test_rows_follow_the_table(datasets):
    rows = datasets["none"].rows
    assert [(row["label"], row["mode"]) for row in rows] == [
        (2, "train"),
        (-2, "valid"),
        (2.5, "valid"),
        (0, "test"),
        (0, "train"),
    ]
    assert rows[0]["text"] == "This film is playing wonderful."
    assert rows[1]["text"].startswith("The ending was terrible")


def test_features_have_the_recipes_rates_and_are_finite(datasets):
    plain, aligned = datasets["none"], datasets["word"]
    tensors = plain.tensors(plain.rows[1])
    assert (tensors["audio"].shape[1], tensors["face"].shape[1]) == (768, 512)
    assert np.diff(tensors["audio_spans"]) == pytest.approx(0.1)
    assert np.diff(tensors["face_spans"]) == pytest.approx(0.2)
    assert all(np.isfinite(v).all() for d in (plain, aligned) for row in d.rows for v in d.tensors(row).values())

    by_word, words = aligned.tensors(aligned.rows[1]), aligned.rows[1]["words"]
    assert len(by_word["audio"]) == len(by_word["face"]) == len(words)
    within = (tensors["face_spans"][:, 0] >= words[3]["start"]) & (tensors["face_spans"][:, 0] < words[3]["end"])
    np.testing.assert_allclose(by_word["face"][3], tensors["face"][within].mean(axis=0), atol=0.01)


def test_context_has_all_three_modalities(datasets):
    recorded, typed = (datasets["none"].sample(row).context for row in datasets["none"].records[1:3])
    assert (recorded.text, recorded.audio.shape[1], recorded.face.shape[1]) == (GOOD, 768, 512)
    assert (typed.text, typed.recorded) == ("Only words", False)


def test_the_summary_lists_suspects(cli, datasets):
    dataset = datasets["none"]
    summary = json.loads(cli("summary", dataset.folder, "--json").stdout)
    assert [suspect["id"] for suspect in summary["suspects"]] == [row["id"] for row in dataset.rows[3:]]
    assert summary["labels"]["valid"] == {"about -2": 1, "about 2": 1}
    assert summary["face_coverage"] == pytest.approx(0.8)


def test_a_data_loader_pads_and_masks(datasets):
    dataset = r3dg.UtteranceDataset(datasets["none"].folder, "valid", context=True)
    (batch,) = torch.utils.data.DataLoader(dataset, batch_size=2, collate_fn=r3dg.collate)
    assert batch["label"].tolist() == [-2, 2.5]
    assert batch["audio_mask"].sum(dim=1).tolist() == [len(item["audio"]) for item in dataset]
    assert batch["audio"].dtype == torch.float32
    assert not batch["audio"][~batch["audio_mask"]].any()
    assert batch["context_face_mask"].any(dim=1).tolist() == [True, False]


@pytest.mark.parametrize("align", ["none", "word"])
def test_export(tmp_path, cli, datasets, small, align):
    dataset = datasets[align]
    assert (
        cli("export", dataset.folder, "-o", tmp_path / "f.pkl", "--text-model", small.text, "--max-steps", 20).exit_code
        == 0
    )
    content = pickle.loads((tmp_path / "f.pkl").read_bytes())
    train, valid, rows = content["train"], content["valid"], dataset.tensors(dataset.rows[0])["audio"]
    assert valid["id"].tolist() == [row["id"] for row in dataset.rows[1:3]]
    assert (valid["regression_labels"].tolist(), valid["text"].shape, valid["text_bert"].shape) == (
        [-2, 2.5],
        (2, 50, 32),
        (2, 3, 50),
    )
    if align == "word":  # [CLS] This film is play ##ing wonderful . [SEP]
        assert "audio_lengths" not in train
        np.testing.assert_array_equal(train["audio"][0, 1:8], rows[[0, 1, 2, 3, 3, 4, 4]])
        assert not train["audio"][0, [0, 8, 9]].any()
    else:
        assert (valid["audio"].shape, valid["audio_lengths"].tolist(), train["vision_lengths"][1]) == (
            (2, 20, 768),
            [20, 20],
            1,
        )
    assert [example.sample.label for example in load([tmp_path / "f.pkl"]).examples] == [2, 0, -2, 2.5, 0]


def test_a_changed_setting_repeats_only_its_stages(tmp_path, clip, small):
    steps = [
        ({}, {"speech", "transcript", "logits", "audio", "tracks", "faces"}),
        ({"align": "word", "audio_rate": 25, "text_model": small.text}, set()),
        ({"whisper": "tiny"}, {"transcript"}),
        ({"face_rate": 2}, {"tracks", "faces"}),
        ({"face_weights": "imagenet"}, {"faces"}),
        ({"audio_model": "prosody", "aligner": "none"}, {"audio"}),
    ]
    for number, (recipe, expected) in enumerate(steps):
        extraction = r3dg.extract(clip, tmp_path / str(number), cache_dir=tmp_path / "cache", speakers=1, **recipe)
        assert stages_run(extraction) == expected
    dataset = r3dg.Dataset(tmp_path / "5")
    features = dataset.tensors(dataset.rows[0])["audio"]
    assert features.shape[1] == 23
    assert 150 < 60 * 2 ** np.median(features[features[:, 20] > 0, 20]) < 300  # a woman's pitch
    assert "times_estimated" in dataset.rows[0]["flags"]


def test_a_model_brings_its_recipe_to_run(tmp_path, table, clip, small):
    r3dg.extract(table, tmp_path / "d", align="word", audio_model=small.wav2vec2, audio_layer=1, text_model=small.text)
    (model,) = r3dg.train(tmp_path / "d", tmp_path / "m.safetensors", epochs=1, width=16, context=True)
    assert [row.score is not None for row in r3dg.run(EXAMPLE, model)] == [True] * 4
    with pytest.raises(r3dg.UsageError, match="--align none conflicts"):
        r3dg.run(clip, model, align="none")
    with pytest.raises(r3dg.UsageError, match=r"--audio-model .* conflicts"):
        r3dg.evaluate(tmp_path / "d", "sentiment")


def test_labels_survive_a_spreadsheet_and_a_larger_extract(tmp_path, cli, bad_clip):
    folder, dataset, sheet = tmp_path / "videos", tmp_path / "dataset", tmp_path / "sheet.csv"
    folder.mkdir()
    shutil.copy(EXAMPLE, folder / "b.mp4")
    r3dg.extract(folder, dataset)
    assert cli("labels", "sheet", dataset, "-o", sheet).exit_code == 0
    rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    sheet.write_text(
        "ID;Label\n"
        + "".join(f"{row['id']};{label}\n" for row, label in zip(rows, ("2,5", "-2", "", "1"), strict=True))
    )
    assert cli("labels", "read", dataset, sheet).exit_code == 0
    assert "kept as sheet.kept-1.csv" in cli("labels", "sheet", dataset, "-o", sheet).stderr

    shutil.copy(bad_clip, folder / "a.mp4")
    assert [recording.cached for recording in r3dg.extract(folder, dataset).recordings] == [False, True]
    rows = r3dg.Dataset(dataset).rows
    assert [row["mode"] for row in rows] == ["valid"] + ["train"] * 4
    assert [row["label"] for row in rows] == [None, 2.5, -2, None, 1]
    assert (rows[0]["text"], rows[2]["context"]) == (BAD, rows[1]["text"])


def test_extract_never_drops_what_a_folder_holds(tmp_path, clip, bad_clip):
    (tmp_path / "thesis.tex").write_text("keep")
    with pytest.raises(r3dg.DataError, match="not a dataset"):
        r3dg.extract(clip, tmp_path)
    first = shutil.copy(clip, tmp_path)
    r3dg.extract([first, bad_clip], folder := tmp_path / "dataset")
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    (tmp_path / clip.name).unlink()
    for inputs, options in (([first, bad_clip], {"align": "word"}), (bad_clip, {}), ([first, bad_clip], {})):
        with pytest.raises(r3dg.DataError, match="--overwrite"):
            r3dg.extract(inputs, folder, **options)
    assert {path: path.read_bytes() for path in folder.rglob("*.*")} == before
    assert r3dg.extract(bad_clip, folder, overwrite=True).utterances == 1
    assert len(list((folder / "shards").iterdir())) == 2


def test_extract_never_drops_a_row_but_lets_it_move(tmp_path, clip, bad_clip):
    def extract(*rows):
        (tmp_path / "rows.csv").write_text("\n".join(["path,start,end,label", *rows]))
        return r3dg.extract(tmp_path / "rows.csv", tmp_path / "dataset").utterances

    first, second, other = f"{clip},0,1.5,1", f"{clip},1.5,3,2", f"{bad_clip},0,2,-1"
    assert extract(first, second) == 2
    with pytest.raises(r3dg.DataError, match=r"holds clip 2 .* --overwrite"):
        extract(first)
    assert extract(other, second, first) == 3


def test_export_replaces_only_a_pickle(tmp_path):
    (recording := tmp_path / "interview.mp4").write_text("keep")
    with pytest.raises(r3dg.UsageError, match="is no pickle's name"):
        r3dg.export(tmp_path, recording)
    assert recording.read_text() == "keep"


def test_a_tables_context_reaches_run(tmp_path, table, datasets, small):
    options = {"text_model": small.text, "epochs": 1, "width": 16, "context": True}
    (model,) = r3dg.train(datasets["none"].folder, tmp_path / "m.safetensors", **options)
    expected = r3dg.evaluate(datasets["none"].folder, model, split="valid").predicted
    by_start = {row.start: row.score for row in r3dg.run(table, model) if row.video == str(EXAMPLE)}
    assert [by_start[4.3], by_start[0]] == pytest.approx(expected, abs=1e-4)
    (bare := tmp_path / "bare.csv").write_text(f"path,start,end\n{EXAMPLE},4.3,8")
    assert r3dg.run(bare, model)[0].score != by_start[4.3]


@pytest.mark.parametrize("damage", [bytes, lambda size: b"cut"])
def test_a_damaged_shard_is_noticed_and_repaired(tmp_path, clip, damage):
    folder = r3dg.extract(clip, tmp_path / "d", segment="whole", **LIGHT).folder
    (shard,) = folder.glob("shards/*.safetensors")
    whole = shard.read_bytes()
    shard.write_bytes(whole[:-2000] + damage(2000))
    with pytest.raises(r3dg.DataError, match="Run the same `extract`"):
        r3dg.UtteranceDataset(folder)[0]
    r3dg.extract(clip, folder, segment="whole")
    assert shard.read_bytes() == whole


def test_a_degraded_copy_has_the_same_times_and_other_features(tmp_path, clip):
    copies = []
    for name, seed in enumerate((0, 1, 1, 2)):
        folder = r3dg.extract(clip, tmp_path / str(name), segment="whole", degrade=seed, cache=False, **LIGHT).folder
        copies.append(r3dg.Dataset(folder).tensors(r3dg.Dataset(folder).rows[0]))
    for stream in ("audio", "face"):
        assert len({copy[f"{stream}_spans"].tobytes() for copy in copies}) == 1
        assert len({copy[stream].tobytes() for copy in copies}) == 3


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_keeps_opening(version):
    """These files were written by the release that began each format. Never write them again."""
    dataset, model = r3dg.Dataset(STORED / f"dataset-{version}"), STORED / f"checkpoint-{version}.safetensors"
    expected = json.loads((STORED / f"expected-{version}.json").read_text())
    assert [row["text"] for row in dataset.rows] == expected["texts"]
    scores = r3dg.evaluate(dataset.folder, model, split="all").predicted
    assert scores.tolist() == pytest.approx(expected["scores"], abs=1e-4)
    assert dataset.recipe.audio_span == ("window" if version == 1 else "utterance")
    assert r3dg.agreement(dataset.folder).annotators == ({} if version == 1 else {"first": 4, "second": 4})


@pytest.mark.parametrize("name", ["dataset-1", "labelled-1", "dataset-2"])
def test_every_format_gives_the_same_columns_as_dicts_and_as_records(name):
    dataset = r3dg.Dataset(STORED / name)
    columns = r3dg.Dataset(STORED / "dataset-2").rows[0].keys()
    for row, record in zip(dataset.rows, dataset.records, strict=True):
        assert row.keys() == columns
        assert json.loads(json.dumps(record.to_dict())) == row
        assert DatasetRow.from_dict(record.to_dict()) == record
    assert dataset.records_without_words == [record.updated({"words": ()}) for record in dataset.records]


def test_a_manifest_that_lacks_some_later_columns_keeps_the_others(tmp_path):
    folder = shutil.copytree(STORED / "dataset-2", tmp_path / "dataset")
    table = pq.read_table(folder / "manifest.parquet").drop_columns(["speaker_given", "rejected"])
    rows = [row | {"votes": [("joy", 2.0), ("sad", 1.0)]} for row in table.to_pylist()]
    pq.write_table(table.from_pylist(rows, table.schema), folder / "manifest.parquet")
    assert [row["votes"] for row in r3dg.Dataset(folder).rows] == [{"joy": 2, "sad": 1}] * 4


WITH_A_NEW_FIELD = """
import pyarrow.parquet as pq
import r3dg
from r3dg.datasets.manifest import write_manifest

assert r3dg.Utterance("a.mp4", 0, 0.0, 1.0, "", None, new_number=-20.0).to_dict()["new_number"] == -20.0
old = r3dg.Dataset("dataset")
assert [row["new_number"] for row in old.rows] == [None] * 4
write_manifest(old.folder, [row.updated({"new_number": -20.0}) for row in old.records], numeric_labels=True)
assert pq.read_table("dataset/manifest.parquet")["new_number"].to_pylist() == [-20.0] * 4
assert r3dg.Dataset("dataset").records[0].utterance.new_number == -20.0
"""


def test_a_new_field_of_an_utterance_is_a_column_with_no_other_edit(tmp_path):
    shutil.copytree(ROOT / "r3dg", tmp_path / "r3dg", ignore=shutil.ignore_patterns("weights"))
    shutil.copytree(STORED / "dataset-1", tmp_path / "dataset")
    records, next_field = tmp_path / "r3dg" / "records.py", "    face_frames: "
    source = records.read_text("utf-8")
    records.write_text(source.replace(next_field, f"    new_number: float | None = None\n{next_field}"), "utf-8")
    subprocess.run([sys.executable, "-c", WITH_A_NEW_FIELD], cwd=tmp_path, check=True)


def test_a_checkpoint_of_format_3_keeps_opening():
    expected = json.loads((STORED / "expected-3.json").read_text())
    scores = r3dg.evaluate(STORED / "dataset-2", STORED / "checkpoint-3.safetensors", split="all").predicted
    assert scores.tolist() == pytest.approx(expected["scores"], abs=1e-4)
