# A thin front on CMake. Each target sets up what it needs.
PYTHON := build/venv/bin/python

.PHONY: build venv demo test lint format faults interop bench clean

build:
	@scripts/system-packages.sh build
	@cmake -S . -B build -G Ninja --log-level=WARNING $(CMAKE_FLAGS) >/dev/null
	@cmake --build build

venv:
	@scripts/system-packages.sh build
	@scripts/system-packages.sh python
	@scripts/venv.sh
	@scripts/develop.sh $(CMAKE_FLAGS)
	@cmake --build build

demo: build
	@scripts/demo.sh

test: build venv
	@cmake --build build --target tensorferry_tests
	build/bin/tensorferry_tests --gtest_brief=1
	$(PYTHON) -m pytest -q tests/python

lint: build venv
	@scripts/system-packages.sh lint
	@scripts/lint.sh

format: venv
	@scripts/system-packages.sh lint
	@scripts/lint.sh --fix

faults: build venv
	$(PYTHON) -m faults

interop: build venv
	@scripts/peer-env.sh maxtext
	@scripts/peer-env.sh transformers4
	$(PYTHON) -m pytest tests/interop

bench: build venv
	@scripts/system-packages.sh bench
	@scripts/peer-env.sh maxtext
	$(PYTHON) -m bench $(BENCH)

clean:
	rm -rf build
