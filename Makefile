# Each target sets up what it needs, in .tools/ and .venv/, from Python 3.11 or newer alone.

PYTHON ?= python3
UV ?= .tools/bin/uv
VENV ?= .venv
MARKS ?= not slow
TESTS ?= tests
BIN := $(VENV)/bin

# Without their bytecode, the many processes that the tests start would each compile all they import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-lowest test-emulator test-gpu gpu-bundle demo lint docs benchmarks environment

test: environment
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m "$(MARKS)" $(TESTS)

# The oldest releases that lect's distributions allow. The test tools are resolved afterwards, as
# they have no lower bounds.
LOWEST ?= .tools/lowest
test-lowest: $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) $(LOWEST)
	$(UV) pip compile --quiet --python $(LOWEST) --resolution lowest-direct \
		pyproject.toml core/pyproject.toml plugins/*/pyproject.toml -o $(LOWEST)/versions.txt
	$(UV) pip install --quiet --python $(LOWEST) -r $(LOWEST)/versions.txt -e . --group dev
	$(LOWEST)/bin/python -m pytest -n 2 --dist loadgroup -m "not slow" $(TESTS)

test-emulator: environment
	LECT_DISABLE_PLUGINS=cpu $(BIN)/python -m pytest -n 2 -p cuda_emulator.plugin \
		--lect-target cuda -m "not cpu" @tests/cuda/op_tests.txt

test-gpu: environment
	$(BIN)/python -m pytest -n auto --require-gpu --lect-target cuda tests/cuda @tests/cuda/op_tests.txt

# For a GPU machine without a network: copy the folder there, and start its `run`.
BUNDLE ?= dist/gpu
BUNDLE_PYTHON ?= 3.12
gpu-bundle: environment $(UV)
	rm -rf $(BUNDLE)/wheels $(BUNDLE)/tests $(BUNDLE)/benchmarks
	for package in core builtin kernel nn-ops integer autodiff cuda torch; do \
		$(UV) build --quiet --wheel --package lect-$$package --out-dir $(BUNDLE)/wheels || exit; done
	$(BIN)/python -m pip download --quiet --no-deps --only-binary :all: --dest $(BUNDLE)/wheels \
		--python-version $(BUNDLE_PYTHON) -r packaging/gpu/requirements.txt
	tar -c --exclude __pycache__ pyproject.toml tests benchmarks -C packaging/gpu run | tar -x -C $(BUNDLE)

demo: environment
	$(BIN)/python examples/demo.py

lint: environment
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: environment
	$(BIN)/lect ops --markdown -o docs/ops.md
	$(BIN)/python packaging/public_api.py page > docs/api.md

benchmarks: GROUPS = --group benchmarks
benchmarks: environment
	$(BIN)/python benchmarks/run.py $(ONLY)

# --inexact keeps what was added by hand, such as torch.
environment: $(UV)
	UV_PROJECT_ENVIRONMENT=$(VENV) $(UV) sync --quiet --inexact $(GROUPS) --python $(PYTHON)

# Debian's Python may lack either venv or pip, so both are tried.
.tools/bin/uv:
	$(PYTHON) -m venv .tools && .tools/bin/pip install --quiet "uv>=0.10" \
		|| { rm -rf .tools && $(PYTHON) -m pip install --quiet --target .tools "uv>=0.10"; }
