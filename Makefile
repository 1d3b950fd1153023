PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# Tests and benchmarks start thousands of interpreters, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint test-integration test-cluster bench soak

demo: .venv/.core
	$(BIN)/orchestrator demo

test: lint
	$(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-integration: .venv/.dev
	tests/integration/install.sh
	tests/integration/isolated.sh $(BIN)/pytest -q -n 2 -m integration
	$(BIN)/pytest -q -n 2 -m packaging

test-cluster: .venv/.dev
	tests/cluster/install.sh
	$(BIN)/pytest -q -m cluster

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e '.[$*]'
	touch $@ .venv/.core
