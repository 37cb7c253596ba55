"""Makes a virtual environment with the oldest version of each dependency that pyproject.toml allows.

    .venv/bin/python .ci/oldest_environment.py FOLDER

The rest is borrowed from the environment that runs this: Recurra itself, the tools for tests, and PyTorch, whose
default wheels take several gigabytes.
"""

import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
declared = [*project["dependencies"], *(each for extra in project["optional-dependencies"].values() for each in extra)]
oldest = [each.replace(">=", "==") for each in declared if ">=" in each and not each.startswith("torch>")]

folder = Path(sys.argv[1])
venv.create(folder, clear=True, with_pip=True, symlinks=True)
subprocess.run(
    [folder / "bin" / "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:", *oldest], check=True
)
borrow = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
(next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(borrow)
