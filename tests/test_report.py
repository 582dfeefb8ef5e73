"""The HTML report in a real browser."""

import shutil
from dataclasses import replace

import pytest
from conftest import EXAMPLE
from playwright.sync_api import expect, sync_playwright

import r3dg

HOSTILE = "</script><script>document.title='run'</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def visit(browser, tmp_path):
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: "ERR_FILE_NOT_FOUND" in message.text or problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))

    def open_report(*recordings):
        r3dg.Results(recordings).save(tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert problems == []


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    video = shutil.copy(EXAMPLE, tmp_path_factory.mktemp("videos") / "take #1 <b> 100%.mp4")
    return r3dg.run(video, details=True).recordings[0]


def position(page):
    page.wait_for_function("() => video.readyState > 1 && !video.seeking")
    return page.evaluate("video.currentTime")


def test_clicks_and_keys_seek(visit, recording):
    page, rows = visit(recording), recording.utterances
    page.get_by_text(rows[1].text).click()
    assert position(page) == pytest.approx(rows[1].start, abs=0.01)
    page.locator("#timeline").click()
    assert position(page) == pytest.approx(recording.duration / 2, abs=0.1)
    page.keyboard.press("ArrowRight")
    assert position(page) == pytest.approx(rows[2].start, abs=0.01)


def test_the_transcript_and_the_outline_follow_playback(visit, recording):
    page, row = visit(recording), recording.utterances[1]
    position(page)
    page.evaluate(f"video.muted = true; video.currentTime = {row.start - 0.6}; video.play()")
    expect(page.locator("[aria-current]")).to_contain_text(row.text)
    page.evaluate("video.pause()")
    face, video = (page.locator(name).bounding_box() for name in ("#face", "#video"))
    scale = min(video["width"] / 640, video["height"] / 480)
    assert (face["x"] - video["x"] - video["width"] / 2) / scale + 320 == pytest.approx(row.face_box.x, abs=12)
    assert face["height"] / scale == pytest.approx(row.face_box.height, abs=15)


def test_an_utterance_opens_to_its_details(visit, recording):
    page = visit(recording)
    page.locator("summary").first.press("Enter")
    expect(page.locator("details[open]")).to_contain_text(
        f"without face{recording.utterances[0].details.without['face']:+.2f}"
    )
    expect(page.locator("details[open] .strip")).to_have_count(2)


def test_emotions_get_a_lane_each(visit):
    page = visit(r3dg.run(EXAMPLE, "emotion").recordings[0])
    expect(page.locator("#lanes span")).to_have_text(
        ["anger", "disgust", "fear", "happy", "neutral", "sad", "surprise"]
    )
    expect(page.locator("#timeline i")).to_have_count(4)


def test_a_thousand_hostile_utterances_without_their_video(visit, recording):
    rows = tuple(
        replace(recording.utterances[0], start=4.0 * n, end=4.0 * n + 3, text=f"{n} {HOSTILE}") for n in range(1000)
    )
    page = visit(replace(recording, video="gone.mp4", utterances=rows, duration=4000))
    expect(page.locator("#problem")).to_contain_text("gone.mp4")
    page.locator("#timeline").press("End")
    expect(page.locator("[aria-current] .text")).to_have_text(f"999 {HOSTILE}")
    expect(page.locator("[aria-current]")).to_be_in_viewport()
    assert page.title() == "gone.mp4"


def test_a_folders_index_sorts_and_links(visit, recording):
    sad = replace(recording, video=str(EXAMPLE), utterances=recording.utterances[1:2])
    page = visit(recording, r3dg.Recording("bad.mp4", error=HOSTILE), sad)
    page.get_by_role("button", name="Overall").click()
    expect(page.locator("tbody td:first-child")).to_have_text([sad.video, recording.video, "bad.mp4"])
    expect(page.locator(".failed")).to_have_text(HOSTILE)
    page.get_by_role("link", name="take #1").click()
    assert position(page) == 0
