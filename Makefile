PYTHON ?= python$(file < .python-version)
BIN := $(CURDIR)/.venv/bin
demo test quick lint: export PATH := $(BIN):$(PATH)

.PHONY: demo test quick lint gpu-check

demo: .venv/installed  ## train on rendered heads; needs no data or weights
	$(BIN)/python jobs/train.py demo --out runs/demo

test: .venv/installed  ## in two processes, whose threads must not spin on each other's core
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --durations 15

quick: .venv/installed  ## the tests that start no cluster, compiler or browser
	$(BIN)/pytest -m "not slow"

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check:  ## in the machine's own Python (3.12 or later), with pytest and the core's dependencies
	python3 -m benchmarks.gpu_check

.venv/installed: .python-version pyproject.toml requirements.txt requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
