#!/usr/bin/env bash
# Converts the bundled model to MaxText and back, and shows the result.
set -euo pipefail
cd "$(dirname "$0")/.."

out=build/demo
rm -rf "$out"

show() {
  printf '\n$ tensorferry %s\n' "$*"
  build/bin/tensorferry "$@"
}

show convert examples/tiny-qwen3 $out/maxtext
show inspect $out/maxtext
show convert $out/maxtext $out/hf
show inspect $out/hf
