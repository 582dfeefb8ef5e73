"""Findings from results."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import openpyxl
import pytest
from conftest import ROOT
from scipy import stats

import r3dg
from r3dg.engine.jobs import JobOptions
from r3dg.formats.findings import students_t
from scripts.corpora import read_rows, write_rows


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


def said(start, speaker, text, score, *, words=None, flags=()):
    """`words` is their own reading, where the voice has moved the score."""
    one = row("call.mp4", speaker, start, start + 2, score, text=text)
    alone = row("", "", 0, 0, score if words is None else words).scores["sentiment"]
    readings = {"words": r3dg.Reading(alone.score, alone.label), "voice": None, "face": None}
    return replace(one, flags=flags, scores={"sentiment": replace(one.scores["sentiment"], readings=readings)})


def test_quotes_are_the_best_and_the_worst_whole_sentences_of_trusted_rows():
    rows = [
        said(0, "Host", "How was the hotel?", 0),
        said(2, "Guest", "The view was wonderful.", 2.5),
        said(4, "Guest", "I loved the pool.", 2.4),
        said(6, "Guest", "So...", 2.8, words=0),
        said(8, "Host", "Go on.", 0),
        said(10, "Guest", "Choo-choo, lovely!", 2.9, flags=("low_alignment",)),
        said(12, "Guest", "The breakfast, on the other hand,", 0),
        said(16, "Guest", "was cold", -1),
        said(19, "Guest", "every morning.", 0),
        said(40, "Guest", "The staff were kind.", 2),
    ]
    _, quotes = r3dg.summary(rows).quotes
    assert [(quote["text"], quote["start"], quote["end"]) for quote in quotes] == [
        ("The view was wonderful.", 2, 4),
        ("The breakfast, on the other hand, was cold every morning.", 12, 21),
        ("I loved the pool.", 4, 6),
    ]
    assert (quotes[0]["before_speaker"], quotes[0]["before"]) == ("Host", "How was the hotel?")


@pytest.mark.parametrize("name", ["0", "A", "spk_0", "Speaker A", "SPEAKER_01"])
def test_other_tools_numbered_speakers_are_not_pooled(name):
    rows = [row(video, speaker, 0, 1, 1.0) for video in ("a.mp4", "b.mp4") for speaker in (name, "Al")]
    assert [line["speaker"] for line in r3dg.summary(rows, by="speaker").rows] == [
        f"{name} in a.mp4",
        "Al",
        f"{name} in b.mp4",
    ]


@pytest.fixture
def edited(tmp_path):
    """The results as a table, with some cells of its second row changed."""

    def write(name="edited.csv", **cells):
        RESULTS.save(tmp_path / "scores.csv")
        rows = read_rows(tmp_path / "scores.csv")
        return write_rows(tmp_path / name, [rows[0], rows[1] | cells, *rows[2:]])

    return write


@pytest.mark.parametrize(
    ("cells", "sentiment", "emotion"),
    [
        ({"sentiment": "-1"}, -1.2, "happy"),
        ({"score": "-1", "label": "negative"}, -1.2, "happy"),
        ({"sentiment": ""}, -3, "happy"),
        ({"emotion": "Sad"}, 1.5, "sad"),
        ({"emotion": "", "sentiment": "2.004"}, 1.5, "sad"),
    ],
)
def test_a_typed_cell_wins(edited, cells, sentiment, emotion):
    line = r3dg.summary(edited(**cells)).rows[1]
    assert (line["sentiment"], line["emotion"]) == (sentiment, emotion)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"sentiment": "1", "score": "0"}, "sentiment and score were both changed"),
        ({"sentiment": "good"}, "sentiment is 'good'. Use a number"),
        ({"sentiment": "15"}, "sentiment is 15, outside -3 to 3"),
        ({"emotion": "bored"}, "emotion is 'bored'. Use one of happy"),
        ({"label": "negative"}, "label is 'negative', but the score is"),
    ],
)
def test_a_typed_cell_that_cannot_be_used_is_named(edited, cells, message):
    with pytest.raises(r3dg.DataError, match=f"line 3: {message}"):
        r3dg.summary(edited(**cells))


def test_a_text_that_was_changed_after_scoring_is_named_and_not_quoted(edited, caplog):
    words = json.dumps([vars(r3dg.Word("=1+1", 2, 11, 1))])
    assert "=1+1" in str(r3dg.summary(edited(words=words)).quotes)
    assert "Dreadful" not in str([q["text"] for q in r3dg.summary(edited(words=words, text="Dreadful.")).quotes[1]])
    assert "The text of 1 row was changed after scoring, first in" in caplog.text


def test_several_files_count_each_row_once(edited, tmp_path, caplog):
    r3dg.Results(RESULTS.recordings[1:]).save(part := tmp_path / "part.json")
    assert r3dg.summary([edited(), part]) == RESULTS.summary()
    assert "Leaving out 2 rows, as repeated" in caplog.text
    with pytest.raises(r3dg.DataError, match=r"a\.mp4 at 0:02\.0 is in .*edited\.csv, line 3 and, with another"):
        r3dg.summary([edited(), edited("other.csv", sentiment="1")])


def test_rows_of_other_models_are_refused_and_those_of_other_versions_named(edited, caplog):
    first = edited(made_by="r3dg-pipeline 0.3.0; sentiment aaaa; recipe cccc")
    r3dg.summary([first, edited("b.csv", made_by="r3dg-pipeline 0.4.0; sentiment aaaa; recipe cccc")])
    assert "b.csv, line 3 has r3dg-pipeline 0.4.0" in caplog.text
    with pytest.raises(r3dg.DataError, match="different models called sentiment"):
        r3dg.summary([first, edited("b.csv", made_by="r3dg-pipeline 0.3.0; sentiment bbbb; recipe cccc")])


def test_a_row_of_totals_is_not_counted_as_an_utterance(tmp_path):
    rows = read_rows(ROOT / "tests" / "stored" / "results-2.csv")
    totals = dict.fromkeys(rows[0], "") | {"video": "Total", "start": "24.2", "end": "34.2", "sentiment": "1.1"}
    with pytest.raises(r3dg.DataError, match=r"line 6: .* row of totals"):
        r3dg.summary(write_rows(tmp_path / "scores.csv", [*rows, totals]))


def test_a_summary_does_not_replace_its_results(edited):
    with pytest.raises(r3dg.UsageError, match="is an input"):
        r3dg.summary(table := edited()).save(table)


def test_a_column_called_from(tmp_path, cli):
    r3dg.Results((r3dg.Recording("a.mp4", (replace(ROWS[1], columns={"from": "Leeds"}),)),)).save(tmp_path / "a.csv")
    assert "Leeds" in cli("summary", tmp_path / "a.csv", "--by", "from").stdout
    assert "cannot go with --every" in cli("summary", tmp_path / "a.csv", "--by", "from", "--every", "5s").stderr


def test_outputs_that_cannot_be_written_get_one_line(edited, tmp_path, cli):
    (tmp_path / "loop.csv").symlink_to(tmp_path / "loop.csv")
    (line,) = cli("summary", edited(), "-o", tmp_path / "loop.csv").stderr.splitlines()
    assert "its links lead in a circle" in line


def test_a_workbook_with_formats_far_below_its_rows(tmp_path):
    RESULTS.save(path := tmp_path / "scores.xlsx")
    workbook = openpyxl.load_workbook(path)
    workbook.active["XFD1048576"].number_format = "0.00"
    workbook.save(path)
    assert r3dg.summary(path) == RESULTS.summary()

    empty = "".join(f'<row r="{number}" s="0" customFormat="1"/>' for number in range(10, 200_000)).encode()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "spelled.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b'<row r="1048576"', empty + b'<row r="1048576"'))
    with pytest.raises(r3dg.DataError, match="more than 50,000 empty rows follow row 6"):
        r3dg.summary(tmp_path / "spelled.xlsx")


def test_options_as_python_users_give_them():
    assert JobOptions(only=None, voice=None, vocabulary=None) == JobOptions()
    with pytest.raises(r3dg.UsageError, match="speakers must be a whole number or None, not '2'"):
        r3dg.Pipeline(speakers="2")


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
