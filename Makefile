PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# The Kubernetes tests make network namespaces, which an ordinary user can do only inside a user namespace.
ISOLATED := $(if $(filter 0,$(shell id -u)),,unshare --map-root-user --net $(BIN)/python -m tests.services.namespace)

# The tests start hundreds of processes, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-knative test-node test-upgrade quick release bench lint docs stack stack-down

install: .venv/installed

demo: .venv/installed
	$(BIN)/tidebook demo

# The tests mostly wait for real time to pass, so they run several at once even on few cores.
test: .venv/dev-installed
	$(BIN)/python -m tests.services.install
	$(ISOLATED) $(BIN)/python -m pytest --numprocesses 4 --dist worksteal --durations 15 -m "not alone"
	$(ISOLATED) $(BIN)/python -m pytest -m alone

test-knative: .venv/dev-installed
	$(BIN)/python -m tests.services.install
	$(BIN)/python -m tests.services.knative activator autoscaler controller queue
	$(ISOLATED) $(BIN)/python -m pytest tests/knative

test-node: .venv/dev-installed
	$(BIN)/python -m pytest --exitfirst tests/node

test-upgrade: .venv/dev-installed
	$(BIN)/python -m tests.services.install
	$(BIN)/python -m pytest tests/upgrade

quick: .venv/dev-installed
	$(BIN)/python -m pytest --quiet --numprocesses 3 --dist worksteal -m "not slow"

# What an earlier build left in build/ would go into the wheel.
release: .venv/dev-installed
	rm -rf build dist
	$(BIN)/python -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir dist .
	"$$($(BIN)/python -c 'from tests.services import install; print(install.kubernetes())')/helm" package deploy/helm/tidebook --destination dist
	@ls dist

bench: .venv/dev-installed
	$(BIN)/python -m tests.services.knative
	$(ISOLATED) $(BIN)/python -m bench

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev-installed
	$(BIN)/python docs/generate.py

stack: .venv/dev-installed
	@$(BIN)/python -m tests.services.stack up

stack-down: .venv/dev-installed
	@$(BIN)/python -m tests.services.stack down

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Tidebook needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	@touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/installed
