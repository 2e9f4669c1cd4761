"""Opening a page from disk in headless Chromium."""

import shutil
from contextlib import contextmanager, nullcontext

import pytest


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    if not (executable := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-quic"])


@contextmanager
def open_page(path, width=1280, dark=False, fragment="", ready_selector="#detail .line", browser=None):
    """Open `path`, and fail on any script error, dialog or network request. `browser` reuses a running one."""
    with nullcontext(browser) if browser else launch_chromium() as browser:
        scheme = "dark" if dark else "light"
        page, errors = browser.new_page(viewport={"width": width, "height": 900}, color_scheme=scheme), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or errors.append(request))
        page.goto(path.resolve().as_uri() + fragment)
        page.wait_for_selector(ready_selector)
        yield page
        page.close()
        assert not errors
