"""The reports, each made once, and a reader with a browser."""

import contextlib
import io
import re
import shlex
import sys
from types import SimpleNamespace
from unittest import mock

import browsers
import numpy as np
import pandas as pd
import pytest
from report_samples import COMMANDS, write_files

from recurra.cli import main


@pytest.fixture(scope="session")
def reports(tmp_path_factory):
    """Gives the file of a report by its name in `COMMANDS`, with what the command printed."""
    folder, made = tmp_path_factory.mktemp("reports"), {}
    write_files(folder)

    def report(name):
        if name not in made:
            words = ["recurra", *shlex.split(COMMANDS[name].format(folder)), "--report", f"{name}.html"]
            with (
                contextlib.chdir(folder),
                mock.patch.object(sys, "argv", words),
                contextlib.redirect_stdout(io.StringIO()) as out,
                pytest.raises(SystemExit) as stop,
            ):
                main()
            made[name] = SimpleNamespace(file=folder / f"{name}.html", code=stop.value.code or 0, out=out.getvalue())
        return made[name]

    return report


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    downloads = tmp_path_factory.mktemp("downloads")
    with browsers.start(request.param, downloads) as driver:
        driver.downloads, driver.trouble = downloads, []
        driver.script.add_javascript_error_handler(lambda entry: driver.trouble.append(entry.text))
        yield driver


class Reader:
    """Looks at reports on a screen of this width."""

    def __init__(self, browser, width, reports):
        self.browser, self.width, self.reports = browser, width, reports
        browsers.resize(browser, width)

    def open(self, name, scripts=True):
        """Open a report, and check what holds for all of them."""
        file = self.reports(name).file
        if not scripts:  # as a mail program shows it
            text = re.sub(r"(?s)<script.*?</script>", "", file.read_text("utf-8"))
            (file := file.with_suffix(".mail.html")).write_text(text, "utf-8")
        browsers.visit(self.browser, "about:blank")
        browsers.visit(self.browser, file.as_uri())
        assert len(self.all(".still" if scripts else ".main-svg")) == 0
        assert self.run("return document.documentElement.scrollWidth") <= self.width
        assert self.run("return performance.getEntriesByType('resource').length") == 0
        assert not self.all("main a[href]:not([download]), main img, main b")  # the data's text stays text
        assert str(file.parent) not in self.text("main")
        return self

    def run(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def text(self, selector):
        return self.run("return document.querySelector(arguments[0]).innerText", selector)

    def section(self, heading):
        """The selector of the section with this heading."""
        return "#" + self.browser.find_element("xpath", f"//section[.//h2 = '{heading}']").get_attribute("id")

    def table(self, heading):
        """The rows that can be seen, under their titles."""
        titles, *rows = self.run(
            "return [...document.querySelectorAll(arguments[0])].filter(row => row.offsetHeight)"
            ".map(row => [...row.cells].map(cell => (cell.querySelector('thead span') ?? cell).textContent.trim()))",
            f"{self.section(heading)} tr",
        )
        return pd.DataFrame(rows, columns=titles)

    def numbers(self, heading, title):
        return np.array([float(cell.replace(",", "").rstrip("%")) for cell in self.table(heading)[title]])

    def on_screen(self, heading):
        """The titles of the columns that can be read without scrolling sideways."""
        return self.run(
            "const box = document.querySelector(arguments[0] + ' .scroll');"
            "return [...box.querySelectorAll('thead th')]"
            ".filter(cell => cell.getBoundingClientRect().right <= box.getBoundingClientRect().right + 1)"
            ".map(cell => (cell.querySelector('span') ?? cell).textContent)",
            self.section(heading),
        )

    def trace(self, name, axis="y"):
        """What the first chart draws under this name."""
        script = "return document.querySelector('.chart').data.find(each => each.name == arguments[0])[arguments[1]]"
        return self.run(script, name, axis)

    def plot_area(self):
        area = self.one(".nsewdrag")
        self.run("arguments[0].scrollIntoView({block: 'center'})", area)
        return area

    def x_range(self):
        return self.run("return document.querySelector('.chart')._fullLayout.xaxis.range")


@pytest.fixture(params=[1200, 375], ids=["desktop", "phone"])
def reader(request, browser, reports):
    browser.trouble.clear()
    yield Reader(browser, request.param, reports)
    assert browser.trouble == []
