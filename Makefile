# The first Python here that is new enough.
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11 python3.15; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11, 4))' 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin

.PHONY: demo install test lint

demo: install
	$(BIN)/cachetool demo --report

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(or $(PYTHON),$(error cachetool needs Python 3.11.4 or later. Name yours with PYTHON=)) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@ .venv/installed
