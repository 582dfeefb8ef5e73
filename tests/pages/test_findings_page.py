"""The page of findings that `summary` writes."""

from dataclasses import replace

from playwright.sync_api import expect

import r3dg
from pages.actions import HOSTILE


def test_the_page_of_findings_shows_users_text_as_text(page, recording, results, tmp_path):
    as_if_said = {"text": f"{HOSTILE}.", "speaker": f"${HOSTILE}$", "words": (), "made_from": ""}
    rows = tuple(replace(row, **as_if_said) for row in recording.utterances)
    r3dg.summary(rows).save(path := tmp_path / "findings.html")
    page.goto(path.as_uri())
    expect(page.locator("blockquote .said").first).to_have_text(f"{HOSTILE}.")
    expect(page.locator("blockquote[data-label=negative]")).to_have_count(1)
    expect(page.locator("blockquote[data-label=positive]")).to_have_count(2)
    assert page.evaluate("[...document.images].map((image) => image.naturalWidth > 0)") == [True] * 4
    assert (page.title(), str(tmp_path.parent) in path.read_text("utf-8")) == ("Findings", False)
