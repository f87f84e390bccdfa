PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin

.PHONY: demo test test-gpu lint

demo: .venv/base
	$(BIN)/sgtool detect examples/photographer.jpg -o demo.json --overwrite
	$(BIN)/sgtool graph demo.json
	$(BIN)/sgtool graph demo.json -o demo.png --overwrite
	@echo "The picture is in demo.png"

# Many tests start the command line, which is several times slower without cached bytecode.
test: .venv/dev
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist worksteal

test-gpu: .venv/dev
	$(BIN)/pytest -m gpu

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/base: pyproject.toml .python-version
	@$(PYTHON) -c "" 2>/dev/null || { \
		echo "sgtool needs Python $(PYTHON_VERSION), and '$(PYTHON)' does not run. Install it from python.org or with"; \
		echo "'uv python install $(PYTHON_VERSION)', or name its path: make PYTHON=/path/to/python"; exit 1; } >&2
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e .
	touch $@

# sgbench pins an old NumPy but runs on ours. fasttext needs a compiler; its test is skipped without one.
.venv/dev: .venv/base
	$(BIN)/pip install -e ".[dev]"
	$(BIN)/pip install --no-deps sgbench
	-$(BIN)/pip install -e ".[fasttext]"
	touch $@
