#!/usr/bin/env bash
# Builds targets with Clang's sanitizers: `sanitized-build.sh address|thread TARGET...`.
# The fuzzers and the suite share build/address.
set -euo pipefail
cd "$(dirname "$0")/.."

sanitizers=$1
[[ $1 == address ]] && sanitizers=address,undefined,fuzzer-no-link
cmake -S . -B "build/$1" -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++ \
  -DTENSORFERRY_SANITIZE="$sanitizers" -DTENSORFERRY_PYTHON="$PWD/build/venv/bin/python" >/dev/null
cmake --build "build/$1" --target "${@:2}"
