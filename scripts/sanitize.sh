#!/usr/bin/env bash
# Runs the suite under AddressSanitizer and UBSan, and what uses the executor under
# ThreadSanitizer: `sanitize.sh [address] [thread]`.
set -euo pipefail
cd "$(dirname "$0")/.."

# A report must not pass for one of our exit statuses. One test preloads a library of its own.
export ASAN_OPTIONS=exitcode=99:verify_asan_link_order=0:allocator_may_return_null=1
# Noting where each block was allocated takes a third of the time. Raise this to study a report.
ASAN_OPTIONS+=:malloc_context_size=0
export UBSAN_OPTIONS=exitcode=99:print_stacktrace=1 TSAN_OPTIONS=exitcode=99:halt_on_error=1
export TENSORFERRY_SANITIZED=1 TENSORFERRY_PYTHON=$PWD/build/venv/bin/python
pytest=(build/venv/bin/python -m pytest -q --numprocesses="$(nproc)")

address() {
  local package=$PWD/build/address/package
  scripts/sanitized-build.sh address all tensorferry_tests
  build/address/bin/tensorferry_tests --gtest_brief=1
  (cd python && find tensorferry -name '*.py' -exec cp --parents {} "$package" \;)
  # The C++ library comes along, for the runtime to find its exceptions. Python frees little at exit.
  LD_PRELOAD="$(clang++ -print-file-name="libclang_rt.asan-$(uname -m).so") libstdc++.so.6" \
    ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 PYTHONPATH=$package \
    TENSORFERRY=$PWD/build/address/bin/tensorferry "${pytest[@]}"
}

thread() {
  scripts/sanitized-build.sh thread tensorferry_cli tensorferry_tests
  build/thread/bin/tensorferry_tests --gtest_brief=1
  TENSORFERRY=$PWD/build/thread/bin/tensorferry "${pytest[@]}" \
    tests/*/test_{large_tensors,experts,compare,parts,buckets}.py
}

(($#)) || set -- address thread
for kind; do "$kind"; done
