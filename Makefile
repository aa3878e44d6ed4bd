# Each target sets up what it needs, in .tools/ and .venv/, from Python 3.11 or newer alone.

PYTHON ?= python3
UV ?= .tools/bin/uv
VENV ?= .venv
MARKS ?= not slow
BIN := $(VENV)/bin

# Without their bytecode, the many processes that the tests start would each compile all they import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-emulator test-gpu demo lint docs benchmarks environment

test: environment
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m "$(MARKS)"

OP_TESTS := tests/nn_ops tests/kernel/test_formulas.py tests/integer/test_quantization.py \
	tests/integer/test_outside_type.py

test-emulator: environment
	$(BIN)/python -m pytest -n 2 -p cuda_emulator.plugin --lect-target cuda -k "not cpu" $(OP_TESTS)

# The first line fails, with the reason, where the tests would fall back on the emulator.
test-gpu: environment
	$(BIN)/python -c "import lect_cuda; print(lect_cuda.to_device([1]))"
	$(BIN)/python -m pytest --lect-target cuda tests/cuda $(OP_TESTS)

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
