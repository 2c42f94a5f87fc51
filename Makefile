PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo demo-disaster install test lint docs image e2e cgroup-v2 soak bench bench-growth lock

demo: .venv/installed
	@$(BIN)/python examples/demo.py

demo-disaster: .venv/installed
	@$(BIN)/python examples/disaster.py

install: .venv/installed

test: lint
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes the command and field reference from the code.
docs: .venv/installed
	$(BIN)/python -m tools.reference

# Builds the container image into dist/, with no container engine. PUSH=1 also pushes it.
image: .venv/installed
	$(BIN)/python -m tools.image $(IMAGE) $(if $(PUSH),--push)

e2e: .venv/installed-dev
	$(BIN)/pytest -m e2e --timeout 1800 -n 2 --dist loadfile --no-loadscope-reorder

# Needs root, QEMU and debootstrap.
cgroup-v2: .venv/installed-dev
	$(BIN)/pytest -m qemu tests/real_nodes

SOAK ?= 10m
soak: .venv/installed-dev
	$(BIN)/python -m tests.simulation --soak $(SOAK)

bench: .venv/installed-dev
	@$(BIN)/python -m bench
	@for each in up fence conversion doctor plan restore; do echo; $(BIN)/python -m bench.$$each || exit; done

# Takes about an hour on 2 cores.
bench-growth: .venv/installed-dev
	@$(BIN)/python -m bench.growth

# Needs uv.
LOCK := uv pip compile --quiet pyproject.toml --universal --python-version 3.11 --generate-hashes --no-header --no-annotate
lock:
	$(LOCK) --group build --extra ssh -o requirements.lock
	$(LOCK) --group build --group dev --all-extras -c requirements.lock -o requirements-dev.lock

PIP := $(BIN)/pip install --quiet --disable-pip-version-check

.venv/installed: requirements.lock pyproject.toml
	@echo "Installing capyard into .venv" >&2
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "capyard needs Python 3.11 or later: make PYTHON=...")'
	@$(PYTHON) -m venv .venv
	@$(PIP) --require-hashes -r requirements.lock
	@$(PIP) --no-deps --no-build-isolation --editable .
	@touch $@

.venv/installed-dev: requirements-dev.lock .venv/installed
	@$(PIP) --require-hashes -r requirements-dev.lock
	@touch $@
