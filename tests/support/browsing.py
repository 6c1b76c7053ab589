"""Drives the UI's pages in a browser, through Playwright."""

from contextlib import contextmanager


@contextmanager
def open_page(browser, url, **options):
    """No script may fail, break the security policy or raise an alert."""
    faults = []
    with browser.new_context(base_url=url, **options) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        yield page
    assert not faults


def sees(page, selector, text):
    page.locator(selector).filter(has_text=text).first.wait_for()


def press(page, name):
    """Press a button: the open dialog's, if there is one."""
    scope = page.locator("dialog[open]") if page.locator("dialog[open]").count() else page
    scope.get_by_role("button", name=name, exact=True).click()


def refreshed(page):
    """Wait until the page shows an answer to a request that was made after this call."""
    once = "new Promise((go) => document.addEventListener('refreshed', () => go(), {once: true}))"
    page.evaluate(f"{once}.then(() => {once})")
