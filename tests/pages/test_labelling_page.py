"""The page on which people label a dataset."""

import krippendorff
import numpy as np
import pytest
from conftest import EXAMPLE, LIGHT
from playwright.sync_api import expect

import r3dg
from pages.actions import choose, downloaded, type_over


@pytest.fixture
def to_label(tmp_path):
    cuts = [f"{EXAMPLE},{3 * n},{3 * n + 2},Line {n}" for n in range(4)]
    (tmp_path / "cuts.csv").write_text("\n".join(["path,start,end,text", *cuts]))
    return r3dg.extract(tmp_path / "cuts.csv", tmp_path / "set", **LIGHT).folder


def start_as(page, name):
    type_over(page, page.get_by_label("Your name"), name)
    page.keyboard.press("Enter")


def test_labelling_by_keyboard_beside_a_second_sheet(page, tmp_path, cli, clip):
    cuts = [
        f"{(EXAMPLE, clip)[n // 18]},{n % 18 * 0.7:.1f},{n % 18 * 0.7 + 0.6:.1f},=Line {n},speaker" for n in range(20)
    ]
    (tmp_path / "cuts.csv").write_text("\n".join(["path,start,end,text,speaker", *cuts]))
    dataset = r3dg.extract(tmp_path / "cuts.csv", tmp_path / "set", **LIGHT).folder
    cli("labels", "page", dataset, "-o", tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    page.keyboard.press("2")  # nobody is labelling yet
    start_as(page, "Max 1")
    labels = [n % 7 - 3 for n in range(19)]
    for number, label in enumerate(labels):
        if number == 10:
            page.wait_for_function("() => video.paused && video.currentTime > 7.6 && video.currentTime < 8.5")
            page.reload()
        expect(page.locator(".utterance")).to_have_text(f"=Line {number}")
        page.keyboard.type(str(label))
    page.keyboard.press("x")
    expect(page.locator("#summary")).to_contain_text("20 of 20")

    others = [max(label - 1, -3) for label in labels]
    ids = r3dg.Dataset(dataset).column("id")
    (tmp_path / "second.csv").write_text(
        "id,label\n" + "".join(f"{id},{label}\n" for id, label in zip(ids, others, strict=False))
    )
    r3dg.read_sheet(dataset, [downloaded(page, "Save sheet", tmp_path / "saved.csv"), tmp_path / "second.csv"])
    assert r3dg.Dataset(dataset).column("label") == [*np.mean([labels, others], axis=0), None]
    found = r3dg.agreement(dataset)
    assert (found.annotators, found.rejected) == ({"Max 1": 20, "second": 19}, 1)
    assert found.alpha == pytest.approx(krippendorff.alpha([labels, others]))


def test_two_people_label_on_one_computer(page, to_label, tmp_path, cli):
    def given(tab):
        return tab.locator("#rows .verdicts")

    cli("labels", "page", to_label, "-o", path := tmp_path / "page.html")
    page.goto(path.as_uri())
    page.keyboard.press("Escape")
    start_as(page, "Ana")
    page.keyboard.type("2-13u0")
    expect(given(page)).to_have_text(["2", "-1", "0", ""])

    page.get_by_role("button", name="Ana: change person").click()
    expect(given(page)).to_have_text([""] * 4)
    start_as(page, "Ben")
    choose(page, "Show", "All")
    page.keyboard.type("1x-3")
    page.keyboard.press("ControlOrMeta+z")
    expect(given(page)).to_have_text(["1", "reject", "", ""])

    cli("labels", "page", to_label, "-o", path, "--labels=-2,-1,0,1,2")
    second = page.context.new_page()
    second.goto(path.as_uri())
    second.get_by_role("button", name="Ana, 3 of 4 labelled").click()
    second.keyboard.type("-2")
    page.reload()
    expect(given(second)).to_have_text(["2", "-1", "0", "-2"])
    expect(given(page)).to_have_text(["1", "reject", "", ""])
    sheets = [downloaded(tab, "Save sheet", tmp_path / f"{n}.csv") for n, tab in enumerate((second, page))]
    r3dg.read_sheet(to_label, sheets)
    assert r3dg.agreement(to_label).annotators == {"Ana": 4, "Ben": 2}


def test_labels_that_an_older_page_kept_are_offered(page, to_label, tmp_path):
    r3dg.write_page(to_label, path := tmp_path / "page.html")
    page.goto(path.as_uri())
    page.evaluate(
        "localStorage[`r3dg ${data.earlier_id}`] = JSON.stringify({labels: {'by Ana': {[rows[1].key]: '3'}}})"
    )
    page.reload()
    start_as(page, " ANA ")
    expect(page.locator("#rows .verdicts")).to_have_text(["", "3", "", ""])
