#!/usr/bin/env bash
# Converts the bundled model both ways, proves the result, then breaks one layer to see it named.
set -euo pipefail
cd "$(dirname "$0")/.."

model=examples/tiny-qwen3
out=build/demo
rm -rf $out

step() { printf '\n== %s\n' "$1"; }
show() {
  printf '$ tensorferry %s\n' "$*"
  build/bin/tensorferry "$@"
}

step "Convert to MaxText"
show convert $model $out/maxtext
show inspect $out/maxtext/0/items

step "Prove it"
show validate $out/maxtext/0/items --reference $model

step "Convert back, and compare with the original"
show convert $out/maxtext/0/items $out/hf
show diff $out/hf $model

step "Swap gate and up in layer 1, as a faulty converter might"
cp -r $model $out/swapped
LC_ALL=C sed -i 's/1\.mlp\.gate_/1.mlp.@/; s/1\.mlp\.up_/1.mlp.gate_/; s/1\.mlp\.@/1.mlp.up_/' \
  $out/swapped/model.safetensors
build/bin/tensorferry convert $out/swapped $out/broken >/dev/null
status=0
show validate $out/broken/0/items --reference $model --report $out/report.html || status=$?
if ((status != 1)); then
  echo "The fault should have been found." >&2
  exit 1
fi

step "The report is $PWD/$out/report.html"
if [[ -t 1 && -n ${DISPLAY:-}${WAYLAND_DISPLAY:-} ]] && command -v xdg-open >/dev/null; then
  xdg-open $out/report.html >/dev/null 2>&1 &
fi
