# Every target sets up what it needs, in a virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(wildcard csrc/*)
# One worker for each core and one thread for each worker. A file's tests stay together, since they share fits.
PYTEST := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n logical --dist loadfile

.PHONY: demo test test-slow test-builds lint bench clean

demo: $(VENV)/.installed
	$(BIN)/recurra demo

test: $(VENV)/.installed
	$(PYTEST) -m "not slow and not toolchain"

test-slow: $(VENV)/.installed
	$(PYTEST) -m "slow and not toolchain"

# Installs from a wheel, an sdist and git; the sanitizers; the NEON and AVX-512 builds.
test-builds: $(VENV)/.installed
	$(BIN)/pytest -m toolchain

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.installed
	$(BIN)/pip install --quiet -r benchmarks/requirements.txt -c requirements-dev.txt
	$(BIN)/python benchmarks/layers.py --threads 1
	$(BIN)/python benchmarks/layers.py --threads 2 training inference
	$(BIN)/python benchmarks/short_series.py
	$(BIN)/python benchmarks/forecasting.py
	$(BIN)/python benchmarks/streaming.py
	$(BIN)/python benchmarks/ranks.py
	$(BIN)/python benchmarks/scale.py
	$(PYTHON) -m venv $(VENV)/aeon  # its pins differ from ours
	$(VENV)/aeon/bin/pip install --quiet aeon==1.6.0 torch==2.13.0 .
	$(VENV)/aeon/bin/python benchmarks/sequences.py

clean:
	rm -rf $(VENV) build dist

$(VENV)/.dependencies: requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@

$(VENV)/.installed: $(VENV)/.dependencies $(BUILD_INPUTS)
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
