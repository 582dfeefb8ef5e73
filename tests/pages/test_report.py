"""The HTML report: playing, finding and correcting lines, and a folder's index."""

import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from conftest import EXAMPLE
from playwright.sync_api import expect

import r3dg
from pages.actions import HOSTILE, choose, downloaded, type_over
from scripts.synthetic import write


@pytest.fixture
def visit(page, tmp_path, results):
    def open_report(*recordings):
        r3dg.Results(recordings, results.provenance).save(tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    return open_report


def position(page):
    page.wait_for_function("() => video.readyState > 1 && !video.seeking")
    return page.evaluate("video.currentTime")


def edit_line(page, number, text):
    page.locator("#rows .text").nth(number).click()
    page.keyboard.press("e")
    type_over(page, page.get_by_label("Text", exact=True), text)


def test_clicks_and_keys_seek_to_the_starts_of_lines(visit, recording):
    page, rows = visit(recording), recording.utterances
    page.get_by_text(rows[0].text).click()
    assert position(page) == pytest.approx(rows[0].start, abs=0.01)
    page.locator(".charts").click()
    assert position(page) == pytest.approx(rows[1].start, abs=0.01)
    page.keyboard.press("ArrowDown")
    assert position(page) == pytest.approx(rows[2].start, abs=0.01)


def test_the_transcript_and_the_outline_follow_playback(visit, recording):
    page, row = visit(recording), recording.utterances[1]
    page.get_by_text(recording.utterances[0].text).click()
    position(page)
    page.keyboard.press("Space")
    expect(page.locator("[aria-current]")).to_contain_text(row.text, timeout=20_000)
    page.keyboard.press("Space")
    assert page.evaluate("video.paused")
    face, video = (page.locator(name).bounding_box() for name in ("#face", "#video"))
    scale = min(video["width"] / 640, video["height"] / 480)
    assert (face["x"] - video["x"] - video["width"] / 2) / scale + 320 == pytest.approx(row.face_box.x, abs=12)
    assert face["height"] / scale == pytest.approx(row.face_box.height, abs=15)
    assert page.locator(".lane img").evaluate("image => image.naturalWidth") == 96


def test_an_utterance_opens_to_both_models_details(visit, recording):
    page = visit(recording)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".details")).to_contain_text(
        f"Without the faceit would be {recording.utterances[0].details.without['face']:+.2f}"
    )
    expect(page.locator(".details h3")).to_have_text(["sentiment", "emotion"])


def test_finding_filtering_and_sorting(visit, recording):
    page, texts = visit(recording), [row.text for row in recording.utterances]
    page.keyboard.press("/")
    page.keyboard.type("BORING end")
    page.keyboard.press("Enter")
    expect(page.locator("#rows .text")).to_have_text([texts[1]])
    assert position(page) == pytest.approx(recording.utterances[1].start, abs=0.01)
    type_over(page, page.locator("#search"), "")
    choose(page, "Order", "Lowest sentiment first")
    expect(page.locator("#rows .text")).to_have_text(
        [row.text for row in sorted(recording.utterances, key=lambda row: row.score)]
    )
    choose(page, "Show", "sentiment: negative")
    expect(page.locator("#rows .text")).to_have_text([texts[1]])


def test_the_mouse_selects_a_quote_and_takes_the_keys_back_from_the_search(visit, recording):
    page, rows = visit(recording), recording.utterances
    page.get_by_text(rows[1].text).click(click_count=3)
    assert page.evaluate("getSelection().toString()").strip() == rows[1].text
    page.locator("#search").click()
    page.get_by_text(rows[2].text).click()
    page.keyboard.press("ArrowDown")
    assert position(page) == pytest.approx(rows[3].start, abs=0.01)


def test_the_keys_work_after_a_click_on_the_players_own_button(visit, recording):
    page = visit(recording)
    position(page)
    page.locator("#video").click(position={"x": 24, "y": page.locator("#video").bounding_box()["height"] - 48})
    page.wait_for_function("() => video.currentTime > 0.1")
    page.keyboard.press("/")
    expect(page.locator("#search")).to_be_focused()


def test_a_line_is_corrected_with_the_mouse(visit, recording):
    page, line = visit(recording), recording.utterances[2].text
    page.get_by_text(line).click()
    page.locator("[aria-current]").get_by_role("button", name="Edit").click()
    type_over(page, page.locator(".editor input"), "Usher")
    page.get_by_label("Text", exact=True).click()
    page.keyboard.press("End")
    page.keyboard.type(" Be seated.")
    page.get_by_role("button", name="Keep").click()
    expect(page.locator("#rows .text").nth(2)).to_have_text(f"{line} Be seated.")
    expect(page.locator("#rows .speaker")).to_have_text(["S1", "S1", "Usher", "S1"])


def test_edits_survive_a_reload_and_run_again(visit, recording, tmp_path):
    page, rows = visit(recording), recording.utterances
    page.get_by_text(rows[0].text).click()
    page.keyboard.press("e")
    type_over(page, page.get_by_label("Text", exact=True), '=This "film" is dreadful, and the music is awful.')
    page.keyboard.press("Enter")
    page.keyboard.press("End")
    page.keyboard.press("e")
    type_over(page, page.locator(".editor input"), HOSTILE)
    page.keyboard.press("Enter")
    type_over(page, page.get_by_label("Rename S1"), "Critic")
    page.keyboard.press("Enter")
    page.reload()
    again = r3dg.run(
        downloaded(page, "Save CSV with 3 edits", tmp_path / "saved.csv"), ["sentiment", "emotion"], details=True
    )
    assert [row.speaker for row in again] == ["Critic"] * 3 + [HOSTILE]
    assert (again[0].text[:12], again[0].label, again[0].columns) == ('=This "film"', "negative", {})
    assert again[1:3] == [replace(row, speaker="Critic") for row in rows[1:3]]


def test_5000_hostile_utterances_without_their_video(visit, recording):
    first = recording.utterances[0]
    rows = tuple(replace(first, start=4.0 * n, end=4.0 * n + 3, text=f"{n} {HOSTILE}") for n in range(5000))
    page = visit(replace(recording, video="gone\udce9.mp4", utterances=rows, duration=20000))
    expect(page.locator("#problem")).to_contain_text(".mp4 has moved")
    page.keyboard.press("End")
    expect(page.locator("[aria-current] .text")).to_have_text(f"4999 {HOSTILE}")
    expect(page.locator("[aria-current]")).to_be_in_viewport()
    assert page.evaluate("[...document.querySelectorAll('*')].filter((element) => element.tabIndex >= 0).length") < 15
    assert page.title() == "gone\ufffd.mp4"
    with page.expect_file_chooser() as chooser:
        page.get_by_text("Choose the file…").click()
    chooser.value.set_files(EXAMPLE)
    expect(page.locator("#problem")).to_be_hidden()


def test_reading_is_not_interrupted_and_print_has_every_line(visit, recording):
    rows = tuple(
        replace(recording.utterances[0], start=n / 12, end=n / 12 + 0.05, text=f"Line {n}.") for n in range(150)
    )
    page = visit(replace(recording, utterances=rows))
    position(page)
    page.keyboard.press("Space")
    page.locator("#rows").hover()
    page.mouse.wheel(0, 100_000)
    page.wait_for_function("() => video.currentTime > 1")
    expect(page.get_by_text("Line 149.")).to_be_in_viewport()
    assert page.pdf().count(b"/Type /Page\n") >= 150 * 50 // 1100  # a line is over 50 px high, and a page under 1100


def test_lines_show_their_readings_and_can_be_filtered_by_mixed_signals(visit, recording):
    page, complaint = visit(recording), recording.utterances[1]
    choose(page, "Show", "Mixed signals")
    expect(page.locator("#rows .text")).to_have_text([complaint.text])
    shown = [f"{part} {reading.score:+.2f}".replace("-", "−") for part, reading in complaint.readings.items()]
    expect(page.locator("#rows .reading")).to_have_text(shown)


def test_on_a_phone_the_video_stays_in_view(visit, page, recording):
    page.set_viewport_size({"width": 380, "height": 700})
    visit(replace(recording, utterances=recording.utterances * 10))
    page.locator("#rows .text").last.click()
    expect(page.locator("#video")).to_be_in_viewport(ratio=0.9)
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.parametrize(
    ("name", "options", "tracks", "message"),
    [
        ("a.mp4", {"audio_codec": "ac3", "audio_rate": 48000}, 1, "The sound is AC3"),
        ("a.avi", {"audio_codec": "mp3"}, 1, "which is AVI"),
        ("a.mp4", {}, 2, "from track 1"),
    ],
)
def test_what_a_browser_cannot_play_is_named(
    visit, recording, tmp_path, frames, speech, name, options, tracks, message
):
    video = write(tmp_path / name, frames, *[speech] * tracks, **options)
    expect(visit(replace(recording, video=str(video), audio_track=tracks - 1)).locator("#problem")).to_contain_text(
        message
    )


@pytest.mark.parametrize("name", ["late.mkv", "late.mp4"])
def test_a_clock_that_starts_late_stays_in_step(visit, recording, tmp_path, speech, name):
    shades = [np.full((64, 64, 3), 20 * (frame // 15), np.uint8) for frame in range(180)]  # brighter with every second
    page = visit(replace(recording, video=str(write(tmp_path / name, shades, np.resize(speech, 12 * 16000), start=10))))
    position(page)
    page.get_by_text(recording.utterances[1].text).click()
    page.wait_for_function("() => video.currentTime > 14")
    position(page)
    page.evaluate("() => new Promise(painted => requestAnimationFrame(() => requestAnimationFrame(painted)))")
    picture = cv2.imdecode(np.frombuffer(page.locator("#video").screenshot(), np.uint8), cv2.IMREAD_GRAYSCALE)
    assert picture[5, picture.shape[1] // 2 - 60] == pytest.approx(20 * int(recording.utterances[1].start), abs=8)
    expect(page.locator("[aria-current]")).to_contain_text(recording.utterances[1].text)


def test_a_folders_index_has_problems_first_and_keeps_its_order(visit, recording):
    sad = replace(recording, video=str(EXAMPLE), utterances=recording.utterances[1:2])
    page = visit(recording, r3dg.Recording("bad" * 80, error=HOSTILE), sad)
    expect(page.locator(".failed")).to_have_text(HOSTILE)
    expect(page.locator(".failed")).to_be_in_viewport()
    page.locator("#speakers").get_by_role("button", name="sentiment").click()
    page.locator("#speakers").get_by_role("link", name="take #1").click()
    assert position(page) == 0
    page.go_back()
    expect(page.locator("#speakers td:nth-child(2)")).to_have_text([sad.video, recording.video])
    page.locator("#speakers a").first.click()
    page.get_by_role("link", name="All recordings").click()
    expect(page.locator("#recordings tbody tr")).to_have_count(2)


def test_a_folder_is_corrected_to_one_table(page, tmp_path, cli, clip, bad_clip, monkeypatch):
    (tmp_path / "talks").mkdir()
    for source in (EXAMPLE, clip, bad_clip):
        shutil.copy(source, tmp_path / "talks")
    monkeypatch.chdir(tmp_path)
    before = r3dg.run("talks", "sentiment,emotion")
    before.save("report.html")
    page.goto((tmp_path / "report.html").as_uri())

    page.locator("#recordings").get_by_role("link", name="clip.mp4").click()
    edit_line(page, 0, "This film is dreadful.")
    page.keyboard.press("Enter")
    edit_line(page, 2, "Nobody said this.")
    page.get_by_role("button", name="Remove line").click()
    page.get_by_role("link", name="All recordings").click()
    page.locator("#recordings").get_by_role("link", name="good.mp4").click()
    type_over(page, page.get_by_label("Rename S1"), "Critic")
    page.get_by_role("link", name="All recordings").click()  # the click that ends the rename
    page.locator("#recordings").get_by_role("link", name="bad.mp4").click()
    edit_line(page, 0, "The ending was terrible.")
    page.go_back()  # with the editor open
    expect(page.locator("#speakers")).to_contain_text("Critic")

    (tmp_path / "Downloads").mkdir()
    downloaded(page, "Save one CSV with 4 edits", tmp_path / "Downloads" / "corrected.csv")
    monkeypatch.chdir(tmp_path / "Downloads")
    after = r3dg.run("corrected.csv")
    assert [(row.speaker, row.text) for row in after] == [
        ("S1", "The ending was terrible."),
        ("S1", "This film is dreadful."),
        *((row.speaker, row.text) for row in (before[2], before[4])),
        ("Critic", before[5].text),
    ]
    assert (after[2], list(after[0].scores)) == (before[2], ["sentiment", "emotion"])
    cli("run", clip, "-o", tmp_path / "report.html")
    assert "<title>3 recordings" in (tmp_path / "report.kept-1.html").read_text("utf-8")


def test_every_edit_can_be_undone_after_a_reload_too(visit, recording, tmp_path):
    rows = tuple(replace(row, speaker=f"S{1 + row.index % 2}") for row in recording.utterances)
    page = visit(replace(recording, utterances=rows))
    edit_line(page, 1, "Typed, and not kept.")
    type_over(page, page.get_by_label("Rename S2"), "S1")
    page.get_by_text(rows[3].text).click()
    assert position(page) == pytest.approx(rows[3].start, abs=0.01)
    expect(page.locator("#rows .speaker")).to_have_text(["S1"] * 4)
    edit_line(page, 0, "Still open.")
    assert "Still open." in downloaded(page, "Save CSV", tmp_path / "saved.csv").read_text("utf-8")
    page.reload()
    for _ in range(2):
        page.keyboard.press("u")
    expect(page.locator("#rows .speaker")).to_have_text(["S1", "S2"] * 2)
    expect(page.locator("#rows .text").nth(1)).to_have_text("Typed, and not kept.")
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#rows .text")).to_have_text([row.text for row in rows])


def test_quotes_find_a_whole_word_and_back_leaves_the_controls_true(visit, recording):
    rows = tuple(replace(recording.utterances[0], text=text) for text in ("A cartoon.", "Is it art?"))
    page = visit(replace(recording, utterances=rows))
    type_over(page, page.locator("#search"), '"art"')
    expect(page.locator("#rows .text")).to_have_text(["Is it art?"])
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("#rows .text")).to_have_count(1 if page.locator("#search").input_value() else 2)


def test_seven_speakers_fit_on_a_laptop_and_a_phone_opens_at_the_top(visit, page, recording):
    rows = tuple(replace(recording.utterances[0], start=n, end=n + 1, speaker=f"S{n + 1}") for n in range(7))
    page.set_viewport_size({"width": 1366, "height": 700})
    visit(replace(recording, utterances=rows))
    position(page)
    for lane in (page.get_by_text("Everyone").first, page.get_by_label("Rename S7")):
        expect(lane).to_be_in_viewport()
    page.set_viewport_size({"width": 380, "height": 500})
    page.reload()
    position(page)
    assert page.evaluate("scrollY") == 0


def test_a_damaged_file_and_a_strangers_are_named(visit, recording, tmp_path, clip):
    (cut_off := tmp_path / "talk.mp4").write_bytes(EXAMPLE.read_bytes()[:300])
    page = visit(replace(recording, video=str(cut_off)))
    expect(page.locator("#problem")).to_contain_text("talk.mp4 is damaged or cut off")
    with page.expect_file_chooser() as chooser:
        page.get_by_text("Choose the file…").click()
    chooser.value.set_files(clip)
    expect(page.locator("#problem")).to_contain_text("and the recording 0:13")
