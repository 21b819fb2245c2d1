PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo lab test quick test-oldest model-types gpu-check lint format docs gallery results bench artifacts check-wheel check-git

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/workbench audit demo --out runs/demo

lab: $(INSTALLED)
	$(BIN)/workbench lab

# The manual as a site. Open build/docs/index.html.
docs: $(INSTALLED)
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

gallery: $(INSTALLED)
	$(BIN)/python docs/draw_gallery.py

# The tables of soft-token methods in docs/results.md. Give your own data as DATA=path.
DATA ?= demo
results: $(INSTALLED)
	$(BIN)/python -m benchmarks.token_results $(DATA) runs/results

# The tables of docs/performance.md. Run it on an idle machine.
bench: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[bench]"
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.speed.growth
	$(BIN)/python -m benchmarks.speed.large_model

artifacts: $(INSTALLED)
	$(BIN)/python artifacts/build.py

check-wheel check-git:
	PYTHON=$(PYTHON) tests/check_install.sh $(subst check-,,$@)

# Tiny models gain nothing from threads, so two processes of one thread each are faster.
# tests/conftest.py sets the groups.
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup
QUICK := -m "not slow" tests/lm tests/probes tests/formats tests/test_public_api.py \
	tests/analysis/test_audit.py tests/test_docstrings.py tests/store/test_manifest.py \
	tests/data/test_loading.py tests/cli/test_inspect.py tests/viz/test_reports.py

test: lint
	$(PYTEST)

quick: $(INSTALLED)
	$(PYTEST) $(QUICK)

# The quick tests, or those that you give as TESTS=..., on the oldest versions that we support.
OLDEST ?= .venv-oldest
TESTS ?= $(QUICK)
test-oldest: BIN = $(OLDEST)/bin
test-oldest: $(OLDEST)/.installed
	$(PYTEST) $(TESTS)

$(OLDEST)/.installed: pyproject.toml constraints-oldest.txt
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/pip install --constraint constraints-oldest.txt --editable ".[dev]"
	touch $@

# Every causal LM type of Transformers, and the table of docs/models.md.
model-types: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.all_types

# Installs nothing, so it can run offline and on a cluster's own PyTorch: in .venv if that is
# installed, and otherwise in the active environment.
gpu-check:
	$(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
