#!/usr/bin/env bash
# Renews requirements/NAME.txt, the exact versions of an environment, from requirements/NAME.in.
# Without a NAME, renews them all, as `make lock` does. Comments in NAME.in give what a requirement cannot:
#   "# python: 3.12"   the interpreter
#   "# also for: later" the lock also serves later versions of it
#   "# override: A==1" versions to take, whatever other packages ask for
#   "# without: A B"   packages to leave out, with everything that only they need
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/peer-tools.sh
require_uv

lock() {
  local wishes=requirements/$1.in version pins universal=
  [[ -f $wishes ]] || die "no environment '$1': $wishes is missing"
  version=$(directive python "$wishes")
  [[ -z $(directive "also for" "$wishes") ]] || universal=--universal
  pins=$("$uv" pip compile --quiet $universal --no-header --no-annotate --python "$(find_python "$version")" \
    --overrides <(directive override "$wishes") --excludes <(directive without "$wishes") "$wishes")
  printf '# Written by scripts/lock.sh from %s.\n# python: %s\n%s\n' \
    "$1.in" "$version" "$pins" >"requirements/$1.txt"
}

lock_release() {
  local wishes=requirements/conda/release.in pins
  require_micromamba
  set -f # The wishes have stars.
  pins=$(micromamba create --dry-run --json --yes --prefix build/release/unused --override-channels \
    --channel conda-forge $(grep -v '^#' $wishes) |
    python3 -c 'import json, sys; [print("{name}={version}={build}".format(**package))
for package in json.load(sys.stdin)["actions"]["LINK"]]' | sort)
  printf '# Written by scripts/lock.sh from release.in.\n%s\n' "$pins" >requirements/conda/release.txt
}

[[ $# -gt 0 ]] || set -- $(basename --suffix=.in requirements/*.in) release
for name in "$@"; do
  if [[ $name == release ]]; then lock_release; else lock "$name"; fi
done
