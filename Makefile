PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

# The tests that also run on the newest Python. There, most of them run on `memory://` alone.
CORE_TESTS := tests/codec tests/policy tests/contract tests/threads tests/cli/test_worker.py \
	tests/faults/test_forks.py --ignore tests/contract/test_typing.py
# The tests that also run on the lowest versions. Between them, they use every dependency and extra.
SMOKE_TESTS := tests/lowest tests/postgres/test_transactions.py tests/codec tests/policy tests/engines/test_redis.py tests/engines/test_urls.py \
	$(patsubst %,tests/contract/test_%.py,enqueue limits workflows) \
	$(patsubst %,tests/cli/test_%.py,files serve watching worker) \
	$(patsubst %,tests/web/test_%.py,client system) tests/ingest/test_sinks.py \
	tests/faults/test_shutdown.py::test_reload_follows_edits_and_outlives_a_broken_one \
	$(patsubst %,tests/integrations/test_%.py,fastapi opentelemetry pytest sqlalchemy)

.PHONY: test test-main test-3.14 test-lowest lint docs reference demo bench chaos lock redis postgres mongod chromium firefox nginx promtool

test: lint docs test-main test-3.14 test-lowest

# The contract tests on `memory://` are left to the newest Python.
test-main: $(VENV)/installed redis postgres mongod chromium firefox nginx promtool .venv-3.14/installed
	$(call run_tests,$(VENV),-k "not (contract and memory)")

test-3.14: .venv-3.14/installed redis
	$(call run_tests,.venv-3.14,$(CORE_TESTS) -k "not postgres and (not (sqlite or redis) or async or forks or cli)")

test-lowest: .venv-lowest/installed redis postgres mongod
	$(call run_tests,.venv-lowest,$(SMOKE_TESTS) -k "not memory")

# Runs the tests $(2) in the environment $(1). The source is compiled first, since hundreds of processes import it.
define run_tests
	$(1)/bin/python -m compileall -q src
	PATH="$$PATH:$(abspath $(VENV))/mongo/bin:$(abspath $(VENV))/prometheus/usr/bin" $(1)/bin/pytest -q -n 4 $(2)
endef

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed
	$(BIN)/python -m docsite.stage
	$(BIN)/zensical build --strict --clean
	@echo "To read the site, run: $(BIN)/python -m http.server --bind 127.0.0.1 --directory build/site"

# The tests fail if these pages are out of date.
reference: $(VENV)/installed
	$(BIN)/python -m docsite.reference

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

bench: $(VENV)/installed redis postgres
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(VENV)/installed redis postgres
	$(BIN)/python -m benchmarks.chaos $(ARGS)

lock: $(BIN)/uv
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.lock

redis:
	@command -v redis-server >/dev/null || \
		{ $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq redis-server; }

# The tests start servers of their own.
postgres:
	@ls /usr/lib/postgresql/*/bin/postgres /usr/sbin/pgbouncer >/dev/null 2>&1 || \
		{ command -v postgres && command -v pgbouncer; } >/dev/null || \
		{ $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq postgresql pgbouncer; }

# conda-forge lacks it on some platforms. The MongoDB tests then run on mongomock, and say so.
mongod: $(BIN)/uv
	@command -v mongod >/dev/null || test -e $(VENV)/mongo.tried || \
		{ micromamba create -qy -p $(abspath $(VENV))/mongo -c conda-forge mongodb >/dev/null 2>&1; touch $(VENV)/mongo.tried; }

chromium:
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null || \
		{ $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq --no-install-recommends chromium; }

firefox:
	@command -v firefox-esr >/dev/null || command -v firefox >/dev/null || \
		{ $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq --no-install-recommends firefox-esr; }

nginx:
	@command -v nginx >/dev/null || test -x /usr/sbin/nginx || \
		{ $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq --no-install-recommends nginx; }

# The package is only unpacked, since installing it would start a Prometheus server.
promtool: $(BIN)/uv
	@command -v promtool >/dev/null || test -x $(VENV)/prometheus/usr/bin/promtool || \
		{ $(SUDO) apt-get update -qq && cd $(VENV) && apt-get download -qq prometheus && \
		dpkg -x prometheus_*.deb prometheus && rm prometheus_*.deb; }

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

# Every dependency and extra is at the lowest version that pyproject.toml allows.
.venv-lowest/installed: pyproject.toml | $(BIN)/uv
	$(call make_venv,$(@D),3.12)
	$(BIN)/uv pip install -q --compile-bytecode -p $(@D) --resolution lowest-direct -r pyproject.toml --all-extras
	$(BIN)/uv pip freeze -q -p $(@D) >$(@D)/versions.txt
	$(BIN)/uv pip install -q --compile-bytecode -p $(@D) -c $(@D)/versions.txt --group lowest -e .
	touch $@
