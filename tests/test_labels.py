"""Added labels follow their utterances, and none is replaced or dropped unnoticed."""

import csv
import json
import math
import pickle
import shutil
from pathlib import Path
from random import Random

import krippendorff
import numpy as np
import pytest
from conftest import EXAMPLE, LIGHT, ROOT
from hypothesis import given
from hypothesis import strategies as st

import r3dg
from r3dg.datasets.agreement import alpha
from scripts.corpora import read_rows, write_rows

CUTS = ["clip.mp4,0.4,3.8,Wonderful.", "clip.mp4,4.5,7.5,Terrible.", "clip.mp4,8.3,10.1,At seven."]


@pytest.fixture
def extract(tmp_path, monkeypatch):
    shutil.copy(EXAMPLE, tmp_path)
    monkeypatch.chdir(tmp_path)

    def run(*rows, **options):
        (tmp_path / "cuts.csv").write_text("\n".join(["path,start,end,text", *rows]))
        return r3dg.extract("cuts.csv", "dataset", **LIGHT, **options)

    return run


def filled(name="sheet.csv", dataset="dataset", blank=False, **columns):
    r3dg.write_sheet(dataset, name, blank=blank)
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


def test_a_label_is_corrected_only_when_asked(extract, cli):
    extract(*CUTS)
    r3dg.read_sheet("dataset", filled(label=[2, -2]))
    second = filled("second.csv", label=[2, -1, 0])
    assert "line 3: clip.mp4$_$2 is labelled -1 here, but -2.0" in cli("labels", "read", "dataset", second).stderr
    assert list(labels().values()) == [2, -2, None]
    assert cli("labels", "read", "dataset", second, "--replace").exit_code == 0
    assert list(labels().values()) == [2, -1, 0]
    assert r3dg.agreement("dataset").shared == 0  # the 2 came with the sheet


def test_annotators_are_kept_apart_and_combined(extract, cli, small):
    extract(*CUTS)
    sheets = filled("a.csv", label=[3, -2, "reject"]), filled("b.csv", label=[2, 1, 0])
    found = json.loads(cli("labels", "read", "dataset", *sheets, "--json").stdout)
    assert (found["annotators"], found["shared"], found["rejected"]) == ({"a": 3, "b": 3}, 2, 1)
    assert [conflict["labels"] for conflict in found["conflicts"]] == [{"a": -2, "b": 1}, {"a": "reject", "b": 0}]
    extract(*CUTS)
    assert list(labels().values()) == [2.5, -0.5, None]
    r3dg.export("dataset", "set.pkl", text_model=small.text)
    items = r3dg.UtteranceDataset("dataset", text_model=small.text)
    assert len(items) == len(pickle.loads(Path("set.pkl").read_bytes())["train"]["id"]) == 2
    assert r3dg.collate([items[0], items[1]])["text_features"].shape == (2, 4, 32)
    assert f"alpha of {found['alpha']:.2f}" in r3dg.info("dataset")["methods"]

    Path("a.csv").write_text(Path("a.csv").read_text().replace(",3,", ",1,"))
    with pytest.raises(r3dg.DataError, match=r"but 3\.0 by a before"):
        r3dg.read_sheet("dataset", "a.csv")
    r3dg.read_sheet("dataset", "a.csv", replace=True)
    assert labels()["Wonderful."] == 1.5


def test_classes_become_votes(extract):
    extract(CUTS[0])
    r3dg.read_sheet("dataset", [filled(f"{n}.csv", label=[label]) for n, label in enumerate(["sad", "happy", "Happy"])])
    (row,) = r3dg.Dataset("dataset").rows
    assert (row["label"], row["votes"]) == ("happy", {"sad": 1, "happy": 2})


@given(
    st.lists(st.lists(st.sampled_from([0.0, 1.0, 2.5, 3.0, math.nan]), min_size=3, max_size=3), min_size=2, max_size=12)
)
def test_alpha_agrees_with_an_independent_implementation(units):
    for level, kind in (("interval", float), ("nominal", str)):
        if (ours := alpha([[kind(label) for label in unit if not math.isnan(label)] for unit in units])) is not None:
            assert ours == pytest.approx(krippendorff.alpha(np.transpose(units), level_of_measurement=level), abs=1e-9)


def test_labels_added_in_format_1_stay_through_a_sheet_and_another_extract(extract):
    shutil.copytree(ROOT / "tests" / "stored" / "labelled-1", "dataset")
    assert list(labels().values()) == [3, -3, None, 2]
    r3dg.read_sheet("dataset", filled(label=["", "", 0]))
    r3dg.extract(EXAMPLE, "dataset")
    assert list(labels().values()) == [3, -3, 0, 2]


def without(sheet, column):
    """As earlier versions wrote it."""
    rows = [{name: cell for name, cell in row.items() if name != column} for row in read_rows(Path(sheet))]
    return write_rows(Path(sheet), rows)


@pytest.mark.parametrize("is_old", [False, True])
def test_an_untouched_speaker_changes_nothing(extract, is_old):
    extract(*CUTS)
    first, second = filled("a.csv", label=[1], speaker=["Ana", "Ben", "Cy"]), filled("b.csv", label=[2])
    assert read_rows(Path(second))[0]["speaker"].endswith("/S1")
    r3dg.read_sheet("dataset", first)
    named = [(row["speaker"], row["mode"]) for row in r3dg.Dataset("dataset").rows]
    r3dg.read_sheet("dataset", without(second, "speaker_was") if is_old else second)
    assert [(row["speaker"], row["mode"]) for row in r3dg.Dataset("dataset").rows] == named


def test_two_names_for_one_speaker_are_refused(extract):
    extract(*CUTS)
    sheets = filled("a.csv", speaker=["Ana"]), filled("b.csv", speaker=["Anna"])
    with pytest.raises(r3dg.DataError, match="line 2: speaker is 'Anna' here, but 'Ana' in an earlier sheet"):
        r3dg.read_sheet("dataset", sheets)


def test_sheets_read_in_any_order_lose_and_double_nothing(extract):
    extract(*CUTS)
    typed = {"a/sheet.csv": [1, 2, ""], "b/sheet.csv": [0, 2, -1], "c.csv": [2, "", 3], "d.csv": ["", 1, ""]}
    for name, cells in typed.items():
        filled(name, label=cells, annotator={"c.csv": ["Zoë  Roe"], "d.csv": ["", "", "zoë roe"]}.get(name, []))
    shutil.copytree("dataset", "unlabelled")
    for seed in range(25):
        random = Random(seed)
        shutil.copytree("unlabelled", folder := f"dataset-{seed}")
        calls = [random.sample(list(typed), random.randint(1, 3)) for _ in range(4)]
        calls.insert(random.randrange(5), list(typed))
        for sheets in calls:
            r3dg.read_sheet(folder, [Path(name).absolute() if random.random() < 0.5 else name for name in sheets])
        assert sorted(r3dg.agreement(folder).annotators.values()) == [2, 3, 3]
        assert list(labels(folder).values()) == pytest.approx([1, 5 / 3, 1])


def test_a_sheet_keeps_its_annotator_when_its_labels_change(extract):
    extract(*CUTS)
    first, second = filled("a/sheet.csv", label=[1, 2]), filled("b/sheet.csv", label=[0, 0])
    r3dg.read_sheet("dataset", first)
    r3dg.read_sheet("dataset", [first, second])
    r3dg.read_sheet("dataset", filled(first, blank=True, label=[3, 2]), replace=True)
    assert r3dg.agreement("dataset").annotators == {"sheet": 2, "b/sheet": 2}
    r3dg.read_sheet("dataset", filled("c/sheet.csv", blank=True, label=["", "", 1]))
    r3dg.read_sheet("dataset", filled(first, blank=True, label=[3, 2], annotator=["Ana"]))
    assert r3dg.agreement("dataset").annotators == {"Ana": 2, "b/sheet": 2, "c/sheet": 1}


def test_a_slip_of_the_finger_is_refused_by_its_row(extract):
    extract(*CUTS)
    sheets = filled("a.csv", label=[2, -2, 0]), filled("b.csv", label=[22, -1, 0])
    with pytest.raises(r3dg.DataError, match=r"b\.csv, line 2: label is 22, far beyond"):
        r3dg.read_sheet("dataset", sheets)
    with pytest.raises(r3dg.DataError, match=r"a\.csv, line 3: label is -2, outside 0 to 100"):
        r3dg.read_sheet("dataset", sheets, label_range=(0, 100))
    assert r3dg.read_sheet("dataset", filled("percent.csv", label=[80, 35, 60])) == 3


@pytest.mark.parametrize(
    ("choices", "message"),
    [("-1,0,1,unsure", "all numbers or all names"), ("yes,no,N/A", "means as empty"), ("Yes,yes,no", "twice")],
)
def test_choices_that_could_not_be_read_back_are_refused_first(extract, cli, choices, message):
    extract(CUTS[0])
    assert message in cli("labels", "page", "dataset", "-o", "page.html", f"--labels={choices}").stderr


def test_a_cleared_label_is_removed_when_asked(extract, caplog):
    extract(*CUTS)
    r3dg.read_sheet("dataset", [filled("a.csv", label=[2, -2, 1]), filled("b.csv", label=[1])])
    r3dg.read_sheet("dataset", cleared := filled("a.csv", blank=True, label=["", "", 1]))
    assert (list(labels().values()), "leaves 2 earlier labels empty" in caplog.text) == ([1.5, -2, 1], True)
    r3dg.read_sheet("dataset", cleared, replace=True)
    assert list(labels().values()) == [1, None, 1]
    r3dg.read_sheet("dataset", filled("b.csv", blank=True, label=["", -1]), replace=True)  # the rest, on a new sheet
    assert list(labels().values()) == [1, -1, 1]
    r3dg.read_sheet("dataset", filled("shown.csv", label=[""]), replace=True)
    extract(*CUTS)
    assert (list(labels().values()), r3dg.agreement("dataset").annotators) == ([None, -1, 1], {"a": 1, "b": 1})


def test_a_tables_labels_can_count_as_an_annotators(extract):
    Path("own.csv").write_text("\n".join(["path,start,end,text,label", *(f"{cut},1" for cut in CUTS)]))
    r3dg.extract("own.csv", "dataset", **LIGHT)
    with pytest.raises(r3dg.DataError, match="--with-table to count both"):
        r3dg.read_sheet("dataset", sheet := filled("a.csv", blank=True, label=[2, 1]))
    r3dg.read_sheet("dataset", sheet, with_table=True)
    assert (list(labels().values()), r3dg.agreement("dataset").annotators) == ([1.5, 1, 1], {"table": 2, "a": 2})


def test_a_settled_conflict_stays_settled(extract):
    extract(*CUTS)
    sheets = [filled("ana.csv", blank=True, label=[-1, -2, 0]), filled("ben.csv", blank=True, label=[2, -2, 0])]
    r3dg.read_sheet("dataset", sheets)
    before = r3dg.agreement("dataset")
    r3dg.read_sheet("dataset", filled("final.csv", label=[1.5]), replace=True)
    for _ in range(2):
        after = r3dg.agreement("dataset")
        assert list(labels().values()) == [1.5, -2, 0]
        assert (len(before.conflicts), after.conflicts) == (1, [])
        assert (after.alpha, after.annotators) == (before.alpha, {"ana": 3, "ben": 3})
        r3dg.read_sheet("dataset", sheets)

    revised = filled("ana.csv", blank=True, label=[-2, -2, 0])
    with pytest.raises(r3dg.DataError, match="by ana before its conflict was settled"):
        r3dg.read_sheet("dataset", revised)
    r3dg.read_sheet("dataset", revised, replace=True)
    assert (labels()["Wonderful."], r3dg.agreement("dataset").alpha < before.alpha) == (1.5, True)


def test_an_annotator_can_settle_on_their_own_label(extract):
    extract(*CUTS)
    r3dg.read_sheet("dataset", [filled("ana.csv", blank=True, label=[-1]), filled("ben.csv", blank=True, label=[2])])
    r3dg.read_sheet("dataset", filled("final.csv", label=[-1], annotator=["ana"]), replace=True)
    assert labels()["Wonderful."] == -1


def test_only_a_current_sheet_settles_on_a_label_that_its_annotator_has_given(extract):
    extract(*CUTS)
    r3dg.read_sheet("dataset", [filled("ana.csv", blank=True, label=[-1]), filled("ben.csv", blank=True, label=[2])])
    r3dg.read_sheet("dataset", old := filled("old.csv", label=[1.5], annotator=["fin"]), replace=True)
    r3dg.read_sheet("dataset", filled("carl.csv", blank=True, label=[-3]))
    r3dg.read_sheet("dataset", old)
    assert labels()["Wonderful."] == -0.75
    r3dg.read_sheet("dataset", filled("new.csv", label=[1.5], annotator=["fin"]), replace=True)
    assert labels()["Wonderful."] == 1.5
