"""What a new user meets: an empty home, none of this machine's settings, and downloads as the real hub makes them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import COMMAND, DATA, ROOT, assert_rows_of_the_readme
from stand_in_hub import Hub

from r3dg.extractors.face.detection import YUNET
from r3dg.extractors.speakers.embeddings import SPEAKER_MODEL
from r3dg.runtime import hub

DEFAULT_MODELS = "openai/whisper-base", "facebook/wav2vec2-base-960h", "FacebookAI/roberta-base"
LOAD = "import sys; from r3dg.runtime import hub; print(type(hub.pretrained('AutoModel', sys.argv[1])).__name__)"
FIND = (
    "from r3dg.extractors.face.detection import YUNET; from r3dg.extractors.speakers.embeddings import SPEAKER_MODEL; "
    "print(*(bool(file.if_served()) for file in (YUNET, SPEAKER_MODEL)))"
)


@pytest.fixture
def stand_in():
    server = Hub()
    yield server
    server.close()


@pytest.fixture
def user(tmp_path, stand_in):
    """Runs a command in a new home whose name has a space and an accent, and without root's powers."""
    (home := tmp_path / "Zoë Roe").mkdir()
    powerless = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
    can_drop = shutil.which("unshare") and subprocess.run([*powerless, "true"], capture_output=True).returncode == 0
    prefix = powerless if can_drop and os.geteuid() == 0 else []

    def run(*command, **more):
        environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "SYSTEMROOT") if name in os.environ}
        environment |= {"HOME": str(home), "HF_HOME": str(home / "hf"), "HF_ENDPOINT": stand_in.url} | more
        return subprocess.run([*prefix, *command], env=environment, cwd=home, capture_output=True, text=True)

    run.home = home
    yield run
    shutil.rmtree(home)  # gigabytes, which pytest would keep


@pytest.fixture
def tiny(stand_in, small):
    stand_in.add("someone/tiny", "1" * 40, list(Path(small.text).iterdir()))
    return "someone/tiny"


@pytest.fixture
def optional_files(tmp_path, stand_in):
    for file in (YUNET, SPEAKER_MODEL):
        (path := tmp_path / file.name).write_text(file.name)
        stand_in.add(file.repository, file.revision, [path])


def test_the_readmes_command(user, stand_in):
    for name in DEFAULT_MODELS:
        stand_in.add(name, hub.REVISIONS[name], list(hub.fetch(hub.pin(name), ["vocab.json"]).iterdir()))
    served = []
    for file in (YUNET, SPEAKER_MODEL):
        if (path := file.if_served() or DATA / "models" / file.name).exists():
            stand_in.add(file.repository, file.revision, [path])
            served.append(file)
    shutil.copytree(ROOT / "examples", user.home / "examples")

    first = user(*COMMAND, "run", "examples/clip.mp4")
    assert first.returncode == 0, first.stderr
    assert_rows_of_the_readme(first.stdout)
    notices = [line for line in first.stderr.splitlines() if not line.startswith("Preparing")]
    assert len(notices) == (SPEAKER_MODEL not in served), first.stderr
    shared_store = [blob for blob in user.home.glob("hf/hub/blobs/??/*") if not blob.suffix]
    assert len(shared_store) == len(DEFAULT_MODELS) + len(served)

    for folder in (user.home / "hf", *user.home.glob(".cache/r3dg-pipeline/models")):  # as a shared install has them
        subprocess.run(["chmod", "-R", "a-w", folder], check=True)
    stand_in.failure = 503, {}
    offline = user(*COMMAND, "run", "examples/clip.mp4", "--no-cache")
    subprocess.run(["chmod", "-R", "u+w", user.home], check=True)
    assert offline.stdout == first.stdout, offline.stderr


def test_a_time_limit_of_years_does_not_stop_a_download(user, tiny):
    assert user(sys.executable, "-c", LOAD, tiny, HF_HUB_ETAG_TIMEOUT="2000000000").stdout == "BertModel\n"


def test_a_damaged_download_is_named_and_then_fetched_again(user, tiny):
    assert user(sys.executable, "-c", LOAD, tiny).stdout == "BertModel\n"
    (weights,) = (file.resolve() for file in user.home.glob("hf/hub/*/snapshots/*/model.safetensors"))
    weights.chmod(0o600)
    weights.write_bytes(weights.read_bytes()[:-8] + b"damaged!")
    assert "Error: The download of model.safetensors was damaged" in user(sys.executable, "-c", LOAD, tiny).stderr
    assert user(sys.executable, "-c", LOAD, tiny).stdout == "BertModel\n"


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ("gated", "it is gated. Accept its terms .* log in with `hf auth login`"),
        ("unknown", "the hub has no such model. Check its name or, if it is private, log in"),
        ("no folder", "it is neither a folder here nor a name on the hub"),
        ("busy", r"the hub is busy \(HTTP 429\). Try again"),
        ("old token", "the hub refused your token"),
        ("offline", "HF_HUB_OFFLINE is set"),
        ("no connection", "Connection refused. Check the connection"),
        ("HF_HOME is a file", "Set HF_HOME to a folder that you can write to"),
    ],
)
def test_a_failed_download_gives_its_cause_in_one_line(user, stand_in, tiny, no_hub, trouble, message):
    stand_in.gated = trouble == "gated"
    refused = 401, {"X-Error-Message": "Invalid credentials in Authorization header"}
    stand_in.failure = {"busy": (429, {}), "old token": refused}.get(trouble)
    variables = {
        "offline": {"HF_HUB_OFFLINE": "1"},
        "no connection": {"HF_ENDPOINT": no_hub},
        "HF_HOME is a file": {"HF_HOME": shutil.copy(ROOT / "LICENSE", user.home)},
    }.get(trouble, {})
    name = {"unknown": "someone/else", "no folder": "../missing"}.get(trouble, tiny)
    result = user(*COMMAND, "run", ROOT / "examples" / "clip.mp4", "--whisper", name, **variables)
    assert result.returncode == 1
    assert re.fullmatch(f"Error: Cannot get the model {name}: .*{message}.*\n", result.stderr)


@pytest.mark.parametrize("trouble", [429, 503, "no connection"])
def test_after_a_passing_failure_the_next_run_asks_again(user, stand_in, optional_files, no_hub, trouble):
    stand_in.failure = trouble, {}
    elsewhere = {"HF_ENDPOINT": no_hub} if trouble == "no connection" else {}
    assert user(sys.executable, "-c", FIND, **elsewhere).stdout == "False False\n"
    stand_in.failure = None
    assert user(sys.executable, "-c", FIND).stdout == "True True\n"
    stand_in.asked.clear()
    assert (user(sys.executable, "-c", FIND).stdout, stand_in.asked) == ("True True\n", [])


def test_a_mirror_that_lacks_a_file_is_asked_once_a_day(user, stand_in, optional_files):
    stand_in.failure = 404, {}
    user(sys.executable, "-c", FIND)
    stand_in.failure, stand_in.asked = None, []
    assert (user(sys.executable, "-c", FIND).stdout, stand_in.asked) == ("False False\n", [])
    tomorrow = "import time; now = time.time(); time.time = lambda: now + 24 * 3600; "
    assert user(sys.executable, "-c", tomorrow + FIND).stdout == "True True\n"


def test_a_models_folder_that_cannot_be_written_uses_the_hubs_own_copy(user, optional_files):
    (models := user.home / "models").mkdir(mode=0o555)
    assert user(sys.executable, "-c", FIND, R3DG_MODELS_DIR=str(models)).stdout == "True True\n"
