"""Results and a sheet as version 0.3.0 wrote them for the example."""

import json
import shutil

import pytest
from conftest import EXAMPLE, ROOT

import r3dg
from scripts.corpora import read_rows, write_rows

STORED = ROOT / "tests" / "stored"


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet", "xlsx"])
def test_results_are_summed_up_as_they_were(suffix):
    (summary,) = r3dg.summary(STORED / f"results-2.{suffix}").rows
    as_it_was = {"speaker": "S1", "utterances": 4, "seconds": 10.06, "sentiment": 0.992, "emotion": "happy"}
    assert as_it_was.items() <= summary.items()


@pytest.mark.parametrize("suffix", ["json", "parquet"])
def test_results_that_are_no_table_are_refused_as_an_input(suffix, pipeline):
    with pytest.raises(r3dg.DataError, match="results must be CSV, TSV or XLSX"):
        pipeline.run(STORED / f"results-2.{suffix}")


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_table_of_results_is_scored_again(suffix, tmp_path, monkeypatch, pipeline):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE, "clip.mp4")
    results = shutil.copy(STORED / f"results-2.{suffix}", tmp_path)
    assert [(row.start, row.end, row.text, row.speaker) for row in pipeline.run(results)] == [
        (row["start"], row["end"], row["text"], row["speaker"])
        for row in json.loads((STORED / "results-2.json").read_bytes())
    ]


def test_a_sheet_changes_the_label_that_was_typed_and_no_other(tmp_path):
    dataset = shutil.copytree(STORED / "dataset-2", tmp_path / "dataset")
    first, *others = read_rows(STORED / "sheet-2.csv")
    r3dg.read_sheet(dataset, write_rows(tmp_path / "sheet.csv", [first | {"label": "1"}, *others]), replace=True)
    assert [row["label"] for row in r3dg.Dataset(dataset).rows] == [1, -2.5, 0, 2.5]
