# Each target sets up what it needs in .venv. On Windows, see docs/development.md for the same steps without make.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable
# Nothing is compiled at install, so without a cache each new process would compile PyTorch's sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint benchmarks scorecard

demo: .venv/core.installed
	$(BIN)/relive train CartPole-v1

test: .venv/dev.installed
	$(BIN)/python -m pytest -q --numprocesses auto --dist worksteal

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/benchmarks.installed
	$(BIN)/python benchmarks/speed.py

scorecard: .venv/benchmarks.installed
	$(BIN)/python benchmarks/scorecard/run.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@
