"""Real Chromium: the one named by MOORAGE_CHROMIUM, or else the one on PATH, or else Playwright's own."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome")
FLAGS = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update")
DRAWN = "body[data-drawn]"
HOSTILE = '<img src=x onerror=alert(1)><!--<script>"{{7*7}}\u202e\x1b'
SHOWN = HOSTILE[:-2] + "\\u{202e}\\u{1b}"


PIXEL = """(canvas, [x, y]) => "#" + [...canvas.getContext("2d").getImageData(x, y, 1, 1).data.slice(0, 3)]
    .map((value) => value.toString(16).padStart(2, "0")).join("")"""


def card(row, column, down=3):
    """A point near the top of a card on the large map."""
    return {"x": 72 + 19 * column, "y": 2 + 31 * row + down}


def colour(page, rack, point):
    return page.locator("#map canvas").nth(rack).evaluate(PIXEL, [point["x"], point["y"]])


@contextmanager
def chromium():
    program = os.environ.get("MOORAGE_CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()
