# Every target does its own set-up. It needs Python 3.11 or later, and nothing else.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UV := .tools/bin/uv
READY := $(VENV)/.ready

# Else every process that a test starts would compile its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-real-model lint format chaos bench

demo: $(READY)
	$(BIN)/retinue demo

test: $(READY)
	$(BIN)/pytest -n 3 -m "not real_model" $(ARGS)

test-real-model: $(READY)
	$(UV) pip install --quiet --python $(BIN)/python gguf huggingface_hub
	$(BIN)/pytest -m real_model $(ARGS)

chaos: $(READY)
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(READY)
	UV=$(abspath $(UV)) $(BIN)/python -m benchmarks $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

$(READY): pyproject.toml | $(UV)
	test -d $(VENV) || $(PYTHON) -m venv --without-pip $(VENV)
	$(UV) pip install --quiet --python $(BIN)/python --editable ".[all]" --group dev
	touch $@
