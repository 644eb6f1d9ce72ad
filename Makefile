PYTHON ?= python3
BIN := .venv/bin
# The folder of Alibaba's "openb" trace, for the packing benchmark, which is left out without it.
TRACE ?=
# Benchmark topics to run; all by default.
TOPICS ?=
# How often the chaos run kills the leader; 50 by default.
KILLS ?=
# The base of the images, if not the Dockerfile's.
BASE ?=

.PHONY: setup demo test lint images bench chaos chromium

setup: .venv/installed
	@$(BIN)/python -m compileall -q src

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/moorage plan -f examples/cluster --now 2026-01-01T12:00:00Z

# Kernels are compiled first, so that the live tests' schedulers only load them.
# Live tests mostly wait, so there are more test processes than a small machine has cores.
test: setup chromium
	$(BIN)/python -c 'from moorage.engine.warmup import warm_up; warm_up()'
	$(BIN)/pytest --numprocesses 3 --dist loadfile

chromium:
	@.ci/install-chromium

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

images:
	.ci/check-images $(BASE)

bench: setup chromium
	$(BIN)/python -m bench $(TOPICS) $(if $(TRACE),--trace $(TRACE))

chaos: setup
	$(BIN)/python -m bench chaos lifetimes $(if $(KILLS),--kills $(KILLS))
