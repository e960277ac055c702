# Each target does its own set-up. Needs Python 3.11 or later; the tests also need Linux and a C compiler.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
SAM := .cache/sam/bin/sam
FLATLAND := .cache/flatland/bin
PEERS := .cache/jax-corl/installed .cache/d3rlpy/installed .cache/rllib/installed .cache/sb3/installed .cache/industrial/installed
PEERS += .cache/mpc/installed .cache/tennessee/installed
jax-corl_REQUIREMENT := jax flax optax distrax omegaconf pydantic tqdm gymnasium
d3rlpy_REQUIREMENT := d3rlpy==2.8.1 onnx
rllib_REQUIREMENT := 'ray[rllib]==2.61.*'
sb3_REQUIREMENT := stable-baselines3
TORCH := torch==2.13.0
# The pip that comes with Python 3.11 takes several times as long to resolve these.
environment = $(PYTHON) -m venv $(1) && $(1)/bin/python -m pip install --quiet --upgrade pip
THIS_PYTHON = $(shell $(PYTHON) -c "import sys; print(*sys.version_info[:2], sep='.')")
LACKS := from importlib.metadata import distributions as found; pins = open('training_src/requirements.txt').readlines()[2:]; \
	pins += 'pytest iniconfig pluggy pygments packaging hypothesis sortedcontainers psutil'.split(); \
	print(*(pin.strip() for pin in pins if not any(found(name=pin.partition('==')[0]))))
HAS_LOCAL_MODE := import moto, sagemaker_pytorch_container, socket; socket.create_server(('127.0.0.1', 0))

# Most packages are installed without bytecode. Where this is set, each of the tests' processes would compile them anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo flatland test-setup test test-flatland test-slow lint build peers speed gpu benchmark

install: .venv/installed

# Local mode needs the training toolkit, which needs Linux and a C compiler.
demo: .venv/installed
	-$(MAKE) .venv/installed-aws
	@if $(BIN)/python -c "$(HAS_LOCAL_MODE)" 2>/dev/null; then $(BIN)/wakeline demo --service; \
	else echo "Local mode cannot run here, so this is the demo without the service."; $(BIN)/wakeline demo; fi

flatland: .cache/flatland/installed
	$(FLATLAND)/wakeline train examples/flatland/job.toml --out runs/flatland

test-setup: .venv/installed-dev .cache/wheels/downloaded

test: test-setup
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup

test-flatland: .cache/flatland/installed
	$(FLATLAND)/python -m pytest tests/simulators/test_railway.py

test-slow: test-setup
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo --cache-dir .cache/imports

build: $(SAM)
	SAM_CLI_TELEMETRY=0 $(SAM) build

peers: $(PEERS)

speed: .venv/installed $(PEERS)
	$(BIN)/python benchmarks/update_speed.py

# PYTHON needs torch and numpy. What else it lacks goes into a folder, and not into its environment.
gpu: export PYTHONPATH := training_src:layers/core:tests:tests/compute:.cache/gpu
gpu:
	$(PYTHON) -m unittest test_fast_modes.TestOnGpu
	$(PYTHON) benchmarks/update_speed.py --device cuda
	lacks=$$($(PYTHON) -c "$(LACKS)"); [ -z "$$lacks" ] || $(PYTHON) -m pip install --no-deps --target .cache/gpu $$lacks
	$(PYTHON) -m pytest -m slow tests/cloud/test_every_job.py

benchmark: .venv/installed-dev .cache/flatland/installed speed
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/time_to_policy.py
	$(BIN)/python benchmarks/online_speed.py
	$(BIN)/python benchmarks/warm_start.py
	$(BIN)/python benchmarks/cartpole.py
	$(BIN)/python benchmarks/execution_speed.py
	$(BIN)/python benchmarks/execution.py
	$(FLATLAND)/python benchmarks/railway.py
	$(BIN)/python benchmarks/pendulum.py
	$(BIN)/python benchmarks/loops.py --d3rlpy
	$(BIN)/python benchmarks/loops.py --week
	$(BIN)/python benchmarks/loop_verdicts.py
	$(BIN)/python benchmarks/harm.py
	$(BIN)/python benchmarks/site_survey.py
	$(BIN)/python benchmarks/tennessee.py
	$(BIN)/python benchmarks/peltier.py
	$(BIN)/python benchmarks/industrial.py
	$(BIN)/python benchmarks/limits.py --mpc
	$(BIN)/python benchmarks/mixed.py
	$(BIN)/python benchmarks/local_service.py
	$(BIN)/python benchmarks/watching.py
	$(BIN)/python benchmarks/picking.py
	$(BIN)/python benchmarks/verdicts.py
	$(BIN)/python benchmarks/evaluate_time.py
	$(BIN)/python benchmarks/large_log.py
	LAMBDA_PYTHON=$(THIS_PYTHON) $(MAKE) build
	$(BIN)/python benchmarks/serving.py

# torch goes first, at the version of the SageMaker image; a bare range would take the newest build.
.venv/torch:
	$(call environment,.venv)
	$(PIP) $(TORCH)
	touch $@

.venv/installed: pyproject.toml .venv/torch
	$(PIP) --editable .
	touch $@

# Compiling the SDKs' bytecode takes minutes, and most of it is never imported.
.venv/installed-aws: pyproject.toml .venv/installed
	$(PIP) --no-compile --editable '.[aws]'
	touch $@

.venv/installed-dev: pyproject.toml training_src/requirements.txt .venv/torch
	$(PIP) --no-compile --constraint training_src/requirements.txt --editable '.[aws,opcua,ray,dev]'
	touch $@ .venv/installed .venv/installed-aws

# SAM, Flatland and the peers pin their dependencies, so each gets an environment of its own.
$(SAM):
	$(call environment,.cache/sam)
	.cache/sam/bin/python -m pip install --quiet --no-compile aws-sam-cli==1.170.0

.cache/flatland/installed: pyproject.toml
	$(call environment,.cache/flatland)
	$(FLATLAND)/python -m pip install --quiet --no-compile $(TORCH)
	$(FLATLAND)/python -m pip install --quiet --no-compile --editable '.[flatland]' hypothesis pytest
	touch $@

# Its simulator needs only NumPy. What it declares beyond that is for a Gym wrapper.
.cache/industrial/installed: .venv/torch
	$(PIP) --no-deps --target .cache/industrial industrial-benchmark-python==2.0
	touch $@

.cache/tennessee/installed: .venv/installed-dev
	$(PIP) --no-deps --target .cache/tennessee tep-studio==0.2.0
	touch $@

.cache/mpc/installed: .venv/installed-dev
	$(PIP) --no-deps --target .cache/mpc casadi==3.8.2 do_mpc==5.1.2
	touch $@

.cache/%/installed:
	$(call environment,.cache/$*)
	.cache/$*/bin/python -m pip install --quiet $(TORCH)
	.cache/$*/bin/python -m pip install --quiet $($*_REQUIREMENT)
	touch $@

# The tests build the layers with no network, for the Python that runs them.
.cache/wheels/downloaded: layers/sdk/requirements.txt layers/runtime/requirements.txt $(SAM)
	for layer in sdk runtime; do \
		PATH="$(CURDIR)/.cache/sam/bin:$$PATH" $(MAKE) -C layers/$$layer download DEST="$(CURDIR)/.cache/wheels" \
			LAMBDA_PYTHON=$(THIS_PYTHON) || exit 1; \
	done
	touch $@
