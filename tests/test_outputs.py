"""Nothing that a user wrote is ever lost to an output."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import pytest
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st

import r3dg
from r3dg.models.checkpoint import Checkpoint
from r3dg.runtime.outputs import check_outputs, writing

SUFFIXES = ["srt", "vtt", "csv", "json", "html", "parquet", "TextGrid", "txt"]


def results(*videos, text="Fine."):
    return r3dg.Results(
        tuple(r3dg.Recording(str(v), (r3dg.Utterance(str(v), 0, 0, 1, text, "en"),), 2) for v in videos)
    )


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@given(
    st.sampled_from(SUFFIXES),
    st.lists(st.tuples(st.sampled_from(["save", "folder", "edit", "write", "move"]), st.integers(0, 3)), max_size=12),
)
def test_no_byte_that_a_user_wrote_is_ever_lost(suffix, steps):
    with TemporaryDirectory() as scratch:
        folder, theirs = Path(scratch), set()
        for number, (action, choice) in enumerate(steps):
            path = folder / f"{['a', 'b', 'a.kept-1', 'index'][choice]}.{suffix}"
            before = path.read_bytes() if path.exists() else b""
            if action == "save":
                results("a.mp4", text=f"Take {number % 3}").save(path)
            elif action == "folder" and suffix in ("srt", "html"):
                results("a.mp4", "b.mp4", text=f"Take {number % 3}").save(folder, suffix)
            elif action == "move" and path.exists() and not (folder / f"b.{suffix}").exists():
                path.rename(folder / f"b.{suffix}")
            elif action in ("edit", "write"):
                stat = path.stat() if path.exists() else None
                path.write_bytes((before[:-2] if action == "edit" else b"") + b"%02d" % number)
                if stat:  # an edit may keep both size and time
                    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
                theirs = theirs - {before} | {path.read_bytes()}
            assert theirs <= {file.read_bytes() for file in folder.iterdir()}


def test_our_own_output_is_replaced_and_a_corrected_one_is_kept(tmp_path, cli, clip, clean):
    path = tmp_path / "clip.srt"
    results(clip).save(path)
    assert cli("run", clip, "--speakers", 1, "-o", path).stderr == ""
    assert names(tmp_path) == ["clip.srt"]
    path.write_text(corrected := path.read_text().replace("wonderful", "wondrous"))
    assert "kept as clip.kept-1.srt" in cli("run", clip, "-o", path, "-q").stderr
    assert (tmp_path / "clip.kept-1.srt").read_text() == corrected
    assert "wonderful" in path.read_text()


def test_inputs_and_datasets_are_refused(tmp_path, cli, clip):
    model = shutil.copy(Checkpoint.open("sentiment").path, tmp_path / "model.safetensors")
    dataset = shutil.copytree(ROOT / "tests" / "stored" / "dataset-1", tmp_path / "dataset")
    (link := tmp_path / "link.csv").symlink_to(model)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for command in (
        ("run", clip, "--model", model, "-o", model, "--format", "csv"),
        ("run", clip, "--model", model, "-o", link),
        ("run", clip, "-o", dataset / "manifest.parquet"),
        ("run", clip, "-o", dataset / "labels.json"),
        ("train", dataset, "--init", model, "-o", model),
        ("train", dataset, "-o", next(dataset.glob("shards/*.safetensors"))),
    ):
        result = cli(*command)
        assert (result.exit_code, "would be overwritten" in result.stderr) == (2, True), command
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_a_name_gets_its_format_or_a_refusal(tmp_path, cli):
    dataset = ROOT / "tests" / "stored" / "dataset-1"
    assert "only format is CSV" in cli("labels", "sheet", dataset, "-o", tmp_path / "s.html").stderr
    assert "png" in cli("evaluate", dataset, "--plot", tmp_path / "plot.docx").stderr
    with pytest.raises(r3dg.UsageError, match=r"Cannot write \.docx.*csv"):
        results("a.mp4").save(tmp_path / "thesis.docx")
    results("a.mp4").save(f"{tmp_path}/subs.d/", "srt")
    assert (names(tmp_path), names(tmp_path / "subs.d")) == (["subs.d"], ["a.srt"])


def test_every_video_gets_a_name_of_its_own(tmp_path):
    videos = ["a.mp4", "a.mov", "A.MP4", "a.mp4.mp4", "x" * 247 + ".mp4", "x" * 247 + ".mov", "é.mp4", "e\u0301.mp4"]
    results(*videos).save(tmp_path, "textgrid")
    assert len({name.casefold().replace("e\u0301", "é") for name in names(tmp_path)}) == len(videos)


def test_an_unwritable_output_is_refused_first(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, _: Path(path) != tmp_path)  # permissions do not bind root
    with pytest.raises(r3dg.UsageError, match="read-only"):
        check_outputs([tmp_path / "new" / "scores.csv"])


def test_a_rerun_in_which_every_file_fails_keeps_the_index(tmp_path):
    results("a.mp4", "b.mp4").save(index := tmp_path / "report.html")
    good = index.read_bytes()
    r3dg.Results(tuple(r3dg.Recording(name, error="gone") for name in ("a.mp4", "b.mp4"))).save(index)
    assert index.read_bytes() == good


def test_elan_gets_the_videos_plain_name(tmp_path):
    results(tmp_path / "my clip é.mp4").save(tmp_path / "out.eaf")
    link = ElementTree.parse(tmp_path / "out.eaf").find(".//MEDIA_DESCRIPTOR")
    assert link.get("MEDIA_URL") == f"file://{tmp_path}/my clip é.mp4"
    assert link.get("RELATIVE_MEDIA_URL") == "./my clip é.mp4"


@pytest.mark.parametrize("suffix", [*SUFFIXES, "xlsx"])
@pytest.mark.parametrize(("mode", "edited"), [(0o600, True), (0o600, False), (0o664, True)])
def test_an_output_is_as_private_as_the_file_before_it(tmp_path, suffix, mode, edited):
    results("a.mp4").save(path := tmp_path / f"rows.{suffix}")
    if edited:
        path.write_text("my own work")
    path.chmod(mode)
    results("a.mp4", text="Another.").save(path)
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [mode] * (1 + edited)


def test_a_private_output_is_private_while_it_is_written(tmp_path):
    (path := tmp_path / "rows.csv").touch(mode=0o600)
    with writing(path) as scratch:
        scratch.write_text("secret")
        assert scratch.stat().st_mode & 0o777 == 0o600


def test_a_group_that_cannot_be_kept_gets_no_rights(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(22, "Invalid argument")  # as in a container that does not know the group

    if not (others := [1] if os.geteuid() == 0 else list(set(os.getgroups()) - {os.getegid()})):
        pytest.skip("needs a second group")
    (path := tmp_path / "rows.csv").touch(mode=0o640)
    os.chown(path, -1, others[0])
    results("a.mp4").save(path)
    assert (path.stat().st_gid, path.stat().st_mode & 0o777) == (others[0], 0o640)
    monkeypatch.setattr(os, "chown", refuse)
    results("a.mp4", text="Another.").save(path)
    assert path.stat().st_mode & 0o777 == 0o600
