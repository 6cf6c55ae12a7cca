PYTHON ?= python3
BIN := .venv/bin
LOWEST := build/lowest
# Tests that need no framework.
SMOKE := tests/test_smoke.py tests/test_settings.py tests/runner/test_like_pytest.py \
	tests/cli/test_reports.py tests/report/test_stored.py \
	tests/native tests/ascend/test_kernel.py tests/sweep/test_kernels.py

# The tests start Python hundreds of times, and each would otherwise compile opvet again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test slow pinned lowest lint bench tools

demo: tools
	$(BIN)/python examples/demo.py
	$(BIN)/opvet run examples/test_diagonal_op.py
	$(BIN)/opvet catalog --frameworks torch -k softmax
	$(BIN)/opvet kernel examples/ascend/test_add.cpp -k BeforeReview; test $$? = 1
	$(BIN)/opvet kernel examples/ascend/test_add.cpp -k AfterReview
	$(BIN)/opvet audit examples/ascend/test_add.cpp
	$(BIN)/opvet kernel examples/ascend/test_add.cpp --fix build/test_add.patch --ref numpy:add
	$(BIN)/opvet kernel examples/ascend/square
	$(BIN)/opvet kernel examples/ascend/square --sweep -k float32; test $$? = 1
	cd examples/diff && ../../$(BIN)/opvet diff .

test: tools
	$(BIN)/python -m pytest -q -n 2 -m "not slow"

# The tests that take longest. CI runs them too.
slow: tools
	$(BIN)/python -m pytest -q -n 2 -m slow

# The findings on the catalogue, the held-out set and OpInfo, against those in tests/pinned.
pinned: .venv/installed
	$(BIN)/python tests/pinned/pins.py --quick

# Every dependency at its declared lower bound, in an environment of its own.
lowest: tools $(LOWEST)/installed
	$(LOWEST)/bin/python -m pytest -q -n 2 $(SMOKE)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python benchmarks/speed.py

# A compiler, lld and GoogleTest, from the system's package manager.
tools: .venv/installed
	@install="$$($(BIN)/opvet doctor --command)"; \
	if [ -z "$$install" ]; then :; \
	elif [ "$$(id -u)" = 0 ] || sudo -n true 2>/dev/null; then echo "$$install"; sh -c "$$install"; \
	else echo "Some C++ tools are missing. To install them, run:"; echo "  $$install"; fi

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

$(LOWEST)/installed: pyproject.toml .ci/lowest.py
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) .ci/lowest.py > $(LOWEST)/requirements.txt
	$(LOWEST)/bin/python -m pip install --quiet -r $(LOWEST)/requirements.txt --editable . hypothesis
	touch $@
