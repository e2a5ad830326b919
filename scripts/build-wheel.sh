#!/usr/bin/env bash
# build-wheel.sh PYTHON FOLDER leaves in FOLDER a wheel for that interpreter and this machine.
set -euo pipefail
cd "$(dirname "$0")/.."

# With the compiler and flags of build/, and a folder as deep, ccache has the library's objects already.
cached() { sed -n "s/^$1:[A-Z]*=//p" build/CMakeCache.txt; }
werror=$(cached TENSORFERRY_WERROR)
CXX=$(cached CMAKE_CXX_COMPILER)
export CXX
scratch=$(mktemp -d .wheel-XXXXXX)
trap 'rm -rf "$scratch"' EXIT
rm -rf "$2"
build/venv/bin/python -m pip --python "$1" wheel --quiet --disable-pip-version-check --no-deps \
  --config-settings build-dir="$scratch" --config-settings cmake.define.TENSORFERRY_WERROR="$werror" \
  --wheel-dir "$2" .
