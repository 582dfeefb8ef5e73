"""Findings from results."""

import json

import numpy as np
import openpyxl
import pytest
from conftest import ROOT
from scipy import stats

import r3dg
from r3dg.formats.findings import students_t


def row(video, speaker, start, end, score, emotion="neutral", text="Words.", group="new"):
    chances = {name: 0.8 if name == emotion else 0.1 for name in ("happy", "neutral", "sad")}
    label = "positive" if score > 0.5 else "negative" if score < -0.5 else "neutral"
    scores = {"sentiment": r3dg.Score(score, label), "emotion": r3dg.Score(0.8, emotion, chances)}
    return r3dg.Utterance(
        video, 0, start, end, text, "en", score, label, speaker=speaker, scores=scores, columns={"Group": group}
    )


ROWS = (
    row("a.mp4", "Host", 0, 2, 0.0),
    row("a.mp4", "S1", 2, 11, 2.0, "happy", "=1+1"),
    row("a.mp4", "S1", 11, 12, -3.0, "sad", "Awful."),
    row("b.mp4", "Host", 0, 2, 1.0, group="old"),
    row("b.mp4", "S1", 2, 3, -1.0, group="old"),
)
RESULTS = r3dg.Results((r3dg.Recording("a.mp4", ROWS[:3]), r3dg.Recording("b.mp4", ROWS[3:])))


def test_figures_are_weighted_by_speaking_time():
    summary = RESULTS.summary(quotes=1)
    line = summary.rows[1]
    assert [
        line[name] for name in ("speaker", "seconds", "sentiment", "sentiment_negative", "emotion", "emotion_sad")
    ] == ["S1", 10, 1.5, 0.1, "happy", 0.1]
    assert [(quote["text"], quote["start"]) for quote in summary.quotes[1]] == [("Awful.", 11), ("=1+1", 2)]
    assert (summary.quotes[0], line["sentiment_low"]) == ([], None)


def test_groups():
    assert [(line["speaker"], line["sentiment"]) for line in RESULTS.summary(by="speaker").rows] == [
        ("Host", 0.5),
        ("S1 in a.mp4", 1.5),
        ("S1 in b.mp4", -1),
    ]
    assert [
        (line["group"], line["from"], line["seconds"]) for line in RESULTS.summary(by="group", every="10s").rows
    ] == [("new", 0, 10), ("new", 10, 2), ("old", 0, 3)]
    for options, message in (({"by": "age"}, "--by age is no column"), ({"every": "soon"}, "such as 60s")):
        with pytest.raises(r3dg.UsageError, match=message):
            RESULTS.summary(**options)


def test_intervals_are_students_over_utterances_or_recordings():
    for freedom in (1, 1.2, 1.7, 2, 2.5, 4, 7, 19, 500):
        assert students_t(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=0.02)
    scores = np.random.default_rng(0).normal(size=12)
    for videos, units in (("a" * 12, scores), ("aaabbbcccddd", scores.reshape(4, 3).mean(axis=1))):
        (line,) = r3dg.summary(
            [row(video, "Host", 0, 1, score) for video, score in zip(videos, scores, strict=True)], by="speaker"
        ).rows
        assert (line["sentiment_low"], line["sentiment_high"]) == pytest.approx(
            stats.ttest_1samp(units, 0).confidence_interval(), abs=0.01
        )


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "json", "jsonl", "parquet"])
def test_every_table_of_results_gives_the_same_summary(tmp_path, suffix):
    RESULTS.save(path := tmp_path / f"scores.{suffix}")
    assert r3dg.summary(path, by="group,speaker") == RESULTS.summary(by="group,speaker")


def test_text_stays_text_in_a_workbook(tmp_path, cli):
    RESULTS.save(tmp_path / "scores.csv")
    assert cli("summary", tmp_path / "scores.csv", "-o", tmp_path / "findings.xlsx").exit_code == 0
    cells = [cell for line in openpyxl.load_workbook(tmp_path / "findings.xlsx")["Quotes"] for cell in line]
    assert {cell.data_type for cell in cells if cell.value == "=1+1"} == {"s"}
    assert "is an input" in cli("summary", tmp_path / "scores.csv", "-o", tmp_path / "scores.csv").stderr
    assert "0:11.0 (-3.00 negative) Awful." in cli("summary", tmp_path / "scores.csv").stdout


def test_the_guide(tmp_path, cli):
    cli(
        "run",
        ROOT / "examples" / "interviews",
        "--model",
        "sentiment",
        "--model",
        "emotion",
        "-o",
        tmp_path / "scores.csv",
    )
    lines = json.loads(cli("summary", tmp_path / "scores.csv", "--json").stdout)
    assert [line["speaker"] for line in lines] == ["S1", "S2"] * 2
    assert lines[1]["sentiment"] > 1 > -1 > lines[3]["sentiment"]
