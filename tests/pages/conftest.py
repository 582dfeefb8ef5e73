"""The browser, and the results that the pages show."""

import shutil

import pytest
from conftest import EXAMPLE
from playwright.sync_api import sync_playwright

import r3dg


@pytest.fixture(scope="package")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """A tab that fails the test if its page raises an error, logs a message or reaches for the network."""
    page, problems = browser.new_context().new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: "ERR_FILE_NOT_FOUND" in message.text or problems.append(message.text))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or problems.append(request.url)
    )
    yield page
    page.context.close()
    assert problems == []


@pytest.fixture(scope="package")
def results(tmp_path_factory):
    video = shutil.copy(EXAMPLE, tmp_path_factory.mktemp("videos") / "take #1 <b> 100%.mp4")
    return r3dg.run(video, ["sentiment", "emotion"], details=True)


@pytest.fixture
def recording(results):
    return results.recordings[0]
