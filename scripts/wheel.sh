#!/usr/bin/env bash
# Builds dist/tensorferry-*.whl, with every library that it needs inside, bar the system's own.
set -euo pipefail
cd "$(dirname "$0")/.."

export PATH=$PWD/build/venv/bin:$PATH
python -m pip install --quiet --disable-pip-version-check --requirement requirements/wheel.txt
scripts/build-wheel.sh build/venv/bin/python build/wheel
rm -f dist/tensorferry-*.whl
auditwheel repair --wheel-dir dist build/wheel/*.whl
