PYTHON ?= python3
VENV ?= .venv
BENCH_VENV ?= .venv-bench
BIN := $(VENV)/bin

.PHONY: demo test lint bench chaos soak

demo: $(VENV)/.demo
	@$(BIN)/python -m examples.fastapi_app

test: $(VENV)/.dev
	$(BIN)/pytest -n 3 $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(BENCH_VENV)/.peers
	$(BENCH_VENV)/bin/python -m benchmarks $(ARGS)

chaos: $(VENV)/.dev
	$(BIN)/python -m chaos $(ARGS)

soak: $(VENV)/.dev
	$(BIN)/python -m chaos.soak $(ARGS)

# Dependency groups need pip 25.1.
%/pyvenv.cfg:
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet 'pip>=25.1'

$(VENV)/.demo: $(VENV)/pyvenv.cfg pyproject.toml
	$(BIN)/python -m pip install --quiet --editable . --group demo
	@touch $@

$(VENV)/.dev: $(VENV)/pyvenv.cfg pyproject.toml
	$(BIN)/python -m pip install --quiet --editable '.[all]' --group dev
	@touch $@

$(BENCH_VENV)/.peers: $(BENCH_VENV)/pyvenv.cfg pyproject.toml benchmarks/requirements.txt
	$(BENCH_VENV)/bin/python -m pip install --quiet --editable '.[all]' -r benchmarks/requirements.txt
	$(BENCH_VENV)/bin/python -m pip install --quiet --no-warn-conflicts pgqueuer==1.6.0
	@touch $@
