# Wheels for Lambda's platform, whatever machine builds them. LAMBDA_PYTHON matches Runtime in template.yaml.
LAMBDA_PYTHON ?= 3.12
WHEELS = --quiet --no-deps --only-binary=:all: --python-version $(LAMBDA_PYTHON) \
	--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 --requirement requirements.txt

build-RuntimeLayer:
	python3 -m pip install $(WHEELS) --no-compile --no-warn-conflicts --target "$(ARTIFACTS_DIR)/python"

# For building with no network: point PIP_FIND_LINKS at DEST, and set PIP_NO_INDEX=1.
download:
	python3 -m pip download $(WHEELS) --dest "$(DEST)"
