# Each target creates .venv and installs what it needs. Only Python 3.11 or later, pip and make are assumed.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 8

.PHONY: help demo test test-peers lint bench fuzz
# Two installs into one environment must not overlap.
.NOTPARALLEL:

help:
	@echo "make demo        train a network on handwritten digits, and fit an ODE"
	@echo "make test        run the tests that need neither JAX nor PyTorch"
	@echo "make test-peers  install JAX and PyTorch, and run the tests that compare against them"
	@echo "make lint        check style, types and the layers of imports"
	@echo "make bench       time tracejit beside its peers (ARGS='softmax --engines tracejit,jax')"
	@echo "make fuzz        compare 5,000 random compiled programs with the interpreter"

demo: .venv/installed-demo
	$(BIN)/python examples/digits.py
	$(BIN)/python examples/fit_ode.py

test: .venv/installed-test
	$(PYTEST) --ignore=tests/peers $(ARGS)

test-peers: .venv/installed-test .venv/installed-peers
	$(PYTEST) tests/peers $(ARGS)

lint: .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-peers
	$(BIN)/python benchmarks/run.py $(ARGS)

fuzz: .venv/installed-test
	$(BIN)/python -m tests.fuzz --programs 5000 $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# One stamp for each extra in pyproject.toml.
.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
