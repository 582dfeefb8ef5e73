"""Writes each format with hostile text, and reads it back with another parser."""

import csv
import html
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import pandas
import pyarrow.parquet
import pysubs2
import pytest
from pympi import TextGrid

import r3dg
from r3dg.formats.corpora import read_corpus
from r3dg.formats.origin import Origin, mark
from r3dg.formats.saved_results import read_results
from r3dg.formats.transcripts.cues import read_cues
from r3dg.records import ROW_FIELDS, Box, EarlierFace, ManualScore

HOSTILE = '=1+1 <script>alert("é")</script> {\\b1} --> [bold]'
ROWS = (
    r3dg.Utterance(
        video="=a.mp4",
        index=0,
        start=0.5,
        end=2.25,
        text=HOSTILE,
        language="en",
        score=-1.5,
        label="negative",
        words=(r3dg.Word("=1+1", 0.5, 1, 0.9), r3dg.Word("<b>", 1, 1, 0, estimated=True)),
        face_coverage=1.0,
        face_box=Box(1, 2, 3, 4),
        face_track=0,
    ),
    r3dg.Utterance("=a.mp4", 1, 3661, 3662, "你好", "zh", flags=("no_face", "unsupported_language")),
)
RESULTS = r3dg.Results((r3dg.Recording("=a.mp4", ROWS, 3700),))
TIERS = {
    "utterance": [(0.5, 2.25, HOSTILE), (3661, 3662, "你好")],
    "word": [(0.5, 1, "=1+1"), (1, 1.001, "<b>")],
    "score": [(0.5, 2.25, "-1.50 negative"), (3661, 3662, "no score")],
    "readings": [],
}


@pytest.fixture
def saved(tmp_path):
    def save(suffix, results=RESULTS):
        path = tmp_path / f"out.{suffix}"
        results.save(path)
        return path

    return save


def test_json_lines_json_parquet_and_pandas_agree(saved):
    rows = json.loads(saved("json").read_bytes())
    assert [json.loads(line) for line in saved("jsonl").read_bytes().splitlines()] == rows
    assert tuple(rows[0]) == (*ROW_FIELDS, "made_from", "made_by")
    assert rows[0]["text"] == HOSTILE
    assert rows[0]["face_box"] == [1, 2, 3, 4]
    assert rows[1]["score"] is None
    for frame in (
        pandas.read_parquet(saved("parquet"), to_pandas_kwargs={"maps_as_pydicts": "strict"}),
        RESULTS.to_pandas(),
    ):
        assert json.loads(frame.to_json(orient="records")) == rows


def test_csv_keeps_text_from_being_a_formula_and_numbers_as_numbers(saved):
    assert saved("csv").read_bytes().startswith(b"\xef\xbb\xbf")
    first, second = csv.DictReader(saved("csv").read_text("utf-8-sig").splitlines())
    assert (first["video"], first["text"], first["score"]) == ("'=a.mp4", f"'{HOSTILE}", "-1.5")
    assert (second["score"], second["flags"]) == ("", "no_face unsupported_language")


@pytest.mark.parametrize("suffix", ["srt", "vtt"])
def test_subtitles(saved, suffix):
    cues = pysubs2.load(saved(suffix))
    assert [(cue.start, cue.end) for cue in cues] == [(500, 2250), (3661000, 3662000)]
    assert html.unescape(cues[0].text).replace("\u2060", "") == rf"{HOSTILE}\N[-1.50 negative]"
    assert [cut.text for cut in read_cues(saved(suffix)).cuts] == [HOSTILE, "你好"]


def test_textgrid(saved):
    grid = TextGrid(saved("TextGrid"))
    tiers = {}
    for tier in grid.get_tiers():
        tiers[tier.name] = [(start, end, text.replace('""', '"')) for start, end, text in tier.get_intervals() if text]
    assert tiers == TIERS


def test_eaf(saved):
    root = ElementTree.parse(saved("eaf"))
    times = {slot.get("TIME_SLOT_ID"): int(slot.get("TIME_VALUE")) / 1000 for slot in root.iter("TIME_SLOT")}
    tiers = {}
    for tier in root.iter("TIER"):
        tiers[tier.get("TIER_ID")] = [
            (times[annotation.get("TIME_SLOT_REF1")], times[annotation.get("TIME_SLOT_REF2")], annotation[0].text)
            for annotation in tier.iter("ALIGNABLE_ANNOTATION")
        ]
    assert tiers == TIERS


def test_the_table_and_the_notebook_show_text_as_text(saved):
    with_escape = r3dg.Results((r3dg.Recording("a", (replace(ROWS[0], text=f"{HOSTILE}\x1b[2J"),)),))
    assert re.search(
        rf"0:00.5 +0:02.2 +-1.50 negative +{re.escape(HOSTILE)}\ufffd\[2J", saved("txt", with_escape).read_text("utf-8")
    )
    assert html.escape(HOSTILE) in RESULTS._repr_html_()
    assert [bar.get_height() for bar in RESULTS.plot().axes[0].patches] == [-1.5]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "json", "jsonl", "parquet"])
def test_results_from_before_a_field_was_added_read_back(saved, monkeypatch, suffix):
    path = saved(suffix)
    rows = read_results(path)
    monkeypatch.setitem(ROW_FIELDS, "later_field", float | None)
    assert read_results(path) == rows


def test_results_without_one_of_the_original_fields_are_refused(saved):
    path = saved("json")
    path.write_text(path.read_text("utf-8").replace('"face_track"', '"track"'), "utf-8")
    with pytest.raises(r3dg.DataError, match="does not hold results of `run`: 'face_track'"):
        read_results(path)


@pytest.mark.parametrize("flags", ["silent_faces overruled", "Silent_faces, Overruled"])
def test_flags_count_however_they_are_typed(saved, flags):
    row = replace(
        ROWS[0],
        face_box=None,
        flags=(flags,),
        scores={"sentiment": r3dg.Score(-1.5, "negative")},
        made_from=str(Origin("0", None, None, 0.5, 2.25, mark(HOSTILE), mark(None))),
    )
    (entry,) = read_corpus(saved("csv", r3dg.Results((r3dg.Recording("=a.mp4", (row,)),))))
    assert entry.cut.earlier_face == EarlierFace(None, ("silent_faces",))
    assert entry.cut.earlier.overruled == (ManualScore("sentiment", -1.5, "negative", ()),)


def test_each_video_gets_its_own_file(tmp_path):
    names = "x/a.mp4", "x/a.mov", "y/a.mp4"
    results = r3dg.Results(tuple(r3dg.Recording(name, ROWS) for name in names))
    results.save(tmp_path, "srt")
    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.srt")) == [
        "x/a.mov.srt",
        "x/a.mp4.srt",
        "y/a.srt",
    ]
    with pytest.raises(r3dg.UsageError, match="Name a folder"):
        results.save(tmp_path / "all.srt")


def test_every_format_has_the_speaker_and_says_what_made_it(saved):
    provenance = {"version": "9", "models": {"mood": {"digest": "abc", "classes": ()}}, "recipe": {}}
    row = replace(ROWS[0], speaker="Guest One", scores={"mood": r3dg.Score(-1.5, "negative")}, columns={"label": "2"})
    results = r3dg.Results((r3dg.Recording("my talk.mp4", (row,), 3),), provenance)
    assert saved("rttm", results).read_text() == "SPEAKER my_talk 1 0.500 1.750 <NA> <NA> Guest_One <NA> <NA>\n"
    assert "<v Guest One>" in saved("vtt", results).read_text("utf-8")
    assert TextGrid(saved("TextGrid", results)).get_tier("Guest One")
    for suffix in ("csv", "json", "jsonl", "vtt", "eaf", "html"):
        assert "r3dg-pipeline 9; mood abc" in saved(suffix, results).read_text("utf-8")
    assert json.loads(pyarrow.parquet.read_schema(saved("parquet", results)).metadata[b"r3dg"])["version"] == "9"
    for frame in (pandas.read_excel(saved("xlsx", results), dtype=str), results.to_pandas().astype(str)):
        assert frame.loc[0, ["text", "speaker", "mood", "label", "input_label"]].tolist() == [
            HOSTILE,
            "Guest One",
            "-1.5",
            "negative",
            "2",
        ]
