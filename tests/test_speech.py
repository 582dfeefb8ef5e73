"""Transcripts, utterances and given text, with the real models."""

from itertools import pairwise

import numpy as np
import pytest
from conftest import BAD, EXAMPLE, GOOD, assert_ordered, letters, stages_run

import r3dg
from benchmarks.common import sound_of, word_error_rate
from r3dg.extractors.speech.sentences import MAX_SECONDS
from r3dg.extractors.speech.whisper import Whisper
from r3dg.extractors.timing import Window
from r3dg.formats.corpora import read_corpus
from r3dg.pipeline.words import _without_scraps
from scripts.synthetic import RATE, music, silence, speak

STORY = (
    "We walked along the river in the morning.",
    "The market was already full of people.",
    "My brother bought some apples and a loaf of bread.",
    "Later it began to rain.",
    "So we took the train back home.",
)


@pytest.fixture
def given(tmp_path, pipeline):
    def run(path, text, suffix=".txt", **options):
        (transcript := tmp_path / f"given{suffix}").write_text(text, "utf-8")
        return pipeline.run(path, transcript=transcript, **options)

    return run


def hiss(seconds):
    return np.random.default_rng(0).normal(0, 0.03, seconds * RATE)


def said(rows):
    return " ".join(row.text for row in rows)


def test_the_example(pipeline):
    rows = pipeline.run(EXAMPLE)
    assert [row.label for row in rows] == ["positive", "negative", "neutral", "positive"]
    assert [row.score for row in rows] == pytest.approx([2.16, -2.02, 0.0, 1.99], abs=0.3)  # the README's
    assert letters(rows[1].text) == letters("The ending was terrible, boring and far too long.")
    assert {(row.language, row.face_track, row.face_coverage) for row in rows} == {("en", 0, 1.0)}
    assert_ordered([word for row in rows for word in row.words])


def test_nothing_is_invented_and_real_thanks_survive(pipeline, wav):
    (row,) = pipeline.run(wav(silence(30), hiss(30), music(30), silence(1), speak("Thank you."), silence(5)))
    assert letters(row.text) == "thankyou"
    assert row.start == pytest.approx(91, abs=0.2)


def test_whole_gives_one_row_even_without_speech(pipeline, wav):
    (row,) = pipeline.run(wav(silence(3)), segment="whole")
    assert (row.start, row.end, row.text, row.score, row.flags[0]) == (0, 3, "", None, "no_speech")


def test_speech_after_long_noise_is_kept(pipeline, wav):
    assert [letters(row.text) for row in pipeline.run(wav(speak(GOOD), hiss(40), speak(BAD)))] == [
        letters(GOOD),
        letters(BAD),
    ]


def test_a_sentence_that_whisper_skips_is_recovered(pipeline, wav):
    assert letters(said(pipeline.run(wav(speak(GOOD), speak(GOOD), speak(GOOD))))) == letters(GOOD * 3)


def test_a_gap_is_heard_again_without_its_neighbours_ends():
    gap = Window(0, 6 * RATE, ((0, 0.12), (1, 2), (2.5, 4), (5.9, 6)))
    assert _without_scraps(gap) == gap.part(0.75, 4.25)


def test_utterances_follow_sentences(pipeline, wav):
    rows = pipeline.run(wav(*(part for sentence in STORY for part in (speak(sentence), silence(1.6)))))
    assert [letters(row.text) for row in rows] == [letters(sentence) for sentence in STORY]


def test_two_minutes_without_a_pause_lose_and_double_nothing(pipeline, wav):
    colours = ("red", "green", "blue", "yellow", "white", "black", "brown", "orange", "purple", "silver")
    things = ("house", "garden", "window", "river", "table")
    phrases = [f"and then we saw the {colour} {thing} again" for thing in things for colour in colours]
    text = " ".join(phrases)
    sound = np.concatenate([speak(" ".join(phrases[i : i + 5]))[: -RATE // 5] for i in range(0, 50, 5)])
    rows = pipeline.run(wav(sound))
    assert len(sound) > 105 * RATE
    assert word_error_rate([text], [said(rows)]) < 3
    assert max(row.end - row.start for row in rows) <= MAX_SECONDS
    assert_ordered([word for row in rows for word in row.words])


def test_digits_are_timed_and_marked(given, wav):
    sound = speak("It cost forty three thousand dollars in twenty fourteen, and the cafe isn't cheap.")
    (row,) = given(wav(sound), "It cost $43,000 in 2014, and the “café” isn’t cheap.")
    assert [word.word for word in row.words if word.estimated] == ["$43,000", "2014,"]
    assert row.words[2].end - row.words[2].start > 0.8
    assert "times_estimated" in row.flags
    assert "low_alignment" not in row.flags
    assert_ordered(row.words)


@pytest.mark.parametrize(("seconds", "text"), [(0.01, "Hello there"), (1, "incomprehensible " * 9), (2, "1 2 3 4 5")])
def test_text_that_cannot_be_aligned_gets_estimates(given, wav, seconds, text):
    (row,) = given(wav(speak(BAD)[: int(seconds * RATE)]), text, segment="whole")
    assert [word.estimated for word in row.words] == [True] * len(text.split())
    assert_ordered(row.words)


def test_another_clips_transcript_is_flagged(given, clip):
    assert "low_alignment" in given(clip, "Bring me a cup of hot soup.")[0].flags
    assert not given(clip, GOOD)[0].flags


def test_an_untimed_text_is_anchored_across_half_an_hour(given, wav):
    path = wav(*(part for sentence in STORY for part in (silence(360), speak(sentence))))
    corrected = [sentence.replace("brother", "older brother Zbigniew") for sentence in STORY]
    rows = given(path, "\n".join(corrected))
    assert [row.text for row in rows] == corrected
    assert all(360 < later.start - row.start < 365 for row, later in pairwise(rows))


def test_a_long_whole_file_with_text_is_aligned_piecewise(given, wav):
    (row,) = given(wav(speak(GOOD), silence(70), speak(BAD)), f"{GOOD} {BAD}", segment="whole")
    assert [word.start > 70 for word in row.words] == [False] * 4 + [True] * 6
    assert min(word.confidence for word in row.words) > 0.4


def test_a_corrected_transcript_repeats_no_other_work(tmp_path):
    pipeline = r3dg.Pipeline(cache_dir=tmp_path)
    first = pipeline.run(EXAMPLE)
    assert stages_run(first) - {"embeddings"} == {"speech", "transcript", "logits", "audio", "tracks", "faces"}
    for suffix in ("srt", "vtt", "csv"):
        first.save(transcript := tmp_path / f"fixed.{suffix}")
        transcript.write_text(
            transcript.read_text("utf-8").replace("wonderful", "dreadful").replace("beautiful", "ugly"), "utf-8"
        )
        rows = pipeline.run(EXAMPLE, transcript=transcript)
        assert [(row.start, row.end) for row in rows] == [(row.start, row.end) for row in first]
        assert [row.text for row in rows[1:]] == [row.text for row in first[1:]]
        assert [row.label for row in rows] == ["negative", *(row.label for row in first[1:])]
        assert stages_run(rows) <= {"audio"}  # where a changed word has moved an utterance's edge


def test_given_cuts_may_overlap_lack_text_or_miss_the_file(given):
    rows = given(EXAMPLE, "start,end,text\n4.3,8,\n0,8,\n1,1,film\n99,100,Too late\n", ".csv")
    assert [(row.start, len(row.words)) for row in rows] == [(0, 18), (1, 1), (4.3, 9), (99, 0)]
    assert rows[3].score is None
    assert "outside_recording" in rows[3].flags


def test_the_emotion_model_names_what_the_words_say(wav):
    said = {
        "I am so happy, this is the best day of my life!": "happy",
        "I hate you, get out of my house right now!": "anger",
        "I miss her so much, and I feel so lonely and sad.": "sad",
        "The meeting is in the second room on the left.": "neutral",
    }
    with r3dg.Pipeline("emotion") as pipeline:
        assert {text: pipeline.run(wav(speak(text)), segment="whole")[0].label for text in said} == said


def test_the_emotion_model_names_what_unseen_actors_show(data):
    """Their words say nothing. It gets four in five right, and chance is one in seven."""
    entries = [entry for entry in read_corpus(data / "ravdess-clips" / "label.csv") if entry.mode == "valid"]
    entries = [entry for entry in entries if entry.label in ("happy", "sad", "angry", "disgust")][::3]
    rows = r3dg.run([entry.path for entry in entries], "emotion", segment="whole", speakers=1)
    assert len({entry.label for entry in entries}) == 4
    assert (
        np.mean([row.label == entry.label.replace("angry", "anger") for row, entry in zip(rows, entries, strict=True)])
        >= 0.65
    )


def test_an_interrupted_file_resumes(tmp_path, wav, monkeypatch):
    path = wav(*(part for sentence in STORY * 3 for part in (speak(sentence), silence(3))))
    calls, transcribe = [], Whisper.__call__
    monkeypatch.setattr(Whisper, "__call__", lambda *arguments: calls.append(1) or transcribe(*arguments))
    pipeline = r3dg.Pipeline(cache_dir=tmp_path, workers=1)
    stream = pipeline.stream(path)
    early = [next(stream) for _ in range(3)]
    stream.close()
    assert len(calls) < 15
    rows = pipeline.run(path)
    assert (rows[:3], len(rows), len(calls)) == (early, 15, 15)


@pytest.mark.parametrize("gain", [0.1, 0.03])
def test_a_much_quieter_sentence_is_transcribed(pipeline, wav, gain):
    sound = sound_of(EXAMPLE)
    sound[int(10.5 * RATE) :] *= gain
    *_, number, last = pipeline.run(wav(sound))
    assert letters(last.text) == letters("It is a brilliant way to spend an evening.")
    assert number.end == pytest.approx(10.1, abs=0.2)


def test_words_stay_in_place_around_speech_that_a_text_leaves_out(given, wav):
    parts = [speak(STORY[0]), speak("Chapter sixteen."), silence(0.4), speak(STORY[2]), speak(STORY[3])]
    edges = np.cumsum([0, *map(len, parts)]) / RATE
    rows = given(wav(*parts), f"Chapter 16. {STORY[3]}")
    assert [row.start for row in rows] == pytest.approx(edges[[1, 4]], abs=0.2)
    assert rows[0].end < edges[3] + 0.3


def test_speech_that_stays_without_words_is_flagged_and_noted(monkeypatch, wav):
    monkeypatch.setattr(Whisper, "_text", lambda _, samples, *__, **___: (GOOD * (len(samples) > 4 * RATE), False))
    results = r3dg.run(wav(speak(GOOD), speak(STORY[2])), cache=False)
    assert [(row.text, "words_missing" in row.flags) for row in results] == [(GOOD, True)]
    assert "No words could be made out" in results.recordings[0].notes[0]


def test_wrong_texts_of_any_length_are_flagged(given):
    lines = ["The parcel arrived on Tuesday.", "Nobody was home.", "I love it.", "The ending was terrible. " * 20]
    times = ["0.4,3.8", "4.5,7.5", "8.3,10.1", "10.9,12.9"]
    rows = given(EXAMPLE, "\n".join(["start,end,text", *map(",".join, zip(times, lines, strict=True))]), ".csv")
    assert ["low_alignment" in row.flags for row in rows] == [True] * 4
    rows = given(EXAMPLE, "The parcel arrived on Tuesday and nobody was home. We left it with a neighbour.")
    assert all("low_alignment" in row.flags for row in rows)


def test_an_utterances_voice_does_not_depend_on_its_neighbours(tmp_path, wav):
    own, features = speak(GOOD), []
    for number, before in enumerate((speak(BAD)[:32000], speak(STORY[1])[:32000] * 0.4)):
        (table := tmp_path / "cut.csv").write_text(f"path,start,text\n{wav(before, silence(0.6), own)},2.4,{GOOD}")
        dataset = r3dg.Dataset(r3dg.extract(table, tmp_path / str(number), aligner="none", language="en").folder)
        features.append(dataset.tensors(dataset.rows[0])["audio"])
    np.testing.assert_array_equal(*features)
