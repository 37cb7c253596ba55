"""The README and the tutorial run as written, in an empty folder."""

from pathlib import Path

import pandas as pd
import pytest
from tutorial import BLOCK, DOCS, printed

import recurra as rc


@pytest.mark.slow
@pytest.mark.parametrize("page", [DOCS.parent / "README.md", DOCS / "tutorial.md"], ids=lambda page: page.name)
def test_a_page_runs_as_written_and_prints_the_tables_that_it_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, code, _, shown in BLOCK.findall(page.read_text("utf-8")):
        headers = [line.split() for line in shown.splitlines() if line.lstrip().startswith(("model ", "series "))]
        lines = [line.split() for line in printed(language, code).splitlines()]
        assert [header for header in headers if header not in lines] == []
    assert len(pd.read_csv("forecast.csv")) == 3 * 14


def test_samples_replace_no_file(run):
    Path("sales.csv").write_text("mine")
    result = run("samples")
    assert (result.code, Path("sales.csv").read_text(), "Left sales.csv as it is" in result.err) == (0, "mine", True)
    assert len(rc.read_sequences("motions.csv")[0]) == 48
