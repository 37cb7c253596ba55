"""Each way to install runs the demo outside the checkout. Dependencies are borrowed from this environment."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

pytestmark = pytest.mark.toolchain


@pytest.fixture(scope="module")
def sdist(checkout, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", folder, checkout], check=True
    )
    return next(folder.glob("*.tar.gz"))


def install_and_run_demo(source, folder, **environment):
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    (next(folder.glob("venv/lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    scripts = folder / "venv" / "bin"
    subprocess.run(
        [scripts / "pip", "install", "--no-deps", "--ignore-installed", source],
        check=True,
        env={**os.environ, **environment},
    )
    demo = subprocess.run([scripts / "recurra", "demo"], cwd=folder, capture_output=True, text=True, check=True)
    assert "auto beats seasonal naive" in demo.stdout
    script = "import recurra; print(recurra.__file__, recurra.kernels.info()['backend'])"
    where, backend = subprocess.check_output([scripts / "python", "-c", script], cwd=folder, text=True).split()
    assert Path(where).is_relative_to(folder)
    return backend, demo.stderr


def test_a_wheel_built_from_the_sdist(sdist, tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, sdist], check=True)
    assert install_and_run_demo(next(tmp_path.glob("*.whl")), tmp_path)[0] == "fused"


def test_a_git_url(checkout, need, tmp_path):
    need("git")
    assert install_and_run_demo(f"git+{checkout.as_uri()}", tmp_path)[0] == "fused"


def test_the_sdist_without_a_compiler_still_works_and_says_so(sdist, tmp_path):
    backend, notes = install_and_run_demo(sdist, tmp_path, CXX="/bin/false", CC="/bin/false")
    assert backend == "reference"
    assert "installed without its C++ kernel" in notes
