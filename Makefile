PYTHON ?= python3
VENV ?= .venv
# What `make test` installs. With EXTRAS=dev,peers the PyTorch and JAX tests run too.
EXTRAS ?= dev
# How long `make tuning-logs` takes.
TUNING_SECONDS ?= 540

BIN := $(VENV)/bin

.PHONY: demo test lint bench plot tuning-logs

demo: $(VENV)/.has-base
	$(BIN)/python examples/demo.py

test: $(VENV)/.has-$(EXTRAS)
	$(BIN)/python -m pytest -q -n auto -W error::UserWarning

lint: $(VENV)/.has-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-peers
	$(BIN)/tecgen bench

plot: $(VENV)/.has-peers,plot
	$(BIN)/python benchmarks/size_sweep.py docs/speedup.png

tuning-logs: $(VENV)/.has-base
	$(BIN)/python -m tecgen.tuning.shipped --seconds $(TUNING_SECONDS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter base,$*),,[$*])'
	touch $@
