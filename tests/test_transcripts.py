"""Other tools' transcripts, our own files read back, and the correction loop."""

import csv
import datetime
import json
import shutil
from dataclasses import replace

import docx
import openpyxl
import pytest
from conftest import EXAMPLE, letters, stages_run

import r3dg
from r3dg.extractors.speech.terms import candidates, with_terms
from r3dg.extractors.speech.text import Transcript
from r3dg.extractors.speech.unheard import unheard_lines
from r3dg.extractors.speech.whisper import Whisper
from r3dg.formats.transcripts import read_transcript
from scripts.synthetic import RATE, speak

# Two lines of speech, their timings in a subtitle file, and the cuts that they should give.
A = "It was good."
B = "I hated it: all of it."
T1 = "00:00:01.000 --> 00:00:02.000"
T2 = "00:00:03.000 --> 00:00:04.500"
NAMED = [(1, 2, A, "Host"), (3, 4.5, B, "Guest One")]
NAMELESS = [(1, 2, A, None), (3, 4.5, B, None)]


@pytest.fixture
def read(tmp_path):
    """Reads a transcript of a 5 s recording, and returns its cuts, or else its passages, as tuples."""

    def parts(name, text=None):
        if text is not None:
            (tmp_path / name).write_bytes(text.encode())
        script = read_transcript(tmp_path / name, lambda: 5.0)
        if script.cuts:
            return [(cut.start, cut.end, cut.text, cut.speaker) for cut in script.cuts]
        return [tuple(passage) for passage in script.passages]

    return parts


@pytest.mark.parametrize(
    ("name", "text", "cuts"),
    [
        ("zoom.vtt", f"WEBVTT\r\n\r\n1\r\n{T1}\r\nHost: {A}\r\n\r\n2\r\n{T2}\r\nGuest One: {B}\r\n", NAMED),
        (
            "teams.vtt",
            f"WEBVTT\n\n3f9a/12-0\n{T1}\n<v Host>{A}</v>\n\nNOTE a note\n\n3f9a/13-0\n{T2}\n<v Guest One>{B}</v>",
            NAMED,
        ),
        (
            "noscribe.vtt",
            f"WEBVTT\n\n{T1}\n<v >(2 seconds pause)\n\n{T1}\n<v S00>Host: \n\n{T1}\n<v S00>[00:00:01]\n\n{T1}\n<v S00>{A} (.)",
            NAMED[:1],
        ),
        ("brackets.vtt", f"WEBVTT\n\n{T1}\n<v S00>[Host]:\n\n{T1}\n<v S00>{A}", NAMED[:1]),
        ("blank.vtt", f"{T1}\n\n{A}\n\n{T2}\n\n{B}\n", NAMELESS),
        ("crcrlf.vtt", f"WEBVTT\n\n{T1}\nIt was\n \ngood.\n\n{T2}\n{B}\n".replace("\n", "\r\r\n"), NAMELESS),
        (
            "sdh.srt",
            f"1\n{T1}\n- [sobbing] {A}\n\n2\n{T1}\n♪ la la ♪\n\n3\n{T2}\n(crowd booing)\n\n4\n{T2}\n<i>{B}</i> (laughs)",
            NAMELESS,
        ),
        (
            "aside.srt",
            f"1\n{T1}\nNote: it was (mostly) good.\n\n2\n{T2}\n1984\n\n3\n{T2}\n\n",
            [(1, 2, "Note: it was (mostly) good.", None), (3, 4.5, "1984", None), (3, 4.5, None, None)],
        ),
        ("whisper.txt", f"[00:01.000 --> 00:02.000]  {A}\n[00:03.000 --> 00:04.500]  {B}", NAMELESS),
        ("whisper.tsv", f"start\tend\ttext\n1000\t2000\t{A}\n3000\t4500\t{B}", NAMELESS),
        ("named.csv", f"Start Time (s);End Time (s);Speaker Name;Transcript\n1;2;Host;{A}\n3;4,5;Guest One;{B}", NAMED),
        (
            "elan.csv",
            f"Begin Time - msec\tEnd Time - msec\tDuration - msec\tHost\tGuest One\n1000\t2000\t1000\t{A}\t\n3000\t4500\t1500\t\t{B}",
            NAMED,
        ),
        (
            "whisper.json",
            json.dumps(
                {"segments": [dict(zip(("start", "end", "text", "speaker"), cut, strict=True)) for cut in NAMED]}
            ),
            NAMED,
        ),
        (
            "otter.txt",
            f"Host  0:01\n{A}\n\nGuest One  0:03\n{B}",
            [(A, "Host", 1), (B, "Guest One", 3)],
        ),
        (
            "noscribe.txt",
            f"S00: [00:00:01] {A} (.)\n\nS01: [00:00:03] {B}",
            [(A, "S00", 1), (B, "S01", 3)],
        ),
        (
            "rev.txt",
            f"Host (00:01): {A}\nGuest One (00:03): {B}\nMore.",
            [(A, "Host", 1), (B, "Guest One", 3), ("More.", "Guest One", None)],
        ),
        ("ps.txt", f"{A}\nPS: (the book was better)", [(A, None, None), ("PS: (the book was better)", None, None)]),
        ("aside.vtt", f"{T1}\n(the book was better)\n\n{T2}\n(door slams)", [(1, 2, "(the book was better)", None)]),
        ("opinion.txt", "(I hated it)", [("(I hated it)", None, None)]),
        ("music.txt", "Good (and the music is too).", [("Good (and the music is too).", None, None)]),
        (
            "service.json",
            json.dumps({"status": "completed", "text": A, "segments": [{"start": 1, "end": 2, "text": A}]}),
            NAMELESS[:1],
        ),
        (
            "colons.srt",
            f"1\n{T1}\nThe ending: bad.\n\n2\n{T1}\nThe music: good.\n\n3\n{T2}\n{A}",
            [(1, 2, "The ending: bad.", None), (1, 2, "The music: good.", None), (3, 4.5, A, None)],
        ),
        ("bleeped.srt", f"1\n{T1}\nit was [ __ ] [music]", [(1, 2, "it was [bleep]", None)]),
        ("audacity.txt", f"1.000000\t2.000000\t{A}\n\\\t100.0\t900.0\n3,000000\t4,500000\t{B}", NAMELESS),
        (
            "unpadded.vtt",
            f"0:0:1.90 --> 0:0:2.0\n{A}\n0:0:3.0 --> 0:0:4.500\n{B}",
            [(1.09, 2, A, None), NAMELESS[1]],
        ),
        (
            "lower.vtt",
            f"{T1}\nHost: {A}\n\n{T2}\nana reyes: {A}\n\n{T2}\n{A}",
            [NAMED[0], (3, 4.5, A, "ana reyes"), (3, 4.5, A, None)],
        ),
        ("youtube.sbv", f"0:00:01.000,0:00:02.000\n{A}\n\n0:00:03.000,0:00:04.500\n{B}\n", NAMELESS),
        (
            "aegisub.ass",
            "[Script Info]\nScriptType: v4.00+\n[V4+ Styles]\n[Events]\n"
            f"Dialogue: 0,0:00:01.00,0:00:02.00,Default,Host,0,0,0,,{{\\i1}}{A}\n"
            f"Comment: 0,0:00:02.00,0:00:03.00,Default,,0,0,0,,Check this\n"
            f"Dialogue: 0,0:00:03.00,0:00:04.50,Default,Guest One,0,0,0,,{B}",
            NAMED,
        ),
        (
            "clan.cha",
            "@UTF8\n@Begin\n*PAR:\tit was &=laughs xxx good . \x151000_2000\x15\n%com:\tsmiles\n@End\n",
            [(1, 2, "it was good.", "PAR")],
        ),
        (
            "premiere.csv",
            f"Speaker Name,Start Time,End Time,Text\nHost,00;00;01;00,00;00;02;00,{A}\nHost,00;00;03;27,00;00;04;15,{A}",
            [NAMED[0], (3.9, 4.5, A, "Host")],
        ),
        ("ms.json", json.dumps([{"start": 1000, "end": 2000, "text": A}]), NAMELESS[:1]),
        (
            "assemblyai.json",
            json.dumps({"status": "completed", "text": A, "words": [{"start": 1000, "end": 1400, "text": "Yes."}]}),
            [("Yes.", None, 1)],
        ),
        (
            "deepgram.json",
            json.dumps({"results": {"utterances": [{"start": 1, "end": 2, "transcript": A, "speaker": 0}]}}),
            [(1, 2, A, "0")],
        ),
        (
            "amazon.json",
            json.dumps(
                {
                    "status": "COMPLETED",
                    "results": {
                        "items": [
                            {"type": "pronunciation", "start_time": "1.0", "alternatives": [{"content": "Yes"}]},
                            {"type": "punctuation", "alternatives": [{"content": "."}]},
                        ]
                    },
                }
            ),
            [("Yes.", None, 1)],
        ),
        ("bare.txt", f"We met at 10:30\n{B}", [("We met at 10:30", None, None), (B, None, None)]),
        (
            "rolling.vtt",
            f"WEBVTT\n\n{T1}\n \nit<00:00:01.500><c> was</c>\n\n{T2}\nit was\n \n\n{T2}\nit was\ngood<c> fun</c>",
            [("it was", None, 1), ("good fun", None, 3)],
        ),
    ],
)
def test_only_spoken_words_are_read_with_their_times_and_speakers(read, name, text, cuts):
    assert read(name, text) == cuts


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", f"start,end,what was said\n1,2,{A}", "If what was said has the words"),
        ("a.json", '{"words": 1}', "not Whisper's JSON"),
        ("a.srt", f"{T1}\n[music]", "no spoken words"),
        ("a.xlsx", "start,end", "as a workbook"),
        ("a.eaf", "<a", "as an ELAN file"),
        ("a.TextGrid", "1", "as a TextGrid"),
        ("a.docx", "1", "as a Word file"),
        pytest.param("a.txt", "word " * 3000, "3,000 words, too many for 5 s", id="words"),
        pytest.param("a.srt", "word " * 10**6, "5 MB, too much for 5 s", id="bytes"),
    ],
)
def test_what_is_unclear_is_named(read, name, text, message):
    with pytest.raises(r3dg.DataError, match=message):
        read(name, text)


def test_a_workbook_is_read_as_it_shows(read, tmp_path):
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    for row in (["start", "end", "text"], [datetime.time(0, 1), datetime.time(0, 0, 2), A], [3, 4.5, B]):
        sheet.append(row)
    sheet["A2"].number_format = "h:mm"  # as Excel stores a typed 0:01
    workbook.save(tmp_path / "a.xlsx")
    assert read("a.xlsx") == NAMELESS


def results(rows):
    def row(index, start, end, text, speaker):
        words = tuple(r3dg.Word(word, start + n / 10, start + n / 10 + 0.1, 1) for n, word in enumerate(text.split()))
        return r3dg.Utterance("a.mp4", index, start, end, text, "en", 1.0, words=words, speaker=speaker)

    return r3dg.Results((r3dg.Recording("a.mp4", tuple(row(n, *cut) for n, cut in enumerate(rows)), 5),))


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "json", "jsonl", "srt", "vtt", "TextGrid", "eaf"])
def test_our_own_files_read_back(read, tmp_path, suffix):
    crosstalk = [(1, 3.5, A, "score"), (3, 4.5, B, "Guest <1>"), (4.6, 4.9, "Yes.", None)]
    results(crosstalk).save(tmp_path / f"a.{suffix}")
    assert read(f"a.{suffix}") == crosstalk


def test_an_edit_in_either_of_two_tiers_counts(read, tmp_path):
    results(NAMED).save(tmp_path / "a.TextGrid")
    before, between, after = (tmp_path / "a.TextGrid").read_text().split(A)
    for first, second in (("Bad.", A), (A, "Bad.")):
        assert read("a.TextGrid", before + first + between + second + after) == [(1, 2, "Bad.", "Host"), NAMED[1]]
    with pytest.raises(r3dg.DataError, match="edited both"):
        read("a.TextGrid", f"{before}Bad.{between}Worse.{after}")


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "talks").mkdir()
    return shutil.copy(EXAMPLE, "talks")


def test_a_folders_transcripts_go_by_name_and_give_speakers(here, tmp_path, cli, clip):
    shutil.copy(clip, "talks")
    text = "Host  0:00\nThis film is wonderful and the music is beautiful\nGuest  0:04\nthe ending was terrible"
    (tmp_path / "talks" / "Clip.en.txt").write_text(text)
    result = cli("run", "talks", "--transcript", "talks", "--format", "json")
    assert [(row["speaker"], row["label"]) for row in json.loads(result.stdout)] == [
        ("Host", "positive"),
        ("Guest", "negative"),
        ("S1", "positive"),
    ]
    assert "There is no transcript for 1 recording," in result.stderr


SAID = (
    "This film is wonderful and the music is beautiful.",
    "The ending was terrible, boring and far too long.",
    "The next showing starts at seven.",
    "It is a brilliant way to spend an evening.",
)
TURNS = list(zip(("Ana Reyes", "Ben Okoro") * 2, (0, 4, 8, 10), SAID, strict=True))


def document(turn, head="", foot=""):
    """Returns the example's transcript, with each of `TURNS` filled into the template `turn`."""
    return "\n".join([head, *(turn.format(name=name, at=at, text=text) for name, at, text in TURNS), foot])


@pytest.mark.parametrize(
    ("text", "is_named"),
    [
        (document("{name}  0:{at:02}\n{text}", foot="Transcribed by a tool"), True),
        (document("{name}: [00:00:{at:02}] {text}", head="talk\nAudio file: /talk.mp4"), True),
        (document("{name}: {text}", "Jan 4, 2027\nFilm club", "Ended after 00:00:13\nThis may contain errors."), True),
        (document("[00:{at:02}] {name}\n{text}", head="Film Club"), True),
        (document("{name}\n0 minutes {at} seconds0:{at:02}\n{name} 0 minutes {at} seconds\n{text}"), True),
        (document("**{name}:** {text}", head="Minutes\nfilm, music, evening\nAna Reyes: Chair"), True),
        (document("{name}  0:{at:02}\n{text}\npraise"), True),
        (document("[{name}] 14:02:{at:02}\n{text}"), True),
        (document("0:{at:02}\n{at} seconds\n{text}"), False),
        (f"{SAID[0][:30]}\n{SAID[0][30:]} {SAID[1]}\n[00:00:08]\n{SAID[2]}\n{SAID[3]}", False),
    ],
    ids=["otter", "noscribe", "meet", "stamp first", "teams", "keywords", "codes", "zoom", "youtube", "wrapped"],
)
def test_the_sound_decides_which_lines_are_speech(pipeline, tmp_path, text, is_named):
    path = tmp_path / "talk.txt"
    path.write_text(text)
    rows = pipeline.run(EXAMPLE, transcript=path)
    assert [row.text for row in rows] == list(SAID)
    assert [row.start for row in rows] == pytest.approx([0.45, 4.5, 8.3, 10.9], abs=0.15)
    assert [row.speaker for row in rows] == [name if is_named else "S1" for name, *_ in TURNS]


def test_what_is_left_out_is_named_and_a_speakers_short_turn_stays(pipeline, tmp_path):
    word = docx.Document()
    for line in ("Minutes of the film club", f"Ana: {SAID[0]}", "Ben: Mm-hm.", f"Ana: {SAID[1]}", f"Ben: {SAID[3]}"):
        word.add_paragraph(line)
    path = tmp_path / "talk.docx"
    word.save(path)
    results = pipeline.run(EXAMPLE, transcript=path, segment="whole")
    assert results[0].text == f"{SAID[0]} Mm-hm. {SAID[1]} {SAID[3]}"
    assert results.recordings[0].notes[0].endswith("left out: 'Minutes of the film club'.")


def test_a_false_start_in_wrapped_text_stays(pipeline, tmp_path):
    path = tmp_path / "talk.txt"
    path.write_text("This film is wonderful and\nuh you know\nthe music is beautiful.")
    assert "uh you know" in pipeline.run(EXAMPLE, transcript=path, segment="whole")[0].text


def test_a_number_in_words_is_heard():
    lines = ["Interview Three", "How old are you?", "Twenty-five.", "And where do you live?"]
    assert [one.line for one in unheard_lines(lines, ["How old are you? 25. And where do you live?"])] == [0]


def test_a_line_that_whisper_skips_or_mishears_stays(monkeypatch, tmp_path):
    heard = f"{SAID[0]} Then next shoving start sat eleven. {SAID[3]}"
    monkeypatch.setattr(Whisper, "__call__", lambda *_: Transcript(heard, "en"))
    path = tmp_path / "talk.txt"
    path.write_text(document("{text}", foot="The end of this transcript is here."))
    assert [row.text for row in r3dg.run(EXAMPLE, transcript=path, cache=False)] == list(SAID)


def test_transcripts_are_found_in_the_folders_that_an_output_mirrors(tmp_path, clip, pipeline):
    for day in ("monday", "tuesday"):
        (tmp_path / "talks" / day).mkdir(parents=True)
        shutil.copy(clip, tmp_path / "talks" / day)
        (tmp_path / "texts" / day).mkdir(parents=True)
        (tmp_path / "texts" / day / "good.srt").write_text(f"1\n{T1}\nIt was [ __ ] on {day}.")
    with pipeline.plan(tmp_path / "talks", transcript=tmp_path / "texts") as (jobs, _):
        assert [job.transcript.parent.name for job in jobs] == ["monday", "tuesday"]
    assert "words_missing" in pipeline.run(clip, transcript=jobs[0].transcript)[0].flags


def test_the_correction_loop(here, tmp_path):
    (tmp_path / "study.csv").write_text("path,Condition\ntalks/clip.mp4,=new")
    with r3dg.Pipeline("sentiment,emotion", cache_dir=tmp_path) as pipeline:
        first = pipeline.run("study.csv")
        first.save("out/scores.csv")
        again = pipeline.run("out/scores.csv")
        assert list(again) == list(first)
        assert stages_run(again) == set()
        assert first[0].columns == {"Condition": "=new"}

        with (tmp_path / "out" / "scores.csv").open(encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
        assert [rows[1][name] for name in ("sentiment", "emotion")] == [
            str(first[1].score),
            first[1].scores["emotion"].label,
        ]
        rows[0]["text"] = "This film is dreadful and the music is awful."
        rows[3]["speaker"] = "Guest"
        with (tmp_path / "edited.csv").open("w", newline="") as file:
            csv.writer(file, delimiter=";").writerows([rows[0], *map(dict.values, rows)])
        edited = pipeline.run("edited.csv")
    assert (edited[0].label, edited[1:]) == ("negative", [*first[1:3], replace(first[3], speaker="Guest")])
    assert stages_run(edited) == {"mouths"}  # only because it now has a second speaker
    assert r3dg.Dataset(r3dg.extract("edited.csv", "set").folder).column("label") == [None] * 4


def test_a_vocabulary_mends_names_and_plants_none(pipeline):
    sound = (speak("We met Doctor Kowalczyk at the Zentrava factory."), RATE)
    terms = ["Kowalczyk", "Zentrava", "Wunderfeld", "Endrin"]
    assert "Zentrava" not in pipeline.run(sound)[0].text
    assert "Zentrava" in pipeline.run(sound, vocabulary=terms)[0].text
    assert [letters(row.text) for row in pipeline.run(EXAMPLE, vocabulary=terms)] == [
        letters(row.text) for row in pipeline.run(EXAMPLE)
    ]


def test_a_prompt_may_change_only_what_sounds_like_a_term():
    terms = ["Zentrava", "Okonkwo"]
    assert candidates("We met at Sen Trava.", terms) == ["Zentrava"]
    assert (
        with_terms("We met at Sen Trava. It rained.", "Okonkwo met at Zentrava, it poured", terms)
        == "We met at Zentrava. It rained."
    )
