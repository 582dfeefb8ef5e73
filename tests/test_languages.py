"""Other languages than English: which Whisper writes them, which text encoder scores them, and `--translate`."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle, groupby, pairwise
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import pytest
import torch
from conftest import BAD, COMMAND, EXAMPLE, GOOD, letters

import r3dg
from benchmarks.common import sound_of, word_error_rate
from r3dg.datasets.storing import Storing
from r3dg.engine.jobs import Job, JobOptions
from r3dg.engine.options import Options
from r3dg.errors import ModelError
from r3dg.extractors.speech.text import Transcript
from r3dg.extractors.speech.whisper import Whisper, choose_language
from r3dg.extractors.timing import Window
from r3dg.models.checkpoint import Checkpoint
from r3dg.models.scorer import Scorer
from r3dg.pipeline import languages
from r3dg.pipeline.channel import Excerpt
from r3dg.pipeline.recipe import Recipe
from r3dg.pipeline.transcription import LanguageTracker, Transcriber
from r3dg.runtime import hub
from r3dg.runtime.shared_lock import SharedLock
from r3dg.training.plan import Plan
from scripts.corpora import clips, read_rows, write_rows
from scripts.synthetic import RATE, silence, speak

GERMAN = "Das Essen war wirklich ausgezeichnet.", "Das Zimmer war schmutzig und laut.", "Der Zug fährt um acht."
LABELS = ["positive", "negative", "neutral"]
ENCODER = Checkpoint.open("sentiment").multilingual.config.text_model
OTHER_WHISPER = Recipe().pinned().other_whisper


@pytest.fixture
def cuts(tmp_path):
    """Texts for the example's first three sentences."""

    def write(*texts):
        times = zip((0, 4, 8), (4, 8, 10.5), texts, strict=False)
        rows = [{"path": EXAMPLE, "start": start, "end": end, "text": text} for start, end, text in times]
        return write_rows(tmp_path / "cuts.csv", rows)

    return write


@pytest.fixture
def mandarin(data):
    return data / "media" / "zh_aishell_BAC009S0724W0121.wav"


@pytest.fixture
def out_of_reach(monkeypatch):
    """Keeps the models for other languages from being fetched, and lists the tries."""
    tries, fetch = [], hub.fetch

    def refusing(reference, *arguments):
        if reference in (ENCODER, OTHER_WHISPER):
            tries.append(reference)
            raise ModelError(f"Cannot get the model {reference}.")
        return fetch(reference, *arguments)

    monkeypatch.setattr(hub, "fetch", refusing)
    return tries


def test_a_window_keeps_its_words_if_its_parts_alone_give_none(monkeypatch):
    parts, alternating = [], cycle(["de", "it"])

    def without_words(part, analysed, *_):
        parts.append(part)
        return replace(analysed, transcript=Transcript("", "de"), words=[])

    with r3dg.Pipeline(cache=False) as pipeline:
        expected = list(pipeline.run(EXAMPLE))
        monkeypatch.setattr(languages, "language_of_part", lambda *_, **__: next(alternating))
        monkeypatch.setattr(languages, "transcribed_alone", without_words)
        assert list(pipeline.run(EXAMPLE)) == expected
    assert len(parts) > 1


def test_a_short_clip_is_not_judged_foreign(pipeline, wav):
    for word in ("Okay.", "No.", "Ciao!"):
        assert pipeline.run(wav(speak(word)), segment="whole")[0].language == "en"


def test_english_after_a_foreign_greeting_is_scored(pipeline, wav):
    rows = pipeline.run(wav(speak("Bonjour, amigos!"), speak(GOOD), speak(BAD)))
    assert [(row.language, row.label) for row in rows[-2:]] == [("en", "positive"), ("en", "negative")]


def test_english_needs_no_model_for_other_languages(out_of_reach, clip):
    with r3dg.Pipeline(["sentiment", "emotion"], cache=False) as fresh:
        assert (fresh.run(clip)[0].label, out_of_reach) == ("positive", [])


def test_a_stated_language_is_scored_as_spoken(pipeline, cuts):
    rows = pipeline.run(cuts(*GERMAN), language="de-AT")
    assert [(row.language, row.readings["words"].label) for row in rows] == [("de", label) for label in LABELS]
    assert not {"unsupported_language", "unchecked_language"} & {flag for row in rows for flag in row.flags}
    with pytest.raises(r3dg.UsageError, match="does not know the language 'klingon'"):
        pipeline.run(EXAMPLE, language="klingon")


def test_a_language_without_figures_is_scored_and_flagged(pipeline, cuts):
    (row,) = pipeline.run(cuts("Ruoka oli todella hyvää."), language="fi")
    assert (row.label, "unchecked_language" in row.flags) == ("positive", True)


def test_a_given_text_in_another_script_is_not_read_as_english(pipeline, cuts):
    foreign, english = pipeline.run(cuts("这部电影太差了", "Zoë's café is bad."))
    assert [row.readings["words"].label for row in (foreign, english)] == ["negative", "negative"]
    assert ["unchecked_language" in row.flags for row in (foreign, english)] == [True, False]


def test_without_the_larger_models_a_run_goes_on_and_keeps_nothing(out_of_reach, monkeypatch, clip, tmp_path):
    options = {"language": "de", "cache_dir": tmp_path / "cache"}
    with r3dg.Pipeline(**options) as offline:
        first, again = offline.run(clip), offline.run(clip)
    assert (first[0].score, "unsupported_language" in first[0].flags, bool(first[0].text)) == (None, True, True)
    assert [ENCODER in note and OTHER_WHISPER in note for note in again.recordings[0].notes] == [True]
    assert sorted(out_of_reach) == sorted([ENCODER, OTHER_WHISPER])
    with pytest.raises(ModelError, match="use --other-whisper same"):
        Storing(tmp_path, Recipe().pinned(), Options(cache=False)).consume(Job(clip, options=JobOptions("de")))

    monkeypatch.undo()
    with r3dg.Pipeline(**options) as online:
        assert online.run(clip)[0].score is not None


@pytest.mark.parametrize(
    ("options", "other"),
    [({}, "small"), ({"whisper": "tiny"}, "same"), ({"whisper": "tiny", "other_whisper": "base"}, "base")],
)
def test_a_chosen_whisper_writes_every_language(options, other):
    for model in ("sentiment", "emotion", "arousal"):
        assert other in r3dg.Pipeline(model, **options).provenance["recipe"]["other_whisper"]


def test_a_table_of_text_says_its_languages(tmp_path):
    texts = *GERMAN, "Отличный фильм!", "La comida estaba horrible.", GOOD
    languages, labels = ("de", "German", "de_CH", "ru-RU", "ES", ""), (2, -2, 0, 2, -2, 2)
    rows = [
        {"text": text, "Language": language, "label": label, "mode": "test"}
        for text, language, label in zip(texts, languages, labels, strict=True)
    ]
    result = r3dg.evaluate(table := write_rows(tmp_path / "texts.csv", rows))
    assert abs(result.predicted - result.true).max() < 1
    config = Plan.make([table], init="sentiment").config
    assert (config.text_model, config.caution) == (ENCODER, Checkpoint.open("sentiment").config.caution)

    write_rows(table, [rows[0] | {"Language": "mother tongue"}])
    with pytest.raises(r3dg.DataError, match=r"line 2: language is 'mother tongue'"):
        r3dg.evaluate(table)


@pytest.mark.parametrize("model", ["sentiment", "emotion"])
def test_in_another_language_no_voice_moves_a_score(model):
    english = Checkpoint.open(model)
    words = torch.zeros(1, len(english.config.classes) or 1)
    with_voice = words.clone()
    with_voice[0, 0] = 5
    assert torch.equal(english.r3dg().with_caution(with_voice, words, with_voice), with_voice)
    assert torch.equal(english.multilingual.r3dg().with_caution(with_voice, words, with_voice), words)


def test_speech_without_any_words_keeps_its_voice_and_face(monkeypatch):
    arousal = [row.score for row in r3dg.run(EXAMPLE, "arousal")]
    monkeypatch.setattr(Whisper, "__call__", lambda *_: Transcript("", "en"))
    results = r3dg.run(EXAMPLE, "sentiment,arousal", cache=False)
    assert [row.start for row in results] == pytest.approx([0.4, 4.5, 8.3, 10.9], abs=0.3)
    for row in results:
        assert (row.text, row.score, row.flags) == ("", None, ("words_missing", "no_speech"))
        assert row.readings["face"].label == "positive"
    assert [row.scores["arousal"].score for row in results] == pytest.approx(arousal, abs=0.5)
    (note,) = results.recordings[0].notes
    assert note.startswith("No words could be made out")


def test_rows_with_and_without_words_come_in_order(monkeypatch, wav, tmp_path):
    def heard(_whisper, _samples, seconds, _request):
        return Transcript("This film is wonderful and" if seconds < 3.5 else "", "en")

    monkeypatch.setattr(Whisper, "__call__", heard)
    unfinished = speak("This film is wonderful and")
    path = wav(unfinished, silence(4), speak(f"{BAD} {BAD}"), silence(4), unfinished)
    rows = r3dg.run(path, cache=False, speakers=1)
    assert [has_words for has_words, _ in groupby(bool(row.text) for row in rows)] == [True, False, True]
    rows.save(turns := tmp_path / "rows.rttm")
    assert len(turns.read_text().splitlines()) == len(rows)
    for transcript in (tmp_path / "rows.TextGrid", tmp_path / "rows.eaf"):
        rows.save(transcript)
        again = r3dg.run(path, transcript=transcript, cache=False, speakers=1)
        assert [(row.start, row.text) for row in again] == [(row.start, row.text) for row in rows]


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [
        (Transcript("", "it"), ["de", "it", "de"]),
        (Transcript("", "nl", guessed=True, flags=("language_uncertain",)), ["de", "de", "de"]),
    ],
)
def test_a_phrase_leaves_its_windows_language_only_on_good_evidence(monkeypatch, wav, verdict, expected):
    line = speak(BAD)
    middle = len(line) / RATE * 1.5 + 1

    def heard(_transcriber, _excerpt, part, request):
        is_whole = part.voiced_seconds > 2 * len(line) / RATE
        found = verdict if part.start < middle < part.end and not is_whole else Transcript("", "de")
        return replace(found, text=" ".join([BAD] * (3 if is_whole else 1)) if request.words else "")

    monkeypatch.setattr(Transcriber, "transcribe", heard)
    rows = r3dg.run(wav(line, silence(1), line, silence(1), line), "arousal", cache=False, speakers=1)
    assert [row.language for row in rows] == expected


def test_clear_english_cues_are_not_checked_one_by_one(monkeypatch, pipeline, tmp_path):
    pipeline.run(EXAMPLE).save(subtitles := tmp_path / "clip.srt")
    calls = []
    monkeypatch.setattr(Whisper, "__call__", lambda *call: calls.append(call) or Transcript("", "en"))
    assert (len(r3dg.run(EXAMPLE, transcript=subtitles, cache=False)), len(calls)) == (4, 1)


def test_a_short_reply_in_doubt_gets_the_language_before_it():
    probabilities = {"nl": 0.3, "de": 0.28, "af": 0.2, "en": 0.04}
    first = choose_language(probabilities, 1, "en")
    assert (first.language, first.flags) == ("nl", ("language_uncertain",))
    asked_again = SimpleNamespace(transcribe_window=lambda _, expected: choose_language(probabilities, 1, expected))
    tracker = LanguageTracker(asked_again)
    short, long = (Excerpt(Window(0, seconds * RATE, ((0, seconds),)), None) for seconds in (1, 20))
    settled = [tracker.settle(short, one).language for one in (first, Transcript("", "de"), first)]
    assert settled == ["nl", "de", "de"]

    tracker = LanguageTracker(asked_again)
    tracker.settle(long, Transcript("", "de", guessed=True))
    assert tracker.settle(short, first).language == "de"


def test_a_table_without_languages_keeps_a_models_own(tmp_path):
    table = write_rows(tmp_path / "texts.csv", [{"text": text, "label": 2 - n} for n, text in enumerate(GERMAN)])
    assert Plan.make([table]).data.language is None
    assert Plan.make([table], init="sentiment").config.text_model != ENCODER
    few = write_rows(tmp_path / "few.csv", [{"text": GERMAN[0], "label": 1, "language": "de"}])
    assert Plan.make([table, few]).config.text_language == "en"


def test_the_gpus_path_loads_the_multilingual_encoder_beside_other_work(pipeline, cuts, tmp_path, monkeypatch):
    table = cuts("这部电影太差了", GOOD)
    expected = [row.readings["words"].score for row in pipeline.run(table)]
    monkeypatch.setenv("R3DG_BATCHED", "half")
    subprocess.run([*COMMAND, "run", table, "--no-cache", "-o", output := tmp_path / "rows.csv"], check=True)
    assert [float(row["sentiment_words"]) for row in read_rows(output)] == pytest.approx(expected, abs=0.1)


def test_an_export_waits_for_running_networks_and_keeps_new_ones_out():
    lock, order, leave = SharedLock(), [], Event()

    def enter(way, name, entered=None):
        with way():
            if entered:
                entered.set()
                leave.wait()
            order.append(name)

    with ThreadPoolExecutor(3) as threads:
        threads.submit(enter, lock.together, "running", running := Event())
        running.wait()
        threads.submit(enter, lock.alone, "export")
        while not lock.closed:
            pass
        threads.submit(enter, lock.together, "newcomer")
        leave.set()
    assert order == ["running", "export", "newcomer"]


def test_a_translation_decides_the_score_and_the_spoken_words_stay(monkeypatch, wav, cli, tmp_path):
    def heard(_whisper, _samples, _seconds, request):
        if request.translate:
            return Transcript(BAD, "de", flags=("translated", "transcript_doubtful"))
        return Transcript(GERMAN[0], "de")

    monkeypatch.setattr(Whisper, "__call__", heard)
    plain, translated, edited = (tmp_path / f"{name}.csv" for name in ("plain", "translated", "edited"))
    cli("run", wav(speak(GERMAN[0])), "--no-cache", "-o", plain)
    assert [(row["text"], row["label"]) for row in read_rows(plain)] == [(GERMAN[0], "positive")]

    for source in (tmp_path / "sound.wav", plain):
        translated.unlink(missing_ok=True)
        cli("run", source, "--no-cache", "--translate", "-o", translated)
        (row,) = read_rows(translated)
        assert (row["text"], row["spoken_text"], row["language"], row["label"]) == (BAD, GERMAN[0], "de", "negative")
        assert {"translated", "transcript_doubtful"} <= set(row["flags"].split())

    typed = write_rows(edited, [{"path": tmp_path / "sound.wav", "text": GOOD}])
    assert r3dg.run(typed, translate=True, cache=False)[0].text == GOOD
    (again,) = r3dg.run(write_rows(edited, [row | {"text": GOOD}]), cache=False)
    assert (again.label, again.columns["spoken_text"], again.words[1].word) == ("positive", GERMAN[0], "Essen")


def test_no_voice_moves_the_score_of_a_translation(monkeypatch):
    predict = Scorer.__call__

    def with_a_loud_voice(scorer, sample):
        prediction = predict(scorer, sample)
        return replace(prediction, logits=prediction.logits + 2)

    def heard(_whisper, _samples, _seconds, request):
        return Transcript(BAD, "de", flags=("translated",)) if request.translate else Transcript(GERMAN[0], "de")

    monkeypatch.setattr(Scorer, "__call__", with_a_loud_voice)
    options = {"cache": False, "device": "cpu", "segment": "whole"}
    (english,) = r3dg.run((speak(BAD), RATE), **options)
    assert english.score == pytest.approx(english.readings["words"].score + 2, abs=0.01)
    assert "mixed_signals" in english.flags  # its words are clearly negative, and its score is not

    monkeypatch.setattr(Whisper, "__call__", heard)
    (translated,) = r3dg.run((speak(GERMAN[0]), RATE), translate=True, **options)
    assert (translated.label, translated.score) == ("negative", translated.readings["words"].score)


def test_mandarin(mandarin, pipeline, wav):
    (row,) = pipeline.run(mandarin)
    assert (row.language, row.score) == ("zh", pytest.approx(0, abs=1))  # a headline
    spoken, simplified = mandarin.with_suffix(".txt").read_text("utf-8").strip(), str.maketrans("廣產協會", "广产协会")
    assert word_error_rate([" ".join(spoken)], [" ".join(letters(row.text).translate(simplified))]) < 45  # by character
    assert len(row.words) == len(letters(row.text))

    (english,) = pipeline.run(mandarin, translate=True)
    assert (english.language, english.flags[0], english.text.isascii()) == ("zh", "translated", True)
    assert (english.columns["spoken_text"], english.words) == (row.text, row.words)
    assert [r.language for r in pipeline.run(wav(sound_of(mandarin), silence(3), speak(BAD)))] == ["zh", "en"]


def test_each_given_cut_has_its_own_language(mandarin, pipeline, wav, tmp_path):
    parts = [speak(f"{GOOD} {BAD}"), sound_of(mandarin), speak(f"{BAD} {GOOD}")]
    path, edges = wav(*parts), [sum(map(len, parts[:count])) / RATE for count in range(4)]
    table = [{"path": path, "start": start, "end": end} for start, end in pairwise(edges)]
    rows = pipeline.run(write_rows(tmp_path / "cuts.csv", table))
    assert [(row.language, row.text.isascii()) for row in rows] == [("en", True), ("zh", False), ("en", True)]
    assert not any("words_missing" in row.flags for row in rows)


def test_an_english_only_whisper_leaves_other_languages_to_another(mandarin, clip):
    with r3dg.Pipeline(whisper="tiny.en") as english:
        (row,) = english.run(mandarin)
        assert (row.language, row.text.isascii()) == ("zh", False)
        assert english.run(clip)[0].label == "positive"


def test_short_german_among_english_is_german(data, pipeline, wav):
    names = "timit/dr7-fblv0_sx68.flac", "voices/emodb/03a01Nc.opus", "timit/dr7-fblv0_sx158.flac"
    sounds = [sound_of(data / name) for name in names]
    rows = pipeline.run(wav(*(part for sound in sounds for part in (0.08 * sound / sound.std(), silence(0.15)))))
    assert [row.language for row in rows] == ["en", "de", "en"]


def test_two_languages_other_than_english_in_one_window(data, mandarin, pipeline, wav):
    sounds = [sound_of(data / "voices/emovo/neu-f1-l1.opus"), sound_of(mandarin), speak(GOOD)]
    for speakers in (1, None):
        path = wav(*(part for sound in sounds for part in (0.08 * sound / sound.std(), silence(0.4))))
        assert [row.language for row in pipeline.run(path, speakers=speakers)] == ["it", "zh", "en"]


def test_a_strong_accent_is_english(data, pipeline, wav):
    sounds = [sound_of(Path(row["path"])) for row in clips(data, "learners") if row["speaker"] == "learners-1260"]
    rows = pipeline.run(wav(*(part for sound in sounds for part in (0.08 * sound / sound.std(), silence(0.15)))))
    assert {row.language for row in rows} == {"en"}
