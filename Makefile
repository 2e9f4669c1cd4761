PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PLAIN := .venv-plain
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4

.PHONY: demo test test-all test-slow test-plain lint
.DELETE_ON_ERROR:

demo: $(VENV)/.core
	$(BIN)/argeval demo

test: $(VENV)/.test
	$(PYTEST) -m 'not slow'

test-all: test test-slow

test-slow: $(VENV)/.development
	$(PYTEST) -m slow

# What `pip install .` gives a user today: no extras, and the newest release of every dependency.
test-plain: $(VENV)/.test
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(PLAIN)
	$(BIN)/uv pip install --quiet --upgrade --python $(PLAIN)/bin/python .
	$(PLAIN)/bin/argeval demo

# mypy and import-linter need the package in one piece, as the wheel lays it out.
lint: $(VENV)/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	rm -rf build/lint && mkdir -p build/lint && cp -R harness_ext build/lint
	cp -R metrics tasks templates build/lint/harness_ext
	PYTHONPATH=build/lint $(BIN)/lint-imports --no-cache
	cd build/lint && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p harness_ext

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.core: EXTRAS :=
$(VENV)/.test: EXTRAS := [test]
$(VENV)/.development: EXTRAS := [hf,amr,test,lint]
$(VENV)/.core $(VENV)/.test $(VENV)/.development: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.$(EXTRAS)'
	touch $@
