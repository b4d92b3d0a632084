# Every target makes the virtual environment that it needs: with uv if that is on PATH, and otherwise with pip.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Most of what is installed is never imported, so bytecode is written on first use instead.
unexport PYTHONDONTWRITEBYTECODE
UV ?= $(shell command -v uv)
ifeq ($(UV),)
INSTALL := $(BIN)/python -m pip install --quiet --no-compile
else
INSTALL := $(UV) pip install --quiet --python $(BIN)/python
endif
# A checkout compiles its kernels when it first needs them.
INSTALL := HATCH_BUILD_NO_HOOKS=true $(INSTALL)
# Workers take the tests in the order of tests/conftest.py.
PYTEST := $(BIN)/pytest --dist loadgroup --no-loadscope-reorder

.PHONY: demo kafka-demo jars kernels test test-quick kafka-kills lint bench check-bounds check-install check-floors

demo: $(VENV)/installed-base
	$(BIN)/streambnc demo

# Apache Kafka and Spark's connector, for the tests and the demo. This needs Java and Maven.
jars: $(VENV)/installed-dev
	$(BIN)/python docker/fetch_jars.py

kafka-demo: $(VENV)/installed-dev
	@$(BIN)/python docker/fetch_jars.py --no-spark || true
	$(BIN)/python docker/run_without_docker.py

# Once, and not in each test process.
kernels: $(VENV)/installed-dev
	$(BIN)/streambnc compile

# Three workers keep two cores busy, since the Kafka tests spend much of their time waiting.
test: kernels
	@$(BIN)/python docker/fetch_jars.py || echo "so the Kafka tests fall back on a mock broker, and some are skipped"
	$(PYTEST) --numprocesses 3

test-quick: kernels
	$(PYTEST) --numprocesses auto --maxprocesses 4 -m 'not (java or browser or slow)'

kafka-kills: jars kernels
	STREAMBNC_KILLS=100 $(BIN)/pytest tests/connectors/kafka/test_three_brokers.py -k killed -s

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-dev
	$(BIN)/python benchmarks/speed.py

# An index error in a kernel that another one calls by its address is only printed, so that is made a failure.
check-bounds: $(VENV)/installed-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -m 'not slow' \
		-W error::pytest.PytestUnraisableExceptionWarning tests/counts tests/encoding \
		tests/classifiers/test_posteriors.py tests/classifiers/test_sparse.py tests/classifiers/test_adaptive.py \
		tests/classifiers/test_selective_*.py tests/engine/test_dicts.py tests/engine/test_unlearning.py \
		tests/engine/test_merge.py tests/engine/test_eviction.py tests/inspection/test_reasons.py \
		tests/evaluation/test_figures.py

check-install check-floors: $(VENV)/installed-dev
	PATH="$$PATH:$(CURDIR)/$(BIN)" PYTHON=$(PYTHON) bash .ci/$@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "streambnc needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-base: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/installed-base
