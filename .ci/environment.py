"""Makes a virtual environment that has some other packages than the one that runs this, and borrows the rest from it.

    .venv/bin/python .ci/environment.py FOLDER --oldest      each dependency at its lower bound in pyproject.toml
    .venv/bin/python .ci/environment.py FOLDER -r FILE       or any other arguments of `pip install`

What it borrows includes Recurra itself, the tools for tests, and PyTorch, whose default wheels take several gigabytes.
"""

import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

ADAPTERS = ("fev", "sktime", "statsforecast")  # extras that `make test-adapters` tests, at their lower bounds


def oldest() -> list[str]:
    """The dependencies and the extras, each pinned to its lower bound."""
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    declared = list(project["dependencies"])
    for name, extra in project["optional-dependencies"].items():
        if name not in ADAPTERS:
            declared += extra
    return [each.replace(">=", "==") for each in declared if ">=" in each and not each.startswith("torch>")]


def install(folder: Path, arguments: list[str]) -> None:
    """Install into the environment, which leaves any borrowed copy as it is."""
    pip = [folder / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
    subprocess.run([*pip, *arguments], check=True)


def borrow(folder: Path) -> None:
    """Let the environment see this one's packages, after its own."""
    line = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(line)


folder = Path(sys.argv[1])
if sys.argv[2:] == ["--oldest"]:
    venv.create(folder, clear=True, with_pip=True, symlinks=True)
    install(folder, oldest())  # first, so that old packages get dependencies that suit them
    borrow(folder)
else:
    venv.create(folder, clear=True, symlinks=True)
    borrow(folder)  # first, so that only what differs is installed
    install(folder, sys.argv[2:])
