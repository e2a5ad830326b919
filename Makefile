# A thin front on CMake. Each target sets up what it needs.
PYTHON := build/venv/bin/python
# Python must be free to cache bytecode, or every process compiles its imports anew.
unexport PYTHONDONTWRITEBYTECODE
# With relative paths, ccache serves the wheel and other installs from the objects of build/.
export CCACHE_BASEDIR ?= $(CURDIR)

.PHONY: build venv wheel lock demo test lint format faults fuzz sanitize interop install-test bench clean

build:
	@scripts/system-packages.sh build
	@cmake -S . -B build -G Ninja --log-level=WARNING $(CMAKE_FLAGS) >/dev/null
	@cmake --build build

# Also builds the program, and the package's extension from the same object files.
venv:
	@scripts/system-packages.sh build
	@scripts/system-packages.sh python
	@scripts/venv.sh
	@scripts/develop.sh $(CMAKE_FLAGS)
	@cmake --build build

wheel:
	@scripts/system-packages.sh wheel
	@scripts/wheel.sh

lock:
	@scripts/venv.sh
	@scripts/lock.sh $(LOCK)

demo: build
	@scripts/demo.sh

test: venv
	@cmake --build build --target tensorferry_tests
	build/bin/tensorferry_tests --gtest_brief=1
	$(PYTHON) -m pytest -q --numprocesses=$$(nproc) --maxprocesses=8

lint: venv
	@scripts/system-packages.sh lint
	@scripts/lint.sh

format:
	@scripts/system-packages.sh python
	@scripts/venv.sh
	@scripts/system-packages.sh lint
	@scripts/lint.sh --fix

faults: venv
	$(PYTHON) -m faults
	$(PYTHON) -m faults.rollout
	$(PYTHON) -m faults.sync
	$(PYTHON) -m faults.deltas

fuzz: venv
	@scripts/system-packages.sh sanitize
	@scripts/sanitized-build.sh address tensorferry_fuzz
	$(PYTHON) tests/fuzz/run.py $(FUZZ)

sanitize: venv
	@scripts/system-packages.sh sanitize
	@scripts/sanitize.sh $(SANITIZE)

interop: venv
	@scripts/peer-env.sh maxtext
	@scripts/peer-env.sh transformers4
	@scripts/peer-env.sh vllm
	@scripts/peer-env.sh airflow
	@scripts/peer-env.sh airflow211
	@scripts/peer-env.sh airflow32
	@scripts/build-wheel.sh build/peers/maxtext/bin/python build/peer-wheel/maxtext
	@scripts/build-wheel.sh build/peers/vllm/bin/python build/peer-wheel/vllm
	$(PYTHON) -m pytest tests/interop

install-test: venv wheel
	@scripts/system-packages.sh install-test
	$(PYTHON) -m pytest tests/install

bench: venv
	@scripts/system-packages.sh bench
	@scripts/peer-env.sh maxtext
	@scripts/peer-env.sh llmcompressor
	@scripts/peer-env.sh vllm
	$(PYTHON) -m bench $(BENCH)

clean:
	rm -rf build dist python/tensorferry/_core python/tensorferry/*.so
