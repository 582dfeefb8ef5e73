"""Whisper's two engines, and the guards around them."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import transformers
from conftest import BAD, GOOD, letters

import r3dg
from r3dg.extractors.mel import log_mel
from r3dg.extractors.speech.text import Request, Transcript
from r3dg.extractors.speech.whisper import Whisper, choose_language
from r3dg.extractors.speech.whisper_decoding import Decoded, decode_greedily, without_repeats
from r3dg.extractors.speech.whisper_torch import DecodeCall, TorchBackend
from r3dg.extractors.speech.whisper_vocabulary import Vocabulary
from r3dg.runtime import hub
from r3dg.runtime.compute import Compute
from scripts.synthetic import RATE, speak

TINY, FLOAT = hub.pin("openai/whisper-tiny"), Compute("cpu", "float32")


@pytest.mark.parametrize("bands", [80, 128])
def test_mel_matches_transformers(speech, bands):
    expected = transformers.WhisperFeatureExtractor(feature_size=bands)(speech, sampling_rate=16000).input_features[0]
    np.testing.assert_allclose(log_mel(speech, bands, 3000), expected, atol=2e-3)


def test_the_gpus_engine_batches_and_agrees_with_the_cpus():
    whisper = Whisper(TINY, FLOAT)
    engine = TorchBackend(TINY, whisper.vocabulary, FLOAT)
    mels, prompt = [log_mel(speak(text), 80, 3000) for text in (GOOD, BAD)], [50258, 50259, 50359, 50363]
    encoded = engine._encode_batch(mels)
    prompts = [prompt, [whisper.vocabulary.earlier_text, 8121, *prompt]]
    batch = engine._decode_batch(
        [DecodeCall(own.states, prompt, 40) for own, prompt in zip(encoded, prompts, strict=True)]
    )
    for mel, own, prompt, decoded in zip(mels, encoded, prompts, batch, strict=True):
        reference = whisper.backend.encode(mel)
        expected = whisper.backend.decode(reference, prompt, 40)
        assert decoded.tokens == expected.tokens
        assert decoded[1:] == pytest.approx(expected[1:], abs=0.01)
        assert engine.languages(own)["en"] == pytest.approx(whisper.backend.languages(reference)["en"], abs=0.01)
    whisper.backend = engine
    assert letters(whisper(speak(GOOD), 1.5, Request()).text) == letters(GOOD)


@pytest.mark.parametrize(
    ("decoded", "text", "flags"),
    [(Decoded([291] * 30, -0.1, 0), "you", ("transcript_doubtful",)), (Decoded([291], -1.5, 0.9), "", ())],
)
def test_loops_and_inventions_are_removed(monkeypatch, speech, decoded, text, flags):
    whisper = Whisper(TINY, Compute("cpu", "int8"))
    monkeypatch.setattr(whisper.backend, "decode", lambda *_: decoded)
    transcript = whisper(speech, 1.5, Request("en"))
    assert (transcript.text, transcript.flags) == (text, flags)


@pytest.mark.parametrize(
    ("language", "sentence"),
    [
        ("te", "ఈ సినిమా చాలా బాగుంది, కానీ ముగింపు నాకు అస్సలు నచ్చలేదు."),
        ("bn", "না না না না, ছবিটা খুব ভালো ছিল কিন্তু শেষটা আমার পছন্দ হয়নি।"),
        ("ka", "ფილმი ძალიან კარგი იყო, მაგრამ დასასრული არ მომეწონა."),
    ],
)
def test_a_script_that_takes_many_tokens_is_no_loop(monkeypatch, language, sentence):
    whisper = Whisper(TINY, Compute("cpu", "int8"))
    tokens = whisper.tokenizer().encode(f" {sentence}", add_special_tokens=False).ids
    sound = np.resize(speak(GOOD), len(tokens) * RATE // 36)
    for written, flags in ((tokens, ()), (tokens[:12] * 99, ("transcript_doubtful",))):
        monkeypatch.setattr(whisper.backend, "decode", lambda *a, written=written: Decoded(written[: a[2]], -0.1, 0))
        transcript = whisper(sound, len(sound) / RATE, Request(language))
        assert (transcript.text == sentence, transcript.flags) == (not flags, flags)


def tuned_copy(tmp_path, generation, **config):
    """Whisper tiny, with the files that a fine-tuning script left."""
    folder = shutil.copytree(
        hub.fetch(TINY), tmp_path / "tuned", ignore=shutil.ignore_patterns("generation_config.json")
    )
    if generation is not None:
        (folder / "generation_config.json").write_text(json.dumps(generation))
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_bytes()) | config))
    return str(folder)


@pytest.mark.parametrize("generation", [None, {}, {"eos_token_id": [50257], "suppress_tokens": None}])
def test_a_tuned_whispers_ids_come_from_its_tokenizer(tmp_path, generation):
    stated = json.loads((hub.fetch(TINY) / "generation_config.json").read_bytes())
    vocabulary, _ = Vocabulary.load(tuned_copy(tmp_path, generation, suppress_tokens=None))
    assert (vocabulary.start, vocabulary.end, vocabulary.no_timestamps, vocabulary.tasks) == tuple(
        stated[name] for name in ("decoder_start_token_id", "eos_token_id", "no_timestamps_token_id", "task_to_id")
    )
    assert {f"<|{code}|>": token for code, token in vocabulary.languages.items()} == stated["lang_to_id"]
    whisper = Whisper(TINY, Compute("cpu", "int8"))  # the same weights, already converted
    whisper.vocabulary, whisper.backend.suppressed = vocabulary, np.array(vocabulary.suppressed)
    assert letters(whisper(speak(GOOD), 1.5, Request()).text) == letters(GOOD)


@pytest.mark.parametrize(("stated", "english_only"), [("<|en|>", True), (None, True), ("german", False)])
def test_a_distilled_whisper_knows_only_english_unless_it_names_another_language(tmp_path, stated, english_only):
    vocabulary, _ = Vocabulary.load(tuned_copy(tmp_path, {"language": stated}, decoder_layers=2))
    assert (vocabulary.english_only, vocabulary.translates, len(vocabulary.languages)) == (english_only, False, 99)


def test_a_distilled_whisper_leaves_other_languages_to_base(speech):
    whisper, german = Whisper(TINY, Compute("cpu", "int8")), Transcript("Guten Tag.", "de")
    whisper.vocabulary, whisper.multilingual = replace(whisper.vocabulary, english_only=True), lambda: lambda *_: german
    assert whisper(speech, 1.5, Request()) == german
    with pytest.raises(r3dg.UsageError, match="knows only English"):
        whisper(speech, 1.5, Request("de"))


def test_each_window_of_a_batch_stops_at_the_end_token_or_at_its_own_limit():
    end = 0
    steps = iter([[5, 6, end], [end, 7, 9], [9, 8, 9]])

    class ScriptedRun:
        def feed_prompts(self):
            return [0.1, 0.2, 0.3]

        def next_tokens(self):
            return next(steps), [-1.0, -2.0, -4.0]

    assert decode_greedily(ScriptedRun(), [9, 3, 9], end) == [
        Decoded([5], -1.0, 0.1),
        Decoded([6, 7, 8], -1.5, 0.2),
        Decoded([], -4.0, 0.3),
    ]


def test_only_long_repeats_count_as_loops():
    assert without_repeats([9, *[1, 2, 3] * 7, 1, 8], times=4, length=16) == [9, 1, 2, 3, 1, 8]
    assert without_repeats([5, 5, 5, 5, 6], times=4, length=16) == [5, 5, 5, 5, 6]


@pytest.mark.parametrize(
    ("chances", "seconds", "expected", "language"),
    [
        ({"cy": 0.8, "en": 0.1}, 1, "en", "en"),
        ({"cy": 0.8, "en": 0.1}, 20, "en", "cy"),
        ({"zh": 0.99, "en": 0.001}, 2, "en", "zh"),
        ({"ur": 0.3, "hi": 0.25, "fa": 0.2, "en": 0.06}, 2, "en", "ur"),
        ({"en": 0.6, "fr": 0.2}, 0.5, "fr", "fr"),
        ({"nl": 0.45, "de": 0.44, "en": 0.002}, 10, "en", "nl"),
    ],
)
def test_leaving_the_expected_language_takes_evidence(chances, seconds, expected, language):
    assert choose_language(chances, seconds, expected).language == language
