"""Tables and transcripts as people and spreadsheets save them."""

import json
from dataclasses import replace

import pytest

from r3dg.datasets.splits import fill_modes
from r3dg.errors import DataError
from r3dg.formats.corpora import read_corpus
from r3dg.formats.tables import read_table, write_rows
from r3dg.formats.transcripts.cues import read_cues
from r3dg.records import Cut
from scripts.synthetic import silence, write

CLEAN = "video_id,clip_id,text,label,mode\n-a1,0001,NA,-1.5,valid\n-a1,0002,Café’s fine,2,test\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "Raw" / "-a1").mkdir(parents=True)
    for name in ("0001.mp4", "0002.MP4", "._0001.mp4"):
        (tmp_path / "Raw" / "-a1" / name).touch()

    def reader(text, encoding="utf-8", name="label.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_corpus(tmp_path / name)

    return reader


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace("\n", "\r"), "cp1252"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        ("sep=;\n" + CLEAN.replace(",", ";").replace("1.5", "1,5"), "utf-8"),
        (CLEAN.replace("-1.5", '"-1,5"'), "utf-8"),
        (CLEAN.replace("video_id,clip_id,text", " Video ID,CLIP_ID, Text"), "utf-8"),
        ("My labels,,,,\n\n" + CLEAN.replace("\n", "\n,,,,\n\n"), "utf-8"),
        (CLEAN.replace("-1.5", "\u22121.5\u200b").replace("label", "\u200blabel"), "utf-8"),
        (CLEAN.replace("valid", "Dev").replace("0001", "1").replace("0002", "2.0"), "utf-8"),
    ],
)
def test_variants_read_like_the_clean_file(read, text, encoding):
    entries = [
        (entry.video_id, entry.clip_id, entry.path.name, entry.text, entry.label, entry.mode)
        for entry in read(text, encoding)
    ]
    assert entries == [
        ("-a1", "0001", "0001.mp4", "NA", -1.5, "valid"),
        ("-a1", "0002", "0002.MP4", "Café’s fine", 2.0, "test"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("valid", "later"), "line 2: mode is 'later'"),
        (CLEAN.replace("-1.5", "unsure"), "line 2: label is 'unsure'"),
        (CLEAN.replace("-1.5", "#REF!"), "line 2: label is the spreadsheet's error"),
        (CLEAN.replace("-1.5", '"1,500"'), "line 2: '1,500' could have a decimal comma"),
        (CLEAN.replace("NA", "Well, no"), "line 2: more cells"),
        (CLEAN.replace("NA", '"Well'), "never closed"),
        (CLEAN.replace("0002", "1"), "line 3: clip 0001 of -a1 is listed twice"),
        ("file,score\na.mp4,1\n", "no header row"),
        ("path,start,end\na.mp4,5,4\n", "line 2: end .4. is before start"),
        ("path,start\na.mp4,soon\n", "line 2: start is 'soon'"),
        ("path,start\na.mp4,-0:01\n", "line 2: start is '-0:01', which is not a time"),
        ("path,start\na.mp4,0:00:03:19\n", "line 2: start is '0:00:03:19', which is not a time"),
        ("path,label,Label\na.mp4,1,2\n", "two columns named label"),
    ],
)
def test_mistakes_name_their_line(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)


@pytest.mark.parametrize("text", ["It cost €5.", "It\x92s fine", "Größe: 5 × 3"])
def test_valid_utf8_is_read_as_such(read, text):
    assert read(f"text,label\n{text},1")[0].text == text


@pytest.mark.parametrize("cell", ["NA", "#N/A", "n/a", "NaN", "NULL"])
def test_a_spreadsheets_missing_value_is_no_label(read, cell):
    assert [entry.label for entry in read(f"text,label\na,{cell}\nb,joy")] == [None, "joy"]


def test_votes(read):
    first, second = read("path,label,votes_anger,Votes Sad\na.wav,,3,1\nb.wav,sad,,")
    assert (first.label, first.votes, second.label, second.votes) == ("anger", {"anger": 3, "sad": 1}, "sad", None)


def test_meld_as_unpacked(read, tmp_path):
    folder = tmp_path / "test" / "output_repeated_splits_test"
    for name, seconds in (
        ("dia0_utt0", 4),
        ("final_videos_testdia0_utt0", 1),
        ("dia0_utt1", 2),
        ("final_videos_testdia0_utt1", 5),
    ):
        write(folder / f"{name}.mp4", None, silence(seconds))
    text = 'Utterance,Emotion,Dialogue_ID,Utterance_ID,StartTime,EndTime\nHi,joy,0,0,"0:01:59,500","0:02:00,600"\nNo,joy,0,1,"0:02:01,000","0:02:03,000"'
    entries = read(text, name="test_sent_emo.csv")
    assert [entry.path.stem for entry in entries] == ["final_videos_testdia0_utt0", "dia0_utt1"]


def test_own_table(read, tmp_path):
    first, second = read(
        "path,start,end,label,context,context_path\nclips\\a.mp4,1:02.5,00:01:04,joy,Before,b.mp4\nc.mp4,,,,,\n"
    )
    assert (first.path, first.cut, first.label) == (tmp_path / "clips" / "a.mp4", Cut(62.5, 64), "joy")
    assert (first.context.path, first.context.text) == (tmp_path / "b.mp4", "Before")
    assert second.cut is None


def test_meld(read, tmp_path):
    (tmp_path / "dev_splits_complete").mkdir()
    clip = tmp_path / "dev_splits_complete" / "dia0_utt1.mp4"
    clip.touch()
    text = "Sr No.,Utterance,Speaker,Emotion,Dialogue_ID,Utterance_ID\r\n1,Hi,A,joy,0,0\r\n2,No,B,anger,0,1\r\n3,So,A,joy,1,0\r\n"
    _, second, third = read(text, name="dev_sent_emo.csv")
    assert (second.video_id, second.path) == ("dev_dia0", clip)
    assert (second.label, second.mode, second.speaker) == ("anger", "valid", "B")
    assert (second.context.text, third.context) == ("Hi", None)


def test_mustard(read, tmp_path):
    (entry,) = read(
        json.dumps({"1_6": {"utterance": "Great.", "speaker": "A", "context": ["x", "y"], "sarcasm": True}}),
        name="s.json",
    )
    assert (entry.path, entry.label) == (tmp_path / "utterances_final" / "1_6.mp4", "sarcastic")
    assert (entry.context.path, entry.context.text) == (tmp_path / "context_final" / "1_6_c.mp4", "x y")


def test_made_splits_keep_groups_whole_and_respect_given_ones():
    groups = [f"g{n % 20}" for n in range(200)]
    modes = fill_modes(["test"] + [None] * 199, groups)
    assert len(set(zip(groups, modes, strict=True))) == 20
    assert [modes.count(mode) for mode in ("train", "valid", "test")] == [140, 30, 30]
    assert modes[20] == "test"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.srt",
            "1\r\n00:00:01,000 --> 00:00:02,500\r\n<i>Tom & I</i>\r\nagree\r\n\r\n2\r\n00:01:00,000 --> 00:01:01,000\r\n2014\r\n",
        ),
        ("a.srt", "1\n0:00:01.0 --> 0:00:02.5\nTom & I agree\n2\n00:01:00,000-->00:01:01,000\n2014"),
        (
            "a.vtt",
            "WEBVTT\n\nintro\n00:01.000 --> 00:02.500 align:start\n<v A>Tom &amp; I <00:02.000>agree\n\nNOTE hm\n\nlast\n01:00.000 --> 01:01.000\n2014\n",
        ),
    ],
)
def test_cues(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode("utf-8-sig"))
    assert [replace(cut, speaker=None) for cut in read_cues(tmp_path / name).cuts] == [
        Cut(1, 2.5, "Tom & I agree"),
        Cut(60, 61, "2014"),
    ]


def test_a_mistyped_cue_names_its_line(tmp_path):
    path = tmp_path / "a.srt"
    path.write_text("1\n00:00:01,000 --> 00:00:02,000\nOne\n\n2\n00:00:03,000 -> 00:00:04,000\nTwo\n")
    with pytest.raises(DataError, match="line 6"):
        read_cues(path)


@pytest.mark.parametrize(
    ("text", "cell"),
    [("007", "'007"), ("9/11", "'9/11"), ("1e5", "'1e5"), ("'007", "''007"), ("12", "12"), ("7 days", "7 days")],
)
def test_text_that_a_spreadsheet_would_rewrite_is_guarded_and_reads_back(tmp_path, text, cell):
    path = tmp_path / "rows.csv"
    with path.open("w", newline="") as file:
        write_rows(file, [["text"], [text]])
    assert path.read_text().splitlines()[1] == cell
    assert read_table(path, ["text"])[0]["text"] == text
