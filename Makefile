# Every target does its own set-up. It needs Python 3.11 or later, and nothing else.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UV := .tools/bin/uv
READY := $(VENV)/.ready
LOWEST := .venv-lowest
KERNEL := .venv-semantic-kernel
DOCS := .venv-docs

# What leans hardest on libraries: Redis's errors and outages, model servers, the commands, the gateway and traces.
CORE_TESTS := $(addprefix tests/, \
	redis/test_access.py redis/test_error_codes.py redis/test_network.py redis/test_replication.py \
	redis/test_storage.py runtime/test_broker.py runtime/test_codec.py runs/test_first_runs.py \
	models/test_servers.py models/test_failures.py models/test_schemas.py models/test_mcp.py \
	processes/test_run_commands.py web/test_routes.py web/test_serve.py ops/test_settings.py ops/test_traces.py)

# What `make test-shards` repeats in namespaces of several shards.
SHARD_TESTS := $(addprefix tests/, runtime patterns runs workflows web/test_listings.py web/test_tokens.py)

# Semantic Kernel's part of tests/frameworks: the suite that all frameworks share, and its own tests. Then its fixture.
KERNEL_TESTS := $(addprefix tests/frameworks/, \
	test_turns.py test_replies.py test_teams.py test_crashes.py test_semantic_kernel.py) \
	tests/release/test_format_2_adopted.py

# Each gets a page of the site, made from its docstrings.
PUBLIC_MODULES := runtime_core broker_redis orchestrations $(addprefix orchestrations., frameworks testing telemetry)

# Frameworks that people install beside Retinue.
NEIGHBOURS ?= agent-framework crewai semantic-kernel

# Else every process that a test starts would compile its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-shards test-frameworks test-lowest test-real-model check-pins lint format docs chaos bench

demo: $(READY)
	$(BIN)/retinue demo

test: $(READY)
	$(BIN)/pytest -n 3 -m "not real_model and not slow" --ignore tests/frameworks $(ARGS)

test-slow: $(READY)
	$(BIN)/pytest -n 3 -m slow --ignore tests/frameworks $(ARGS)

test-shards: $(READY)
	$(BIN)/pytest -n 3 -m "not real_model" --shards 4 $(SHARD_TESTS) $(ARGS)

test-frameworks: $(READY) $(KERNEL)/.ready
	$(BIN)/pytest -n 3 -m "not real_model" tests/frameworks $(ARGS)
	FRAMEWORK=semantic_kernel $(KERNEL)/bin/pytest -n 3 $(KERNEL_TESTS) $(ARGS)

# One case is left out: before 2.14, pydantic cannot read a stored `complex` back into a strict model.
test-lowest: $(LOWEST)/.ready
	$(LOWEST)/bin/pytest -n 3 -k "not (test_a_field_arrives_as_it_was_sent and complex)" $(CORE_TESTS) $(ARGS)

# Each is first resolved alone, and then held to that version: left free, a resolver goes back in silence.
check-pins: | $(UV)
	@set -e; for name in $(NEIGHBOURS); do \
		pin=$$(echo $$name | $(UV) pip compile --quiet --python $(PYTHON) - | grep "^$${name%%==*}=="); \
		echo $$pin | $(UV) pip compile --quiet --python $(PYTHON) --extra serve --extra telemetry pyproject.toml - >/dev/null; \
		echo "retinue[serve,telemetry] resolves beside $$pin"; \
	done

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

docs: $(DOCS)/.ready
	rm -rf build/pages build/site
	mkdir -p build/pages/python
	cp -R README.md LICENSE docs examples build/pages
	@for name in $(PUBLIC_MODULES); do printf '# %s\n\n::: %s\n' $$name $$name > build/pages/python/$$name.md; done
	PATH="$(abspath $(DOCS))/bin:$$PATH" zensical build --strict --clean
	@echo "To read it: $(PYTHON) -m http.server --bind 127.0.0.1 --directory build/site 8080"

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

$(READY): pyproject.toml | $(UV)
	test -d $(VENV) || $(PYTHON) -m venv --without-pip $(VENV)
	$(UV) pip install --quiet --python $(BIN)/python --editable ".[all]" --group dev --group frameworks
	touch $@

# Without the extra `mcp`, as Semantic Kernel needs an older version of that.
$(KERNEL)/.ready: pyproject.toml | $(UV)
	test -d $(KERNEL) || $(PYTHON) -m venv --without-pip $(KERNEL)
	$(UV) pip install --quiet --python $(KERNEL)/bin/python --editable ".[local,serve,telemetry]" --group dev --group semantic-kernel
	touch $@

# The docstrings are read without importing anything, so Retinue itself is not installed here.
$(DOCS)/.ready: pyproject.toml | $(UV)
	test -d $(DOCS) || $(PYTHON) -m venv --without-pip $(DOCS)
	$(UV) pip install --quiet --python $(DOCS)/bin/python --group docs
	touch $@

# The test tools come first and at their newest, as they have no lower bounds.
$(LOWEST)/.ready: pyproject.toml | $(UV)
	$(PYTHON) -m venv --clear --without-pip $(LOWEST)
	$(UV) pip install --quiet --python $(LOWEST)/bin/python --group dev
	$(UV) pip install --quiet --python $(LOWEST)/bin/python --upgrade --resolution lowest-direct --editable ".[all]"
	touch $@
