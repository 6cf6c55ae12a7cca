PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench tools

demo: tools
	$(BIN)/python examples/demo.py
	$(BIN)/opvet run examples/test_diagonal_op.py
	$(BIN)/opvet catalog --frameworks torch -k softmax
	$(BIN)/opvet kernel examples/ascend/test_add.cpp -k BeforeReview; test $$? = 1
	$(BIN)/opvet kernel examples/ascend/test_add.cpp -k AfterReview
	$(BIN)/opvet audit examples/ascend/test_add.cpp
	cd examples/diff && ../../$(BIN)/opvet diff .

test: tools
	$(BIN)/python -m pytest -q -n 2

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
