# Each target sets up what it needs in .venv. ARGS passes flags: make run ARGS="--listen 9093".
# PYTHON picks the interpreter that a new .venv is made from.

PYTHON ?= python3 python3.14 python3.13 python3.12 python3.11
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest -n 2 --dist loadgroup --no-loadscope-reorder

.PHONY: run demo test test-all compat lint bench soak simulate fuzz
.DELETE_ON_ERROR:

run: .venv/runtime.stamp
	@exec $(BIN)/ottla serve --http 127.0.0.1:9080 --schema-registry 127.0.0.1:8081 -o console.actions=true $(ARGS)

demo: .venv/spark.stamp
	@exec $(BIN)/python examples/demo.py

# The quick suite. It needs only Python.
test: .venv/dev.stamp
	$(PYTEST) -m "not long" $(ARGS)

test-all: .venv/dev.stamp
	$(PYTEST) $(ARGS)

# BROKER is ottla, kafka, kafka-3.9 or HOST:PORT.
BROKER ?= ottla
compat: .venv/dev.stamp
	$(BIN)/python -m compat_tests.page
	$(PYTEST) compat_tests --broker=$(BROKER) $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/lint-imports harness/imports.toml

bench: .venv/dev.stamp
	$(BIN)/python -m benchmarks $(ARGS)

soak: .venv/dev.stamp
	$(BIN)/python -m compat_tests.soak $(ARGS)

simulate: .venv/dev.stamp
	$(BIN)/python -m tests.simulation $(ARGS)

fuzz: .venv/dev.stamp
	@$(INSTALL) atheris
	$(BIN)/python -m tests.fuzz $(ARGS)

$(BIN)/python:
	@for python in $(PYTHON); do \
	    "$$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || continue; \
	    found=$$python; \
	    "$$python" -c 'import ensurepip, venv' 2>/dev/null || continue; \
	    echo "Creating .venv with $$("$$python" --version)."; \
	    exec "$$python" -m venv --clear .venv; \
	done; \
	if [ -n "$$found" ]; then \
	    echo "$$found cannot create a virtual environment. Install its venv module" \
	        "(on Debian and Ubuntu: apt install python3-venv)." >&2; \
	else \
	    echo "ottla needs Python 3.11 or later, and found none as: $(PYTHON)." \
	        "Install one, or pass PYTHON=/path/to/python." >&2; \
	fi; \
	exit 1

# The kernel is optional, so a build that fails would otherwise leave the old one in use.
.venv/runtime.stamp: $(BIN)/python pyproject.toml setup.py protocol/records/_kernel.c protocol/_codec.c
	@echo "Installing ottla into .venv."
	@rm -f protocol/records/_kernel*.so
	@$(INSTALL) --editable .
	@touch $@

.venv/spark.stamp: .venv/runtime.stamp
	@echo "Installing PySpark into .venv, which is large."
	@$(INSTALL) --editable ".[spark]"
	@touch $@

.venv/dev.stamp: .venv/runtime.stamp
	@echo "Installing the development tools into .venv. They include PySpark, which is large."
	@$(INSTALL) "pip>=25.1"
	@$(INSTALL) --group dev
	@touch $@
