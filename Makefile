# Each target sets up what it needs in .venv. On Windows, see docs/dev/development.md for the same steps without make.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable
FLOORS ?= .venv-floors
# Between them they use every core dependency, and no extra.
CORE_TESTS := api/test_training cli/test_cli core/test_kernel_cache core/test_locks engine/test_gpu_flags engine/test_tracing \
	engine/test_updates envs/test_spaces integration/test_package policy/test_export replay/test_priorities replay/test_replay \
	reporting/test_report training/test_checkpoints
# Nothing is compiled at install, so without a cache each new process would compile PyTorch's sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs floors benchmarks scorecard

demo: .venv/core.installed
	$(BIN)/relive train CartPole-v1

test: .venv/dev.installed
	$(BIN)/python -m pytest -q -rfEs --numprocesses auto --dist worksteal

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/docs.installed
	$(BIN)/mkdocs build --strict

floors: $(FLOORS)/installed
	PYTHONPATH=$(CURDIR)/src $(FLOORS)/bin/python -m pytest -q -rfEs $(CORE_TESTS:%=tests/%.py)

benchmarks: .venv/benchmarks.installed .venv/rltools/installed
	$(BIN)/python benchmarks/speed.py --rltools .venv/rltools/bin/python

scorecard: .venv/benchmarks.installed .venv/rltools/installed
	$(BIN)/python benchmarks/scorecard/run.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

# The dev extra holds the docs extra.
.venv/dev.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[dev]"
	touch .venv/docs.installed $@

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@

# RLtools cannot run beside PyTorch. It needs a C++ compiler.
.venv/rltools/installed: | $(BIN)/python
	$(PYTHON) -m venv .venv/rltools
	.venv/rltools/bin/python -m pip install --quiet "rltools[mkl]" gymnasium
	touch $@

$(FLOORS)/installed: pyproject.toml
	$(PYTHON) -m venv $(FLOORS)
	$(PYTHON) -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
		| sed 's/>=/==/' > $(FLOORS)/floors.txt
	$(FLOORS)/bin/python -m pip install --quiet --no-compile --requirement $(FLOORS)/floors.txt --editable . pytest hypothesis
	touch $@
