# Every target makes the virtual environment that it needs.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Most of what is installed is never imported, so bytecode is written on first use instead of by pip.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo kafka-demo jars test kafka-kills lint bench check-install check-floors

demo: $(VENV)/installed-base
	$(BIN)/streambnc demo

# Apache Kafka and Spark's connector, for the tests and the demo. This needs Java and Maven.
jars: $(VENV)/installed-dev
	$(BIN)/python docker/fetch_jars.py

kafka-demo: $(VENV)/installed-dev
	@$(BIN)/python docker/fetch_jars.py --no-spark || true
	$(BIN)/python docker/run_without_docker.py

test: $(VENV)/installed-dev
	@$(BIN)/python docker/fetch_jars.py || echo "so the Kafka tests fall back on a mock broker, and some are skipped"
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

kafka-kills: jars
	STREAMBNC_KILLS=100 $(BIN)/pytest tests/connectors/kafka/test_three_brokers.py -k killed -s

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-dev
	$(BIN)/python benchmarks/speed.py

check-install:
	PYTHON=$(PYTHON) bash .ci/check-install

check-floors:
	PYTHON=$(PYTHON) bash .ci/check-floors

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "streambnc needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@ $(VENV)/installed-base
