"""The Chromium on PATH, driven by Playwright, for the report's tests and its benchmark."""

import shutil
from contextlib import contextmanager

# Without these it tries to reach Google's hosts at every start.
_FLAGS = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync"""

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS.split())
