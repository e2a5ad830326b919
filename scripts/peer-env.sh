#!/usr/bin/env bash
# Makes build/peers/NAME from the lock requirements/NAME.txt, unless it is already up to date.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/peer-tools.sh
require_uv

[[ $# -eq 1 ]] || die "usage: scripts/peer-env.sh maxtext|transformers4|vllm|llmcompressor|airflow|airflow211|airflow32"
name=$1
lock=requirements/$name.txt
env=build/peers/$name
stamp=$env/requirements.txt

[[ $name =~ ^[a-z0-9]+$ && -f requirements/$name.in ]] || die "no peer '$name' in requirements/"
[[ -f $lock ]] || die "$lock is missing; run 'scripts/lock.sh $name'"

install() {
  local version
  version=$(directive python "$lock")
  [[ -n $version ]] || die "$lock has no '# python: VERSION' line"

  echo "peer-env: installing $lock into $env (several GB the first time)" >&2
  rm -rf "$env"
  "$uv" venv --quiet --no-project --python "$(find_python "$version")" "$env" ||
    die "'$name' needs Python $version. There is none on PATH or under pyenv, and uv could not" \
      "download one. Install python$version and run this again."
  # The lock is the whole set. Following requirements would bring back what it leaves out.
  "$uv" pip install --quiet --no-deps --python "$env/bin/python" --requirements "$lock"
  cp "$lock" "$stamp" # Last, so that an interrupted install is redone.
}

if ! cmp -s "$lock" "$stamp" || [[ ! -x $env/bin/python ]]; then
  install
fi

packages=$(echo "$env"/lib/python*/site-packages)
cp scripts/peer_startup.py "$packages"
echo "import peer_startup" >"$packages/peer_startup.pth"
