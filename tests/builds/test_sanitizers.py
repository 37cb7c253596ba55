"""The kernel's property tests, on a build with AddressSanitizer and UBSan."""

import os
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.toolchain, pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's runtime")]

# An editable install puts a finder in front that would lead back to the ordinary build.
RUN = """
import sys, pytest
sys.meta_path[:] = [finder for finder in sys.meta_path if "recurra" not in type(finder).__module__]
from recurra.kernels import _core
assert _core.__file__.startswith(sys.argv[1]), _core.__file__
names = "properties", "dropout", "dense", "filters", "shapelets", "pooling", "windows"
files = [f"tests/kernels/test_{name}.py" for name in names]
sys.exit(pytest.main(["-q", "-s", "-p", "no:cacheprovider", *files]))
"""


def test_no_bad_access_or_undefined_behaviour(checkout, need, tmp_path):
    need("g++")
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        tmp_path,
        checkout,
    ]
    subprocess.run([*install, "-Ccmake.define.RECURRA_SANITIZE=ON"], check=True, env={**os.environ, "CXX": "g++"})
    assert b"__asan_report" in next(tmp_path.glob("recurra/kernels/_core*.so")).read_bytes()
    runtimes = (
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    environment = {
        **os.environ,
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONPATH": str(tmp_path),
    }
    result = subprocess.run(
        [sys.executable, "-c", RUN, tmp_path], cwd=checkout, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[:5000]
