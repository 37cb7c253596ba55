"""What importing a public name costs. The time itself is measured by `benchmarks/importing.py`."""

import gc
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import recurra

# Each is slow to import, and serves only some jobs.
LEFT_OUT = {
    *("scipy.linalg", "scipy.ndimage", "scipy.optimize", "scipy.signal", "scipy.special", "scipy.stats"),
    *("bs4", "joblib", "narwhals", "onnx", "plotly", "pyarrow.parquet", "sklearn", "statsmodels", "torch._dynamo"),
    *("recurra.cli", "recurra.report", "recurra.runtime", "recurra.sequences"),
}


def test_importing_the_forecaster_leaves_out_what_only_some_jobs_need():
    code = "import sys; from recurra import Forecaster; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "recurra.forecasting.forecaster" in loaded
    assert not LEFT_OUT.intersection(loaded)


@pytest.mark.parametrize("collecting", [True, False])
def test_loading_a_name_leaves_the_garbage_collector_as_it_was(collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        assert recurra.__getattr__("InputError").__name__ == "InputError"
        assert not hasattr(recurra, "Forecastor")
        assert gc.isenabled() == collecting
    finally:
        gc.enable()


def test_no_class_name_is_used_twice():
    sources = (file.read_text() for file in (Path(__file__).parents[1] / "src").rglob("*.py"))
    names = Counter(name for source in sources for name in re.findall(r"^class (\w+)", source, re.MULTILINE))
    assert [name for name, count in names.items() if count > 1] == []
