"""What a user does on a page, by clicks and key presses alone. Playwright's `fill` and its like would send none."""

from playwright.sync_api import expect

HOSTILE = "</script><script>document.title='run'</script><img src=x onerror=alert(1)>"


def type_over(page, field, text):
    field.click()
    expect(field).to_be_focused()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.press("Backspace")
    page.keyboard.type(text)
    expect(field).to_have_value(text)


def choose(page, menu, entry):
    page.get_by_label(menu).click()
    page.keyboard.type(entry)
    page.keyboard.press("Enter")


def downloaded(page, button, path):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    download.value.save_as(path)
    return path
