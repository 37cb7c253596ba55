"""Runs a page of the docs as written. As a script, it renews the guides' outputs and pictures."""

import contextlib
import io
import re
import shlex
import sys
import tempfile
from pathlib import Path
from unittest import mock

from recurra.cli import main

DOCS = Path(__file__).parents[1] / "docs"
GUIDES = ("planning.md", "daily-job.md", "budget.md")
BLOCK = re.compile(r"(?s)```(sh|python)\n(.*?)```(\n\n```text\n(.*?)```)?")
_PICTURES = {"backtest.png": ("backtest.html", 728), "report.png": ("forecast.html", 978)}  # with their heights


def printed(language, code):
    """What a block prints in the current folder, notes included. Installing is left out."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        if language == "python":
            exec(code, {})
        for words in (shlex.split(line, comments=True) for line in code.splitlines() if language == "sh"):
            if words[0] != "pip":
                try:
                    with mock.patch.object(sys, "argv", words):
                        main()
                except SystemExit as stop:
                    assert not stop.code, out.getvalue()
    return out.getvalue()


def renew_outputs(page):
    def with_output(block):
        shown = printed(block[1], block[2])
        return f"```{block[1]}\n{block[2]}```" + f"\n\n```text\n{shown}```" * bool(shown)

    page.write_text(BLOCK.sub(with_output, page.read_text("utf-8")), "utf-8")


def renew():
    import browsers

    for guide in GUIDES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            renew_outputs(DOCS / guide)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        renew_outputs(DOCS / "tutorial.md")
        with browsers.start("chromium", folder) as browser:
            for picture, (report, height) in _PICTURES.items():
                browsers.resize(browser, 1012, height)
                browsers.visit(browser, Path(folder, report).as_uri())
                browser.execute_script("document.body.style.overflow = 'hidden'")
                browser.save_screenshot(str(DOCS / picture))


if __name__ == "__main__":
    renew()
