PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
MODEL ?= local:granite-350m
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: setup demo serve test quick lint bench soak pins

setup: $(VENV)/.all

$(BIN)/uv:
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip --version >/dev/null 2>&1 || $(BIN)/python -m ensurepip >/dev/null
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/.all: pyproject.toml requirements.txt | $(BIN)/uv
	$(INSTALL) --requirements requirements.txt --editable .
	touch $@ $(VENV)/.local $(VENV)/.server

# The demo and the server install only the extras that they use.
$(VENV)/.local: EXTRAS = local
$(VENV)/.server: EXTRAS = local,server,mcp,a2a
$(VENV)/.local $(VENV)/.server: pyproject.toml requirements.txt | $(BIN)/uv
	$(INSTALL) --constraints requirements.txt --editable '.[$(EXTRAS)]'
	touch $@

demo: $(VENV)/.local
	$(BIN)/python examples/hello/demo.py '$(MODEL)'

serve: $(VENV)/.server
	cd examples/support && $(BIN)/sayso serve

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile

quick: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not slow'

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	PATH='$(BIN)':"$$PATH" $(BIN)/python benchmarks/run.py --setup
	$(BIN)/python benchmarks/run.py
	for name in interfaces mcp_call gateway replay conversation many_secrets search server_load postgres many_writers; do \
		echo; $(BIN)/python benchmarks/$$name.py || exit 1; done

soak: setup
	$(BIN)/python -m tests.soak.kills
	$(BIN)/python -m tests.soak.cluster

pins: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml --output-file requirements.txt
