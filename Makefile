PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
MODEL ?= local:smollm2-360m
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python

.PHONY: setup test lint pins

setup: .venv/.all

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.all: pyproject.toml requirements.txt | $(BIN)/uv
	$(INSTALL) --compile-bytecode --requirements requirements.txt --editable .
	touch $@

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pins: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml --output-file requirements.txt
