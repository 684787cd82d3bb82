PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmarks

demo: .venv/.base
	$(BIN)/mercer demo

# Idle threads must not spin, since the test processes share the cores.
test: .venv/.dev
	OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/.benchmarks
	$(BIN)/python benchmarks/compare.py $(DATA)

.venv/.base: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev .venv/.benchmarks: .venv/.%: .venv/.base
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$*]'
	touch $@
