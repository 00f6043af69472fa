PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test check bench docs

demo: $(VENV)/.runtime
	$(BIN)/dnnlfuse demo

test: check
	$(BIN)/pytest -q
	ONEDNN_MAX_CPU_ISA=AVX2 $(BIN)/pytest -q -m int8
	ONEDNN_MAX_CPU_ISA=AVX512_CORE $(BIN)/pytest -q -m int8

check: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.race $(ARGS)

docs: $(VENV)/.test
	$(BIN)/python -m testkit.doc_tables

$(VENV)/.runtime: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

# MXNet declares an old NumPy that it does not need here, so it goes in without its dependencies.
$(VENV)/.test: $(VENV)/.runtime
	$(BIN)/pip install -q -e '.[test]'
	$(BIN)/pip install -q --no-deps mxnet==1.9.1
	touch $@

$(VENV)/.bench: $(VENV)/.test
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/pip uninstall -q -y openvino-telemetry
	touch $@
