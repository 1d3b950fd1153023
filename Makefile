PYTHON ?= python3
BIN := .venv/bin
PIP := bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# Tests and benchmarks start thousands of interpreters, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick lint test-toolchains test-integration test-cluster bench soak

demo: .venv/.core
	$(BIN)/orchestrator demo

# One process more than there are cores uses the time in which another waits.
PYTEST := $(BIN)/pytest -q -n $$(($$(getconf _NPROCESSORS_ONLN) + 1)) --dist worksteal

test: lint
	$(PYTEST)

# The tests that start few processes, or none.
QUICK := model loading reports toolchains agents/backends gate/{blast,judge,rules} \
	{agents/test_{budget,replies,tools},cli/test_{grade,review},golden/test_{grading,python,store},journal/test_journal}.py \
	{gate/test_{parsing,requirements,tool_policy,verdict},gate/checks/test_{compare,plan,protection}}.py \
	{loop/test_{driver,policy,repositories,reviews},runs/test_start,workspace/test_{folders,privacy},test_structure}.py

quick: SHELL := bash
quick: .venv/.dev
	$(PYTEST) $(QUICK:%=tests/%)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-toolchains: .venv/.dev
	tests/toolchains/install.sh
	$(BIN)/pytest -q -n 3 --dist worksteal -m toolchains

# A /tmp/.git that comes and goes while agent CLIs run would look like the root of another test's project.
test-integration: .venv/.dev
	tests/integration/install.sh
	tests/integration/isolated.sh $(BIN)/pytest -q -n 3 --dist worksteal -m integration --basetemp /var/tmp/orchestrator-tests-$$(id -u)
	$(BIN)/pytest -q -n 3 -m packaging tests/test_install.py

test-cluster: .venv/.dev
	tests/cluster/install.sh
	$(BIN)/pytest -q -m cluster

# REPOSITORIES are clones of real projects, on which the features for repositories are also timed.
# DATA is a folder that holds humaneval-replay/ and llmbar-scores/; docs/figures.md describes them.
bench: .venv/.dev .tools/peer/.ready
	.tools/peer/bin/python benchmarks/throughput.py
	.tools/peer/bin/python benchmarks/shares.py
	$(BIN)/python benchmarks/features.py $(REPOSITORIES)
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/repository.py $(REPOSITORIES)
	$(BIN)/python benchmarks/rate_limit.py
	$(BIN)/python benchmarks/table_cost.py
	tests/toolchains/install.sh
	$(BIN)/python benchmarks/suites.py
	$(BIN)/python benchmarks/blast_radius.py
	$(BIN)/python benchmarks/blast_radius.py --language typescript
	$(BIN)/python benchmarks/reply_reader.py
	tests/cluster/install.sh
	$(BIN)/python benchmarks/cluster.py
	$(BIN)/python benchmarks/cluster.py --delay 0 --jobs 16 --rounds 10
ifdef DATA
	$(BIN)/python benchmarks/humaneval.py $(DATA)/humaneval-replay
	$(BIN)/python benchmarks/calibration.py $(DATA)/llmbar-scores
else
	@echo "Left out: HumanEval and calibration, which need DATA=FOLDER."
endif

HISTORIES ?= 2000

soak: .venv/.dev
	rm -rf .tools/soak && mkdir -p .tools/soak
	env -i PATH="$$PATH" HOME="$(CURDIR)/.tools/soak" PYTHONPATH=tests $(BIN)/python -m support.soak .tools/soak 1000
	env -i PATH="$$PATH" HOME="$(CURDIR)/.tools/soak" PYTHONPATH=tests $(BIN)/python -m support.histories $(HISTORIES)
	LANDING_HISTORIES=200 $(BIN)/pytest -q -n auto tests/delivery/test_landing_law.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	.venv/$(PIP) -e .
	touch $@

# The runners' hooks are imported only in the sandbox, where Python cannot save what it compiles.
.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	.venv/$(PIP) -e '.[dev]'
	$(BIN)/python -m compileall -q orchestrator
	touch $@ .venv/.core

# LangGraph has an environment of its own, since it brings a pytest plugin that every check would load.
.tools/peer/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .tools/peer
	.tools/peer/$(PIP) -e . py-spy==0.4.4 langgraph==1.3.6 langgraph-checkpoint==4.4.2 langgraph-checkpoint-sqlite==3.1.2
	touch $@
