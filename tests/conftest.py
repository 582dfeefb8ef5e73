import logging
import os
import re
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import settings

import r3dg
from r3dg.cli import main
from r3dg.runtime import progress

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "clip.mp4"
DATA = Path(os.environ.get("R3DG_TEST_DATA", ROOT.parent / "shared" / "data"))
COMMAND = [sys.executable, "-m", "r3dg"]
LIGHT = {"whisper": "none", "aligner": "none", "audio_layer": 1}  # for datasets whose features do not matter
TINY = {"width": 32, "heads": 2, "layers": 1, "fusion_width": 64, "learning_rate": 3e-3}
GOOD, BAD = "This film is wonderful.", "The ending was terrible and boring."


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["R3DG_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["R3DG_STATE_DIR"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def pipeline(own_cache):
    with r3dg.Pipeline() as shared:
        yield shared


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("needs the data folder; set R3DG_TEST_DATA")
    return DATA


@pytest.fixture(scope="session")
def speech():
    from scripts.synthetic import silence, speak

    return np.concatenate([silence(0.4), speak(GOOD), silence(0.3)])


@pytest.fixture(scope="session")
def frames(speech):
    from scripts.synthetic import talking

    return list(talking(speech, 15))


@pytest.fixture(scope="session")
def clip(tmp_path_factory, speech, frames):
    from scripts.synthetic import write

    return write(tmp_path_factory.mktemp("clip") / "good.mp4", frames, speech)


@pytest.fixture(scope="session")
def bad_clip(tmp_path_factory):
    from scripts.synthetic import speak, talking, write

    return write(tmp_path_factory.mktemp("clip") / "bad.mp4", talking(speak(BAD), 15), speak(BAD))


@pytest.fixture(scope="session")
def clean(pipeline, clip):
    """What every odd copy of `clip` should give too."""
    (row,) = pipeline.run(clip)
    return row


@pytest.fixture
def wav(tmp_path):
    from scripts.synthetic import write

    return lambda *parts: write(tmp_path / "sound.wav", None, np.concatenate(parts), audio_codec="pcm_s16le")


@pytest.fixture
def cli():
    def invoke(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    yield invoke
    progress.log.handlers, progress.log.propagate, progress.bars_allowed = [], True, True
    progress.log.setLevel(logging.NOTSET)


@pytest.fixture
def own_models_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("R3DG_MODELS_DIR", str(tmp_path / "models"))
    return tmp_path / "models"


@pytest.fixture
def no_hub():
    """An address on this machine at which nothing listens."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Tiny models with random weights."""
    from scripts import planted, random_models

    folder = tmp_path_factory.mktemp("small")
    words = f"{planted.WORDS} good bad film the play ##ing"
    return SimpleNamespace(
        text=random_models.text(folder / "text", small=True, words=words),
        wav2vec2=random_models.wav2vec2(folder / "wav2vec2", small=True),
    )


def stages_run(outcome):
    """The cached stages that really ran, for `Results` or an `Extraction`."""
    return {stage for recording in outcome.recordings for stage in recording.timings} - {
        "open",
        "alignment",
        "speakers",
        "scores",
    }


def letters(text):
    return "".join(character for character in text.lower() if character.isalnum())


def assert_rows_of_the_readme(printed):
    """Its digits and commas may differ on another processor."""
    lines = (re.findall(r"0:\d\d\.\d .*S1: .*", text) for text in (printed, (ROOT / "README.md").read_text("utf-8")))
    (found, promised), number = lines, r"[+-]\d\.\d+"
    assert len(promised) == 4
    for own, expected in zip(found, promised, strict=True):
        assert letters(re.sub(number, "", own)) == letters(re.sub(number, "", expected))
        (score, *readings), (its_score, *its_readings) = (
            map(float, re.findall(number, line)) for line in (own, expected)
        )
        assert score == pytest.approx(its_score, abs=0.07)
        assert readings == pytest.approx(its_readings, abs=0.25)  # which are rounded to tenths


def assert_ordered(words):
    edges = [edge for word in words for edge in (word.start, word.end)]
    assert np.isfinite(edges).all()
    assert edges == sorted(edges)
