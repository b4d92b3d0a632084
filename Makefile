# Every target makes the virtual environment that it needs.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Most of what is installed is never imported, so bytecode is written on first use instead of by pip.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo kafka-demo test lint bench check-install clean-kernels

demo: $(VENV)/installed-base
	$(BIN)/streambnc demo

kafka-demo: $(VENV)/installed-dev
	$(BIN)/python docker/run_without_docker.py

test: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-dev
	$(BIN)/python benchmarks/speed.py

check-install:
	PYTHON=$(PYTHON) bash .ci/check-install

clean-kernels:
	find streambnc -name '*.nb[ic]' -delete

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "streambnc needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@ $(VENV)/installed-base
