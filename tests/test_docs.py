"""The docs' snippets and the example run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from samples import shop

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def sales(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = shop(260, ahead=14).rename(columns={"unique_id": "shop", "ds": "day", "y": "sales"})
    rows.to_csv("sales.csv", index=False)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_snippets(page, sales):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert {"rc", "nn"} & set(names)


COMMANDS = [
    line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines() if "sales.csv" in line
]


@pytest.mark.parametrize("command", COMMANDS)
def test_commands(command, sales):
    result = subprocess.run([sys.executable, "-m", *command.split()], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    links = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_textbook_example(cta):
    script = [sys.executable, ROOT / "examples" / "textbook.py", cta, "4"]
    lines = subprocess.check_output(script, text=True, env={**os.environ, "PYTHONUTF8": "1"}).splitlines()
    assert len(lines) == 17
    assert "| 42,143; 43,916 | 42,143; 43,916 |" in lines[2]
