PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo setup test lint calibrate bench check-install check-timm check-triton check-device clean

demo: .venv/.runtime
	$(BIN)/antivenom demo

setup: .venv/.development

test: setup
	$(BIN)/pytest -q

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

calibrate: setup
	$(BIN)/pytest -q -m slow

bench: setup
	$(INSTALL) --editable '.[bench]'
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/run.py --compile
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/attacks.py
	$(BIN)/python benchmarks/serving.py

check-install: setup
	bash .ci/check-install

check-timm: setup
	bash .ci/check-timm

check-triton: setup
	bash .ci/check-triton

check-device: setup
	$(BIN)/pytest -q -p support.simulated_device tests/devices

# Numba does not notice when a kernel's helpers change in another file.
clean:
	find src -name '*.nb[ic]' -delete

.venv/.runtime: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON.")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/.development: .venv/.runtime
	$(INSTALL) --editable '.[dev]'
	touch $@
