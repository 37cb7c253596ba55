# Every target sets up what it needs, in a virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(wildcard csrc/*)
# One worker for each core and one thread for each worker. A file's tests stay together, since they share fits.
PYTEST := pytest -n logical --dist loadfile
test test-slow test-oldest test-adapters: export OMP_NUM_THREADS := 1
test test-slow test-oldest test-adapters: export MKL_NUM_THREADS := 1
test test-slow test-oldest test-adapters: export OPENBLAS_NUM_THREADS := 1

# The tests of the code that leans most on other libraries.
OLDEST_TESTS := tests/cli tests/data tests/runtime tests/service $(wildcard tests/io tests/*/test_contract.py tests/report/test_figures.py)

.PHONY: demo test test-slow test-builds test-oldest test-adapters lint bench clean

demo: $(VENV)/.package
	$(BIN)/recurra demo

test: $(VENV)/.tools
	$(BIN)/$(PYTEST) -m "not slow and not toolchain"

test-slow: $(VENV)/.tools
	$(BIN)/$(PYTEST) -m "slow and not toolchain"

# Installs from a wheel, an sdist and git; the sanitizers; the NEON and AVX-512 builds.
test-builds: $(VENV)/.tools
	$(BIN)/pytest -m toolchain

# Some quick tests, with each dependency but PyTorch at the oldest version that pyproject.toml allows.
test-oldest: $(VENV)/.tools
	$(BIN)/python .ci/environment.py $(VENV)/oldest --oldest
	$(VENV)/oldest/bin/python -m $(PYTEST) $(OLDEST_TESTS) -m "not slow"

# sktime, statsforecast, fev and MLflow. All but sktime are in an environment of their own, with an older pandas.
test-adapters: $(VENV)/.tools
	$(BIN)/pytest tests/adapters/test_sktime.py
	$(BIN)/python .ci/environment.py $(VENV)/adapters -r .ci/adapters_requirements.txt
	$(VENV)/adapters/bin/python -m $(PYTEST) $(filter-out %/test_sktime.py,$(wildcard tests/adapters/test_*.py))

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.tools
	$(BIN)/pip install --quiet -r benchmarks/requirements.txt -c requirements-dev.txt
	$(BIN)/python benchmarks/layers.py --threads 1
	$(BIN)/python benchmarks/layers.py --threads 2 training inference
	$(BIN)/python benchmarks/short_series.py
	$(BIN)/python benchmarks/forecasting.py
	$(BIN)/python benchmarks/whole_jobs.py
	$(BIN)/python benchmarks/streaming.py
	$(BIN)/python benchmarks/serving.py
	$(BIN)/python benchmarks/importing.py
	$(BIN)/python benchmarks/gaps_and_incidents.py
	$(BIN)/python benchmarks/stock_outs.py
	$(BIN)/python benchmarks/sensors.py
	$(BIN)/python benchmarks/ranks.py
	$(BIN)/python benchmarks/scale.py
	$(PYTHON) -m venv $(VENV)/peers  # statsforecast needs an older pandas
	$(VENV)/peers/bin/pip install --quiet -r benchmarks/forecasting_requirements.txt .
	$(VENV)/peers/bin/python benchmarks/suite.py
	$(BIN)/python benchmarks/planning.py --peers $(VENV)/peers/bin/python
	$(PYTHON) -m venv $(VENV)/aeon  # its pins differ from ours
	$(VENV)/aeon/bin/pip install --quiet aeon==1.6.0 torch==2.13.0 .
	$(VENV)/aeon/bin/python benchmarks/sequences.py

clean:
	rm -rf $(VENV) build dist

# Recurra and what it needs to run, at the pinned versions.
$(VENV)/.package: requirements-dev.txt $(BUILD_INPUTS)
	$(PYTHON) -m venv $(VENV)
	PIP_CONSTRAINT=requirements-dev.txt $(BIN)/pip install --quiet --editable .
	touch $@

# The extras, and the tools for tests and lint.
$(VENV)/.tools: $(VENV)/.package
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@
