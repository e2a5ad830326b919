#!/usr/bin/env bash
# Runs every linter, with warnings as errors. With --fix, only formats.
set -euo pipefail
cd "$(dirname "$0")/.."

mapfile -t cpp < <(find examples include python src tests -name '*.cc' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' | sort)
if [[ ${1:-} == --fix ]]; then
  clang-format -i "${cpp[@]}"
  build/venv/bin/ruff check --quiet --fix-only .
  exec build/venv/bin/ruff format --quiet .
fi

build/venv/bin/python scripts/check_layers.py
clang-format --dry-run --Werror "${cpp[@]}"
build/venv/bin/ruff check .
build/venv/bin/ruff format --check .
build/venv/bin/mypy
printf '%s\n' "${cpp[@]}" | grep '\.cc$' | xargs build/venv/bin/python scripts/tidy.py
echo "The linters found nothing."
