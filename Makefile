PYTHON ?= python3
VENV ?= .venv
# What `make test` installs. With EXTRAS=dev,peers the PyTorch and JAX tests run too.
EXTRAS ?= dev
# How long `make tuning-logs` takes.
TUNING_SECONDS ?= 540
# How many times more programs `make fuzz` draws than `make test`.
FUZZ_EFFORT ?= 10
# `make test-c` takes one in so many of the ordinary tests.
ONE_IN ?= 1

BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n auto -W error::UserWarning
ON_MOCK_GPU := --mock-gpu --every-case tests/ops tests/autodiff tests/frontend/test_gradients.py \
	$(addprefix tests/test_,$(addsuffix .py,hard_cases nist awkward_matrices)) tests/fuzz \
	$(addprefix tests/programs/test_,$(addsuffix .py,loops derivatives reversal)) \
	tests/programs/test_tables.py::test_a_program_gives_the_interpreters_result \
	$(addprefix tests/python/test_,$(addsuffix .py,programs branches python_loops calls)) \
	$(addprefix tests/numpy_code/test_,$(addsuffix .py,ufuncs user_functions assignment)) \
	$(addprefix tests/numpy_code/test_,$(addsuffix .py,fourier random)) \
	$(addprefix tests/scipy_code/test_,$(addsuffix .py,special linalg solvers examples)) \
	tests/numpy_code/test_functions.py::test_compiled_code_gives_numpys_results

.PHONY: demo test test-all test-gpu test-c rehearse-gpu fuzz lint types docs bench bench-eigen plot tuning-logs

demo: $(VENV)/.has-base
	$(BIN)/python examples/demo.py

test: $(VENV)/.has-$(EXTRAS)
	$(PYTEST)
	$(PYTEST) $(ON_MOCK_GPU) --one-in 48

# Every case of the tests that `make test` samples.
test-all: $(VENV)/.has-$(EXTRAS)
	$(PYTEST) --every-case

test-gpu: $(VENV)/.has-$(EXTRAS)
	$(PYTEST) $(ON_MOCK_GPU)

# The same tests as C source under the sanitizers, and exports on each machine that is installed.
test-c: $(VENV)/.has-$(EXTRAS)
	$(PYTEST) --through-c $(filter-out --mock-gpu,$(ON_MOCK_GPU)) --one-in $(ONE_IN)
	$(PYTEST) --every-case tests/export/test_c_machines.py

# The hardware check, from its bundle to its last line, on the mock GPU.
rehearse-gpu: $(VENV)/.has-dev,peers
	$(BIN)/python tests/cuda/rehearsal.py

fuzz: $(VENV)/.has-$(EXTRAS)
	TECGEN_TEST_SEED=$${TECGEN_TEST_SEED:-$$(date +%s)} TECGEN_FUZZ_EFFORT=$(FUZZ_EFFORT) \
		$(PYTEST) tests/fuzz tests/user_schedules/test_results.py::test_random_schedules

lint: $(VENV)/.has-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The examples, the manual's snippets and the docstrings' examples, checked as a user's code.
types: $(VENV)/.has-dev,peers $(VENV)/.has-types
	$(BIN)/python tests/snippets.py build/snippets
	$(BIN)/mypy --config-file tests/typing/mypy.ini
	$(BIN)/pyright --project tests/typing --pythonpath $(BIN)/python

# The site, in build/site. A broken link fails it.
docs: $(VENV)/.has-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/site

bench: $(VENV)/.has-peers
	$(BIN)/tecgen bench

bench-eigen: $(VENV)/.has-base
	$(BIN)/python benchmarks/against_eigen.py

plot: $(VENV)/.has-peers,plot
	$(BIN)/python benchmarks/size_sweep.py docs/speedup.png

tuning-logs: $(VENV)/.has-base
	$(BIN)/python -m tecgen.tools.tuning.shipped --seconds $(TUNING_SECONDS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter base,$*),,[$*])'
	touch $@
