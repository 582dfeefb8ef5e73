"""Each format, read back by another parser, with hostile text."""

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
from r3dg.formats.transcripts.cues import read_cues
from r3dg.records import ROW_FIELDS, Box

NASTY = '=1+1 <script>alert("é")</script> {\\b1} --> [bold]'
ROWS = (
    r3dg.Utterance(
        "=a.mp4",
        0,
        0.5,
        2.25,
        NASTY,
        "en",
        -1.5,
        "negative",
        None,
        (r3dg.Word("=1+1", 0.5, 1, 0.9), r3dg.Word("<b>", 1, 1, 0, True)),
        1.0,
        Box(1, 2, 3, 4),
        0,
    ),
    r3dg.Utterance("=a.mp4", 1, 3661, 3662, "你好", "zh", flags=("no_face", "unsupported_language")),
)
RESULTS = r3dg.Results((r3dg.Recording("=a.mp4", ROWS, 3700),))
TIERS = {
    "utterance": [(0.5, 2.25, NASTY), (3661, 3662, "你好")],
    "word": [(0.5, 1, "=1+1"), (1, 1.001, "<b>")],
    "score": [(0.5, 2.25, "-1.50 negative"), (3661, 3662, "no score")],
    "readings": [],
}


@pytest.fixture
def saved(tmp_path):
    def save(suffix, results=RESULTS):
        results.save(path := tmp_path / f"out.{suffix}")
        return path

    return save


def test_json_lines_json_parquet_and_pandas_agree(saved):
    rows = json.loads(saved("json").read_bytes())
    assert [json.loads(line) for line in saved("jsonl").read_bytes().splitlines()] == rows
    assert (tuple(rows[0]), rows[0]["text"], rows[0]["face_box"], rows[1]["score"]) == (
        (*ROW_FIELDS, "made_from", "made_by"),
        NASTY,
        [1, 2, 3, 4],
        None,
    )
    for frame in (
        pandas.read_parquet(saved("parquet"), to_pandas_kwargs={"maps_as_pydicts": "strict"}),
        RESULTS.to_pandas(),
    ):
        assert json.loads(frame.to_json(orient="records")) == rows


def test_csv_keeps_text_from_being_a_formula_and_numbers_as_numbers(saved):
    assert saved("csv").read_bytes().startswith(b"\xef\xbb\xbf")
    first, second = csv.DictReader(saved("csv").read_text("utf-8-sig").splitlines())
    assert (first["video"], first["text"], first["score"]) == ("'=a.mp4", f"'{NASTY}", "-1.5")
    assert (second["score"], second["flags"]) == ("", "no_face unsupported_language")


@pytest.mark.parametrize("suffix", ["srt", "vtt"])
def test_subtitles(saved, suffix):
    cues = pysubs2.load(saved(suffix))
    assert [(cue.start, cue.end) for cue in cues] == [(500, 2250), (3661000, 3662000)]
    assert html.unescape(cues[0].text).replace("\u2060", "") == rf"{NASTY}\N[-1.50 negative]"
    assert [cut.text for cut in read_cues(saved(suffix)).cuts] == [NASTY, "你好"]


def test_textgrid(saved):
    grid = TextGrid(saved("TextGrid"))
    assert {
        t.name: [(a, b, text.replace('""', '"')) for a, b, text in t.get_intervals() if text] for t in grid.get_tiers()
    } == TIERS


def test_eaf(saved):
    root = ElementTree.parse(saved("eaf"))
    times = {slot.get("TIME_SLOT_ID"): int(slot.get("TIME_VALUE")) / 1000 for slot in root.iter("TIME_SLOT")}
    assert {
        tier.get("TIER_ID"): [
            (times[a.get("TIME_SLOT_REF1")], times[a.get("TIME_SLOT_REF2")], a[0].text)
            for a in tier.iter("ALIGNABLE_ANNOTATION")
        ]
        for tier in root.iter("TIER")
    } == TIERS


def test_the_table_and_the_notebook_show_text_as_text(saved):
    ringing = r3dg.Results((r3dg.Recording("a", (replace(ROWS[0], text=f"{NASTY}\x1b[2J"),)),))
    assert re.search(
        rf"0:00.5 +0:02.2 +-1.50 negative +{re.escape(NASTY)}\ufffd\[2J", saved("txt", ringing).read_text("utf-8")
    )
    assert html.escape(NASTY) in RESULTS._repr_html_()
    assert [bar.get_height() for bar in RESULTS.plot().axes[0].patches] == [-1.5]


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
            NASTY,
            "Guest One",
            "-1.5",
            "negative",
            "2",
        ]
