"""Added labels follow their utterances, and none is replaced or dropped unnoticed."""

import csv
import shutil
from pathlib import Path

import pytest
from conftest import EXAMPLE, LIGHT, ROOT

import r3dg

CUTS = ["clip.mp4,0.4,3.8,Wonderful.", "clip.mp4,4.5,7.5,Terrible.", "clip.mp4,8.3,10.1,At seven."]


@pytest.fixture
def extract(tmp_path, monkeypatch):
    shutil.copy(EXAMPLE, tmp_path)
    monkeypatch.chdir(tmp_path)

    def run(*rows, **options):
        (tmp_path / "cuts.csv").write_text("\n".join(["path,start,end,text", *rows]))
        return r3dg.extract("cuts.csv", "dataset", **LIGHT, **options)

    return run


def filled(name="sheet.csv", dataset="dataset", **columns):
    r3dg.write_sheet(dataset, name)
    with Path(name).open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    with Path(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(
            row | {key: cells[n] for key, cells in columns.items() if n < len(cells)} for n, row in enumerate(rows)
        )
    return name


def labels(dataset="dataset"):
    return {row["text"]: row["label"] for row in r3dg.Dataset(dataset).rows}


def test_labels_follow_an_inserted_row_and_a_renamed_file(tmp_path, extract):
    extract(*CUTS[1:])
    r3dg.read_sheet("dataset", filled(label=[-2]))
    late = filled("late.csv", label=["", 0])
    extract(*CUTS)
    r3dg.read_sheet("dataset", late)
    assert labels() == {"Wonderful.": None, "Terrible.": -2, "At seven.": 0}
    (tmp_path / "clip.mp4").rename("talk.mp4")
    extract(*(cut.replace("clip", "talk") for cut in reversed(CUTS)))
    assert labels() == {"Wonderful.": None, "Terrible.": -2, "At seven.": 0}


def test_labels_and_splits_follow_another_spelling_of_the_path(tmp_path, extract, clip, bad_clip):
    for source in (clip, bad_clip):
        shutil.copy(source, tmp_path)
    r3dg.extract(["clip.mp4", "good.mp4", "bad.mp4"], "dataset", segment="whole", **LIGHT)
    r3dg.read_sheet("dataset", filled(label=[0, 2, -2]))
    before = {row["source"]: (row["label"], row["mode"]) for row in r3dg.Dataset("dataset").rows}
    r3dg.extract(["./bad.mp4", tmp_path / "good.mp4", f"../{tmp_path.name}/clip.mp4"], "dataset", segment="whole")
    assert {row["source"]: (row["label"], row["mode"]) for row in r3dg.Dataset("dataset").rows} == before


def test_a_labelled_utterance_is_never_dropped_unasked(extract):
    extract(*CUTS[:2])
    r3dg.read_sheet("dataset", filled(label=[2, -2]))
    with pytest.raises(r3dg.DataError, match="was labelled in a sheet"):
        extract(CUTS[0], CUTS[2])
    extract(CUTS[0], CUTS[2], overwrite=True)
    assert labels() == {"Wonderful.": 2, "At seven.": None}
    extract(*CUTS)
    assert labels()["Terrible."] == -2


@pytest.mark.parametrize(("column", "cell"), [("text", "Wondrous."), ("end", "3.6"), ("start", "2")])
def test_a_correction_in_a_sheet_is_refused_by_name(extract, column, cell):
    extract(*CUTS)
    with pytest.raises(r3dg.DataError, match=f"line 2: {column} is '{cell}'"):
        r3dg.read_sheet("dataset", filled(label=[2, -2], **{column: [cell]}))
    assert set(labels().values()) == {None}
    assert r3dg.read_sheet("dataset", filled("rounded.csv", label=[2], start=[0], end=[4])) == 1


def test_a_second_sheet_replaces_a_label_only_when_asked(extract, cli):
    extract(*CUTS)
    first, second = filled(label=[2, -2]), filled("second.csv", label=[2, -1, 0])
    r3dg.read_sheet("dataset", first)
    assert "line 3: clip.mp4$_$2 is labelled -1 here, but -2.0" in cli("labels", "read", "dataset", second).stderr
    assert list(labels().values()) == [2, -2, None]
    assert cli("labels", "read", "dataset", second, "--replace").exit_code == 0
    assert list(labels().values()) == [2, -1, 0]


def test_labels_added_in_format_1_stay_through_a_sheet_and_another_extract(extract):
    shutil.copytree(ROOT / "tests" / "stored" / "labelled-1", "dataset")
    assert list(labels().values()) == [3, -3, None, 2]
    r3dg.read_sheet("dataset", filled(label=["", "", 0]))
    r3dg.extract(EXAMPLE, "dataset")
    assert list(labels().values()) == [3, -3, 0, 2]
