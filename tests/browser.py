"""Headless Chromium, for tests of pages."""

import contextlib
import shutil
from dataclasses import dataclass, field

import pytest
from playwright.sync_api import Page, sync_playwright

# Without these, Chromium calls its maker's services as it starts.
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@dataclass
class Visit:
    page: Page
    errors: list[str] = field(default_factory=list)  # from scripts and the console; and dialogs
    requests: list[str] = field(default_factory=list)  # every address asked for, but data: ones


@contextlib.contextmanager
def visit(url, *, width=1200, height=900, colour_scheme="light"):
    """Opens `url` in the Chromium on PATH, and skips the test if there is none."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs chromium on PATH")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=QUIET) as browser,
    ):
        size = {"width": width, "height": height}
        page = browser.new_page(viewport=size, color_scheme=colour_scheme)
        seen = Visit(page)
        page.on("pageerror", lambda error: seen.errors.append(str(error)))
        page.on("console", lambda line: line.type == "error" and seen.errors.append(line.text))
        page.on("dialog", lambda dialog: (seen.errors.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: seen.requests.append(request.url))
        page.goto(url)
        yield seen
