PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CURRENT_ONEDNN := $(abspath $(VENV))/onednn
# The folders are listed too, so that removing a file counts as a change.
KERNEL_SOURCES := $(shell find dnnlfuse/native/source)
# The workers share the cores, so no idle thread may spin for long.
PYTEST := GOMP_SPINCOUNT=300 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal
# Only the modules that get imported are compiled, and once: tests start many processes.
unexport PYTHONDONTWRITEBYTECODE
PIP_INSTALL := $(BIN)/pip install -q --no-compile

.PHONY: demo test test-current-onednn check bench docs wheel

demo: $(VENV)/.runtime
	$(BIN)/dnnlfuse demo

test: check
	$(PYTEST)
	limits=$$($(BIN)/python -m testkit.kernels.instruction_sets) && for limit in $$limits; do \
		echo "With oneDNN held to $$limit:"; ONEDNN_MAX_CPU_ISA=$$limit $(PYTEST) -m int8 || exit; \
	done

# That build needs its own libstdc++, and MXNet would load the system's first.
test-current-onednn: $(VENV)/.test $(CURRENT_ONEDNN)/lib/libdnnl.so.3
	LD_PRELOAD=$(CURRENT_ONEDNN)/lib/libstdc++.so.6 DNNLFUSE_LIBDNNL=$(CURRENT_ONEDNN)/lib/libdnnl.so.3 $(PYTEST) $(ARGS)

check: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.race $(ARGS)

docs: $(VENV)/.test
	$(BIN)/python -m testkit.doc_tables

# It is built from a source archive, with tools of its own, so it neither takes nor touches the checkout's kernels.
# The kernels must share oneDNN's libgomp, and without a patcher auditwheel fails rather than bundle a library.
# It leaves a wheel behind even then, which must not reach dist. oneDNN itself needs glibc 2.27.
wheel: WORK := build/wheel
wheel:
	rm -rf $(WORK) dist/dnnlfuse-*.whl
	$(PYTHON) -m venv $(WORK)/tools
	$(WORK)/tools/bin/pip install -q --no-compile 'auditwheel>=6.8' build 'wheel>=0.40'
	DNNLFUSE_PORTABLE_BUILD=1 $(WORK)/tools/bin/pyproject-build --outdir $(WORK)
	$(WORK)/tools/bin/wheel tags --remove --python-tag py3 --abi-tag none $(WORK)/*.whl
	$(WORK)/tools/bin/auditwheel repair --plat manylinux_2_27_x86_64 --only-plat \
		--exclude libgomp.so.1 --patcher none --wheel-dir $(WORK)/audited $(WORK)/*.whl
	mkdir -p dist
	mv $(WORK)/audited/*.whl dist

# The kernels are optional, so a failed build is no error. It must not leave the older ones in use.
define install
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	rm -f dnnlfuse/native/kernels_*.so
	$(PIP_INSTALL) -e '$(1)'
	touch $(VENV)/.runtime
endef

$(VENV)/.runtime: pyproject.toml setup.py $(KERNEL_SOURCES)
	$(call install,.)

# MXNet declares an old NumPy that it does not need here, so it goes in without its dependencies.
$(VENV)/.test: pyproject.toml setup.py $(KERNEL_SOURCES)
	$(call install,.[test])
	$(PIP_INSTALL) --no-deps mxnet==1.9.1
	$(PIP_INSTALL) --no-deps --upgrade --target $(VENV)/mxnet2 mxnet==2.0.0b1
	touch $@

$(VENV)/.bench: $(VENV)/.test
	$(PIP_INSTALL) -e '.[bench]'
	$(BIN)/pip uninstall -q -y openvino-telemetry
	touch $@

$(CURRENT_ONEDNN)/lib/libdnnl.so.3:
	micromamba create -q -y -p $(CURRENT_ONEDNN) -c conda-forge 'onednn=*=*omp*'
