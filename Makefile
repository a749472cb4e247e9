PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: test lint demo bench chaos lock redis mongod chromium

test: lint redis mongod chromium .venv-3.14/installed
	$(BIN)/python -m compileall -q src  # hundreds of test processes import it
	PATH="$$PATH:$(abspath $(VENV))/mongo/bin" $(BIN)/pytest -q -n 3

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(VENV)/installed
	$(BIN)/python -m examples.index_stdlib enqueue
	$(BIN)/treadle worker examples.index_stdlib:app --burst --processes 2 --concurrency 1 --log-level warning
	$(BIN)/treadle queues examples.index_stdlib:app
	$(BIN)/python -m examples.index_stdlib report
	@if [ -t 0 ] && [ -t 1 ]; then \
		echo "Open the link below for the dashboard. Ctrl-C ends the demo."; \
		$(BIN)/treadle serve examples.index_stdlib:app --port 0; \
	else \
		echo "Dashboard: run $(BIN)/treadle serve examples.index_stdlib:app and open the link that it prints, on http://127.0.0.1:8379"; \
	fi

bench: $(VENV)/installed redis
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(VENV)/installed redis
	$(BIN)/python -m benchmarks.chaos $(ARGS)

lock: $(BIN)/uv
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.lock

redis:
	@command -v redis-server >/dev/null || \
		{ $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq redis-server; }

# conda-forge lacks it on some platforms. The MongoDB tests then run on mongomock, and say so.
mongod: $(BIN)/uv
	@command -v mongod >/dev/null || test -e $(VENV)/mongo.tried || \
		{ micromamba create -qy -p $(abspath $(VENV))/mongo -c conda-forge mongodb >/dev/null 2>&1; touch $(VENV)/mongo.tried; }

chromium:
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null || \
		{ $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq chromium; }

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q uv

$(VENV)/installed: $(BIN)/uv pyproject.toml requirements.lock
	$(BIN)/uv pip install -q --compile-bytecode -p $(VENV) -r requirements.lock -e .
	touch $@

# Makes the environment $(1) on Python $(2): one on the PATH or in pyenv, or else conda-forge's.
define make_venv
	rm -rf $(1)
	PYENV_VERSION=$(2) $(BIN)/uv venv -q --no-project --no-python-downloads -p $(2) $(1) 2>/dev/null || { \
		$(BIN)/uv run -q --no-project -p $(VENV) --with py-rattler==0.28.0 \
			tests/integrations/fetch_python.py $(2) $(CURDIR)/.venv-python/$(2) && \
		$(BIN)/uv venv -q --no-project -p .venv-python/$(2)/bin/python $(1); }
endef

.venv-3.14/installed: pyproject.toml requirements.lock | $(BIN)/uv
	$(call make_venv,$(@D),3.14)
	$(BIN)/uv pip install -q --compile-bytecode -p $(@D) -r requirements.lock -e .
	touch $@

# Every dependency and extra is at the lowest version that pyproject.toml allows. Django 6 needs Python 3.12.
.venv-lowest/installed: pyproject.toml | $(BIN)/uv
	$(call make_venv,$(@D),3.12)
	$(BIN)/uv pip install -q --compile-bytecode -p $(@D) --resolution lowest-direct -r pyproject.toml --all-extras
	$(BIN)/uv pip install -q -p $(@D) --no-deps -e .
	touch $@
