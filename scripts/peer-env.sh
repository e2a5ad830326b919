#!/usr/bin/env bash
# Makes build/peers/NAME from requirements/NAME.txt, unless it is already up to date.
# A line "# python: 3.12" in that file chooses the interpreter.
set -euo pipefail
cd "$(dirname "$0")/.."

die() {
  echo "peer-env: $*" >&2
  exit 2
}

[[ $# -eq 1 ]] || die "usage: scripts/peer-env.sh maxtext|transformers4|airflow"
name=$1
requirements=requirements/$name.txt
env=build/peers/$name
stamp=$env/requirements.txt
uv=build/venv/bin/uv

[[ $name =~ ^[a-z0-9]+$ && -f $requirements ]] || die "no peer '$name': $requirements is missing"
if cmp -s "$requirements" "$stamp" && [[ -x $env/bin/python ]]; then
  exit 0
fi
[[ -x $uv ]] || die "$uv is missing; run 'make venv' first"

# uv carries its own certificates, so behind a proxy it fails where pip and apt work.
if [[ -z ${SSL_CERT_FILE:-} && -f /etc/ssl/certs/ca-certificates.crt ]]; then
  export SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
fi

# Each candidate is run, because pyenv puts a shim on PATH even for a version that is not active.
find_python() {
  local candidate
  for candidate in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python; do
    "$candidate" -c 'import sys; print(sys.executable)' 2>/dev/null && return
  done
  echo "$1" # Given only a version, uv looks further and then downloads one.
}

version=$(sed -n 's/^# python: *//p' "$requirements")
[[ -n $version ]] || die "$requirements has no '# python: VERSION' line"

echo "peer-env: installing $requirements into $env (several GB the first time)" >&2
rm -rf "$env"
"$uv" venv --quiet --no-project --python "$(find_python "$version")" "$env" ||
  die "'$name' needs Python $version. There is none on PATH or under pyenv, and uv could not" \
    "download one. Install python$version and run this again."
"$uv" pip install --quiet --python "$env/bin/python" --requirements "$requirements"
cp "$requirements" "$stamp" # Last, so that an interrupted install is redone.
