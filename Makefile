# Every target does its own set-up. A fresh machine needs only Python 3.11+, pip, git and make.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

.PHONY: demo test lint lock setup

demo: setup
	$(BIN)/siftloop demo

test: setup
	$(BIN)/pytest -q -n auto --dist worksteal --durations 5

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --group dev \
		pyproject.toml -o requirements.lock

setup: .venv/installed
	@sh scripts/install-bubblewrap

.venv/installed: requirements.lock pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv -r requirements.lock -e .
	@touch $@

# uv makes the environment, because Debian's Python comes without the venv module.
$(UV):
	$(PYTHON) -m pip install --quiet --target .tools uv
