PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint bench generated

demo: $(VENV)/.has-base
	$(BIN)/rnngen demo

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -n auto --dist worksteal

test-slow: $(VENV)/.has-test
	$(BIN)/python -m pytest -n auto --dist worksteal -m slow

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-base
	$(BIN)/python -m benchmarks.kernels $(ARGS)

generated: $(VENV)/.has-base
	for spec in grnn lrnn ofrnn frnn; do $(BIN)/rnngen compile $$spec -o generated || exit; done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter base,$*),,[$*])'
	touch $@
