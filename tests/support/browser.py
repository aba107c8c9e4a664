"""Real Chromium, for the report page."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def chromium():
    path = shutil.which("chromium")
    assert path, "chromium is not on PATH: run .ci/parts/chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def opened(browser, url, width=1280, height=900, may_log=None, **options):
    """The page, which must log no error, raise no dialog and ask for nothing outside `url`.

    `may_log` is a part of the errors that the test itself causes.
    """
    page = browser.new_page(viewport={"width": width, "height": height}, **options)
    faults, site = [], url.partition("#")[0]
    page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith((site, "data:")) or faults.append(request.url))
    try:
        page.goto(url)
        yield page
    finally:
        page.close()
        assert not [fault for fault in faults if not (may_log and may_log in fault)]
