# Needs only Python 3.11 or later. PYTHON picks the interpreter, and VENV where its packages go.
PYTHON ?= python3
VENV ?= .venv
DBOS_VENV ?= $(VENV)-dbos
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --disable-pip-version-check
SUITE := $(BIN)/python -m tests.support.suite $(PYTEST_ARGS) --
BENCH := $(BIN)/python -m pytest --quiet --capture=no

.PHONY: help install bytecode run serve test test-quick test-matrix test-firefox test-runs chaos bench bench-capacity bench-growth bench-admin bench-rate-limits bench-queue bench-schedules bench-soak bench-state bench-takeover bench-telemetry lint
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-16s %s\n", $$1, $$2}' Makefile

run: $(VENV)/demo-installed ## Serve the demo on PORT (8000), with the model in AGENTS_MODEL or a tiny local one
	@exec $(BIN)/python manage.py demo

serve: ## Serve it as in production: Daphne, a Celery worker and beat, on DATABASE_URL and REDIS_URL
	@: "$${DATABASE_URL:?set it to postgres://user:password@host/name}" "$${REDIS_URL:?set it to redis://host:6379/0}"
	@exec $(MAKE) run

test: $(VENV)/dev-installed ## Run each test once, on the database that it is about
	@$(SUITE) sqlite="own_database" postgres="own_database"

test-quick: $(VENV)/dev-installed ## The same without the slow ones
	@$(SUITE) sqlite="own_database and not slow" postgres="own_database and not slow"

test-matrix: ## Run the rest: both databases, Python 3.11 (Django 5.2), 3.12 and 3.13 (Django 6.0), and packaging
	@$(MAKE) python/3.11/test-runs RUNS='sqlite="not own_database and not postgres" postgres="not own_database and not slow"'
	@$(MAKE) python/3.12/test-runs RUNS='postgres='
	@$(MAKE) python/3.13/test-runs RUNS='sqlite="not postgres"'
	@$(MAKE) python/3.13/test-firefox

test-firefox: $(VENV)/dev-installed ## Run the widget's main tests in Firefox, as test-matrix does
	TEST_FSYNC=off $(BIN)/python -m pytest --quiet tests/browser/in_firefox.py

# `make python/3.12/lint` runs a target on that Python. PYENV_VERSION lets pyenv find one that is not selected.
python/%:
	@$(MAKE) $(*F) PYTHON="env PYENV_VERSION=$(*D) python$(*D)" VENV=.venv-$(*D)

install: $(VENV)/dev-installed

# Compiles what the tests import, which each of their processes would do for itself if it may not write bytecode.
bytecode: install
	-@env -u PYTHONDONTWRITEBYTECODE $(BIN)/python -m pytest --collect-only >/dev/null

test-runs: $(VENV)/dev-installed
	@$(SUITE) $(RUNS)

chaos: $(VENV)/dev-installed ## Kill, freeze and cut off real processes under load, and check that nothing is lost
	TEST_DATABASE=$${TEST_DATABASE:-postgres} CHAOS_TURNS=$${CHAOS_TURNS:-5000} CHAOS_FAULTS=$${CHAOS_FAULTS:-200} \
		$(BENCH) tests/chaos/test_run.py tests/chaos/mutations.py

bench-admin: $(VENV)/dev-installed ## Time each admin page with 1,000,000 messages (TEST_DATABASE picks the runner mode)
	$(BENCH) benchmarks/admin_pages.py

bench: $(VENV)/dev-installed benchmarks/node/node_modules ## Time this package beside Cloudflare's runtime, in both runner modes
	TEST_DATABASE=sqlite $(BENCH) benchmarks/side_by_side.py
	TEST_DATABASE=postgres $(BENCH) benchmarks/side_by_side.py

bench-capacity: $(VENV)/dev-installed benchmarks/node/node_modules ## Time many streams, idle sockets and growth
	TEST_DATABASE=postgres $(BENCH) benchmarks/capacity.py

bench-growth: $(VENV)/dev-installed ## Compare costs at a size and at ten times that size (TEST_DATABASE picks the runner mode)
	$(BENCH) benchmarks/growth.py

bench-rate-limits: $(VENV)/dev-installed ## Run 5,000 digests and live chats against a provider's rate limit (DIGESTS and LIMIT size it)
	TEST_DATABASE=$${TEST_DATABASE:-postgres} $(BENCH) benchmarks/rate_limits.py

bench-queue: $(VENV)/dev-installed $(DBOS_VENV)/installed ## Time background work beside DBOS and the release, and an idle site
	TEST_DATABASE=postgres DBOS_PYTHON=$(DBOS_VENV)/bin/python $(BENCH) benchmarks/queues/throughput.py benchmarks/queues/fairness.py

bench-schedules: $(VENV)/dev-installed ## Time a live chat while 10,000 schedules fall due (TEST_DATABASE picks the runner mode)
	$(BENCH) benchmarks/crowd_of_schedules.py

bench-soak: $(VENV)/dev-installed ## Watch threads, connections and memory under steady work (PYTHON and VENV pick the Python)
	$(BENCH) benchmarks/soak.py

bench-state: $(VENV)/dev-installed ## Time the Chat SDK state adapter beside the SDK's own, on PostgreSQL
	TEST_DATABASE=postgres $(BENCH) benchmarks/chat_state.py

bench-telemetry: $(VENV)/dev-installed ## Measure the CPU that OpenTelemetry adds to a turn
	$(BENCH) benchmarks/telemetry.py

bench-takeover: $(VENV)/dev-installed ## Time how soon a killed runner's turn streams again (TEST_DATABASE picks the runner mode)
	$(BENCH) benchmarks/takeover.py

lint: $(VENV)/dev-installed ## Check style, types and the direction of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks/node/node_modules: benchmarks/node/package-lock.json | $(VENV)/dev-installed
	$(BIN)/python -m tests.support.node benchmarks/node

$(DBOS_VENV)/installed: benchmarks/queues/requirements.txt | $(BIN)/pip
	$(BIN)/python -m venv $(DBOS_VENV)
	$(DBOS_VENV)/bin/python -m pip install --disable-pip-version-check -r $<
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON.")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/demo-installed: requirements.txt pyproject.toml | $(BIN)/pip
	$(PIP) -r requirements.txt
	@touch $@

$(VENV)/dev-installed: requirements-dev.txt $(VENV)/demo-installed
	$(PIP) -r requirements-dev.txt
	@touch $@
