"""The docs' snippets and the examples run, and so do those of the last release."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from samples import long_table, waves
from scipy.io import wavfile
from tutorial import GUIDES

import recurra as rc

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RELEASE = "b38dfdc"
RELEASED_TOPICS = [
    "data",
    "forecasting",
    "layers",
    "production",
    "reports",
    "scaling",
    "sequences",
]  # those with snippets


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def pages_with(language):
    """The guides, the developer's example and the pages that need other libraries have tests of their own."""
    apart = (*GUIDES, "development.md", "adapters.md", "translations.md")
    pages = (page for page in PAGES if page.name not in apart)
    return [pytest.param(page, id=page.name) for page in pages if blocks(page.read_text(), language)]


def run_snippets(text):
    names = {}
    exec("\n".join(blocks(text, "python")), names)
    assert {"rc", "nn"} & set(names)


def run_commands(text, run):
    commands = [line for block in blocks(text, "sh") for line in block.splitlines() if ".csv" in line]
    assert commands
    for command in commands:
        result = run(command.removeprefix("recurra "))
        assert result.code == 0, result.err


def released(path):
    """A file as it was released."""
    git = shutil.which("git")
    shown = git and subprocess.run([git, "show", f"{RELEASE}:{path}"], cwd=ROOT, capture_output=True, encoding="utf-8")
    if not shown or shown.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs git, and commit {RELEASE} in the history")
    return shown.stdout


@pytest.fixture
def sales(run):
    """The very files that the docs tell their reader to write."""
    assert run("samples").code == 0


@pytest.fixture
def released_sales(sales):
    """That release's snippet on rare classes needs readings that differ by more than the sample's do."""
    long_table(*waves(24)).to_csv("motions.csv", index=False)


@pytest.mark.slow
@pytest.mark.parametrize("page", pages_with("python"))
def test_python_snippets(page, sales):
    run_snippets(page.read_text())


@pytest.mark.slow
@pytest.mark.parametrize("page", pages_with("sh"))
def test_commands(page, sales, run):
    run_commands(page.read_text(), run)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["README.md", *(f"docs/{topic}.md" for topic in RELEASED_TOPICS)])
def test_released_snippets(path, released_sales):
    run_snippets(released(path))


@pytest.mark.slow
@pytest.mark.parametrize("path", ["README.md", "docs/command-line.md", "docs/reports.md"])
def test_released_commands(path, sales, run):
    run_commands(released(path), run)


@pytest.mark.parametrize("name", rc.__all__)
def test_the_reference_has_every_name_with_its_arguments(name):
    listed = re.search(rf"`{name}(?:\((.*?)\))?` ", (ROOT / "docs" / "api.md").read_text())
    assert listed
    if listed[1]:
        found = re.findall(r"(?:^|, )\**([A-Za-z_]+)", re.sub(r"\(.*?\)", "", listed[1]))
        assert found == list(inspect.signature(getattr(rc, name)).parameters)


def anchors(page):
    """Those that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_their_anchors(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in re.findall(r"\]\(([^):]+)\)", page.read_text()) if not leads_somewhere(link)] == []


@pytest.fixture(params=["current", "released"])
def example(request, tmp_path):
    """Gives the path of an example."""

    def example(name):
        if request.param == "current":
            return ROOT / "examples" / name
        (tmp_path / name).write_text(released(f"examples/{name}"), encoding="utf-8")
        return tmp_path / name

    return example


@pytest.mark.slow
def test_the_textbook_example(example, cta):
    script = [sys.executable, example("textbook.py"), cta, "4"]
    lines = subprocess.check_output(script, text=True, env={**os.environ, "PYTHONUTF8": "1"}).splitlines()
    assert len(lines) == 17
    assert "| 42,143; 43,916 | 42,143; 43,916 |" in lines[2]


@pytest.mark.slow
def test_the_wavenet_example(example, shared, tmp_path):
    script = [sys.executable, example("wavenet.py"), shared / "fsdd", tmp_path / "a.wav"]
    out = subprocess.check_output([*script, "--steps", "12", "--seconds", "0.02"], text=True)
    first, last = map(float, re.findall(r"([\d.]+) bits", out))
    rate, sound = wavfile.read(tmp_path / "a.wav")
    assert (last < first, rate, len(sound), sound.std() > 0) == (True, 8000, 160, True)
