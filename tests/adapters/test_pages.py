"""The snippets of the pages that need other libraries."""

import re
from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture
def names_after(run, own_cache):
    """Runs a page's snippets beside the sample files, and gives the names that they define."""

    def names_after(page):
        assert run("samples").code == 0
        text = (Path(__file__).parents[2] / "docs" / page).read_text()
        names = {"__name__": "__main__"}
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
        return names

    return names_after


@pytest.mark.filterwarnings("ignore:Optimization failed to converge")  # from within sktime's theta method
def test_the_adapters(names_after):
    assert 0 < names_after("adapters.md")["summary"]["test_error"] < 1


def test_the_translations(names_after):
    names = names_after("translations.md")
    pd.testing.assert_frame_equal(names["served"], names["model"].predict())
