#!/usr/bin/env bash
# Makes build/venv, unless it already matches the requirements.
set -euo pipefail
cd "$(dirname "$0")/.."

wanted=requirements/test.txt
installed=build/venv/requirements.txt
cmp -s "$wanted" "$installed" && exit 0

if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  echo "The tests need Python 3.11 or later as python3, because Orbax does." >&2
  exit 3
fi
echo "Installing the Python test libraries in build/venv." >&2
python3 -m venv build/venv
build/venv/bin/python -m pip install --quiet --requirement "$wanted"
cp "$wanted" "$installed"
