"""Results that are edited, joined and run again."""

import shutil
from pathlib import Path
from random import Random

import pytest
from conftest import BAD, EXAMPLE, GOOD, letters

import r3dg
from r3dg.api.inputs import find_entries, to_jobs
from r3dg.engine.jobs import JobOptions
from r3dg.models.checkpoint import Checkpoint
from scripts.corpora import read_rows, write_rows
from scripts.synthetic import speak, write


@pytest.fixture
def scored(tmp_path, monkeypatch, pipeline):
    monkeypatch.chdir(tmp_path)
    results = pipeline.run(Path(shutil.copy(EXAMPLE, "clip.mp4")))
    results.save("scores.csv")
    return results


def saved(name, rows):
    return write_rows(Path(name), rows)


def test_random_edits_in_tables_joined_in_any_order_are_neither_lost_nor_doubled(scored):
    original = read_rows(Path("scores.csv"))
    for seed in range(100):
        random, expected = Random(seed), [dict(row) for row in original]
        cells = [(line, column) for line in range(4) for column in ("text", "speaker", "end", "flags")]
        tables = [[dict(row) for row in original] for _ in range(3)]
        edits = random.sample(cells, 5)
        for line, column in edits:
            if column == "flags" and (line, "text") in edits:
                continue
            new = {"text": f"Edit {line}.", "speaker": f"Name {line}", "flags": "removed"}
            expected[line][column] = new.get(column) or f"{float(original[line]['end']) - 0.25:.3f}"
            for table in random.sample(tables, random.randint(1, 2)):  # a second save repeats an edit
                table[line][column] = expected[line][column]
        files = [saved(f"{number}.csv", random.sample(table, 4)) for number, table in enumerate(tables)]
        files += ["scores.csv"] * random.randint(0, 2)
        cuts = sorted(
            (entry.cut for entry in find_entries(random.sample(files, len(files)))), key=lambda cut: cut.start
        )
        assert [(cut.text, cut.speaker, cut.end) for cut in cuts] == [
            (row["text"], row["speaker"], float(row["end"])) for row in expected if row["flags"] != "removed"
        ]


def test_a_correction_replaces_its_row_and_a_clash_is_named(scored, pipeline):
    rows = read_rows(Path("scores.csv"))
    first = saved("first.csv", [rows[0] | {"text": BAD}])
    joined = pipeline.run(["scores.csv", first])
    assert (joined[0].label, joined[1:]) == ("negative", scored[1:])
    with pytest.raises(r3dg.DataError, match=r"different texts in first\.csv, line 2, and in second\.csv, line 2"):
        pipeline.run([first, "scores.csv", saved("second.csv", [rows[0] | {"text": GOOD}])])

    halves = [rows[0] | {"end": "1.9", "text": "This film"}, rows[0] | {"start": "1.9", "text": "and the music"}]
    assert len(find_entries(["scores.csv", saved("split.csv", halves)])) == 5


def test_a_row_keeps_its_face_without_the_other_rows(scored, pipeline):
    """As in a conversation, where the others' rows showed that the only face is a listener's."""
    first, second, *_ = read_rows(Path("scores.csv"))
    listened_to = first | {"face_box": "", "flags": "no_face silent_faces"}
    rows = pipeline.run(saved("some.csv", [listened_to, second]))
    assert (rows[0].readings["face"], rows[0].flags) == (None, ("no_face", "silent_faces"))
    assert rows[1] == scored[1]
    assert pipeline.run(saved("renamed.csv", [listened_to | {"speaker": "Ben"}]))[0].face_box == scored[0].face_box


def test_a_changed_recording_is_noticed(scored, pipeline, clip):
    shutil.copy(clip, "clip.mp4")
    with pytest.raises(r3dg.DataError, match=r"clip\.mp4 has changed since scores\.csv was made"):
        pipeline.run("scores.csv")


def test_rows_of_another_track_are_run_on_that_track(tmp_path, pipeline):
    path = write(tmp_path / "two.mkv", None, speak(GOOD), speak(BAD))
    first = pipeline.run(path, audio_track=1)
    first.save(tmp_path / "scores.csv")
    again = pipeline.run(tmp_path / "scores.csv")
    assert (list(again), again.recordings[0].audio_track, letters(again[0].text)) == (list(first), 1, letters(BAD))


def test_a_table_is_run_with_the_models_that_made_it(tmp_path):
    own = Path(shutil.copy(Checkpoint.open("arousal").path, tmp_path / "mine.safetensors"))
    r3dg.run(EXAMPLE, [own, "emotion"]).save(table := tmp_path / "scores.csv")
    assert list(r3dg.run(table)[0].scores) == ["mine", "emotion"]
    r3dg.run(EXAMPLE, "arousal").save(of_the_original := tmp_path / "bundled.csv")
    assert list(r3dg.run(of_the_original)[0].scores) == ["arousal"]
    own.unlink()
    with pytest.raises(r3dg.UsageError, match="the model mine, which is not where it was"):
        r3dg.run(table)


def test_a_plain_table_has_each_text_once_and_runs_again(scored, pipeline):
    scored.save("plain.csv", plain=True)
    assert Path("plain.csv").read_text("utf-8").count("wonderful") == 1
    again = pipeline.run("plain.csv")
    assert [(row.start, row.end, row.text, row.score, row.columns) for row in again] == [
        (row.start, row.end, row.text, row.score, {}) for row in scored
    ]
    assert r3dg.summary("plain.csv").rows == scored.summary().rows


def test_options_apply_to_a_table_of_results(scored, pipeline):
    rows = read_rows(Path("scores.csv"))
    entries = find_entries(saved("named.csv", [rows[0], rows[1] | {"speaker": "Ben"}]))
    (job,) = to_jobs(entries, JobOptions(voice={"Ana": EXAMPLE}))
    assert [cut.speaker for cut in job.cuts] == [None, "Ben"]
    assert {row.language for row in pipeline.run("named.csv", language="de")} == {"de"}


def test_a_mistyped_speaker_leaves_earlier_results_alone(scored, cli):
    scored.save("scores.srt")
    for path in (Path("scores.csv"), Path("scores.srt")):
        before, result = path.read_bytes(), cli("run", "clip.mp4", "--only", "S02", "-o", path)
        assert (result.exit_code, "stays as it was" in result.stderr, path.read_bytes()) == (1, True, before)


def test_a_row_with_new_times_stays_the_same_row_through_a_run(scored, pipeline):
    first, *others = read_rows(Path("scores.csv"))
    pipeline.run(saved("edited.csv", [first | {"end": "3.0"}, *others])).save("corrected.csv")
    assert [entry.cut.end for entry in find_entries(["scores.csv", "corrected.csv"])] == [
        3.0,
        *(row.end for row in scored[1:]),
    ]
    with pytest.raises(r3dg.DataError, match="Leave out the older file"):
        r3dg.summary(["scores.csv", "corrected.csv"])


def test_a_summary_knows_recordings_by_their_content(scored, pipeline, clip, caplog):
    pipeline.run(Path("clip.mp4").absolute()).save("again.json")
    assert r3dg.summary(["scores.csv", "again.json"]).rows == scored.summary().rows
    pipeline.run(Path(shutil.copy(clip, "clip.mp4"))).save("june.csv")
    videos = [line["video"] for line in r3dg.summary(["scores.csv", "june.csv"]).rows]
    assert videos == ["clip.mp4 in scores.csv", "clip.mp4 in june.csv"]

    scored.save("plain.csv", plain=True)
    first, *others = read_rows(Path("plain.csv"))
    (quotes,) = r3dg.summary(saved("edited.csv", [first | {"text": BAD}, *others])).quotes
    assert (BAD in [quote["text"] for quote in quotes], "changed after scoring" in caplog.text) == (False, True)


def test_a_typed_score_and_a_removed_row_outlast_joins_and_runs(scored, pipeline):
    first, second, *_ = read_rows(Path("scores.csv"))
    edited = saved("edited.csv", [first | {"sentiment": "-1.5"}, second | {"flags": "mixed_signals;Removed."}])
    assert (
        r3dg.summary(["scores.csv", saved("removed.csv", [second | {"flags": "removed"}])]).rows[0]["utterances"] == 3
    )
    pipeline.run(["scores.csv", edited, "clip.mp4"]).save("corrected.csv")
    again = pipeline.run("corrected.csv")
    assert ((again[0].score, again[0].label, again[0].flags), len(again)) == ((-1.5, "negative", ("overruled",)), 3)
