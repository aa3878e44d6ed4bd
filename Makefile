# Each target sets up what it needs, in .tools/ and .venv/, from Python 3.11 or newer alone.

PYTHON ?= python3
UV ?= .tools/bin/uv
VENV ?= .venv
MARKS ?= not slow
BIN := $(VENV)/bin

# Without their bytecode, the many processes that the tests start would each compile all they import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test demo lint docs benchmarks environment

test: environment
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m "$(MARKS)"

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
