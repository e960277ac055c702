# Each target does its own set-up. Needs Python 3.11 or later; the tests also need Linux and a C compiler.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
SAM := .cache/sam/bin/sam
D3RLPY := .cache/d3rlpy/bin/python
TORCH := torch==2.13.0

.PHONY: install demo test lint build benchmark

install: .venv/installed

demo: .venv/installed
	$(BIN)/wakeline demo

test: .venv/installed-dev $(SAM) .cache/wheels/downloaded
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

build: $(SAM)
	SAM_CLI_TELEMETRY=0 $(SAM) build

benchmark: .venv/installed-dev $(D3RLPY)
	$(BIN)/python benchmarks/update_speed.py --peer-python $(D3RLPY)
	$(BIN)/python benchmarks/pendulum.py
	$(BIN)/python benchmarks/picking.py
	$(BIN)/python benchmarks/verdicts.py
	$(BIN)/python benchmarks/evaluate_time.py

# torch goes first, at the version of the SageMaker image; a bare range would take the newest build.
.venv/torch:
	$(PYTHON) -m venv .venv
	$(PIP) $(TORCH)
	touch $@

.venv/installed: pyproject.toml .venv/torch
	$(PIP) --editable .
	touch $@

# Compiling the SDKs' bytecode takes minutes, and most of it is never imported.
.venv/installed-dev: pyproject.toml .venv/torch
	$(PIP) --no-compile --editable '.[aws,dev]'
	touch $@ .venv/installed

# SAM and d3rlpy pin their dependencies, so each gets an environment of its own.
$(SAM):
	$(PYTHON) -m venv .cache/sam
	.cache/sam/bin/python -m pip install --quiet --no-compile aws-sam-cli==1.170.0

$(D3RLPY):
	$(PYTHON) -m venv .cache/d3rlpy
	$@ -m pip install --quiet $(TORCH)
	$@ -m pip install --quiet d3rlpy==2.8.1

# The tests build the SDK layer with no network, for the Python that runs them.
.cache/wheels/downloaded: layers/sdk/requirements.txt .venv/torch
	PATH="$(CURDIR)/$(BIN):$$PATH" $(MAKE) -C layers/sdk download DEST="$(CURDIR)/.cache/wheels" \
		LAMBDA_PYTHON=$$($(BIN)/python -c 'import sys; print("%d.%d" % sys.version_info[:2])')
	touch $@
