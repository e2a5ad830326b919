# What peer-env.sh, lock.sh and wheel.sh share. They source it from the root of the project.
uv=build/venv/bin/uv

die() {
  echo "$(basename "$0" .sh): $*" >&2
  exit 2
}

# directive KEY FILE prints the words of FILE's "# KEY:" lines, one on a line.
directive() {
  sed -n "s/^# $1: *//p" "$2" | tr ' ' '\n'
}

# Each candidate is run, because pyenv puts a shim on PATH even for a version that is not active.
find_python() {
  local candidate
  for candidate in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python; do
    "$candidate" -c 'import sys; print(sys.executable)' 2>/dev/null && return
  done
  echo "$1" # Given only a version, uv looks further and then downloads one.
}

require_micromamba() {
  command -v micromamba >/dev/null ||
    die "release builds take their toolchain from conda-forge, with micromamba. Install it as" \
      "https://mamba.readthedocs.io describes, or with 'conda install -c conda-forge micromamba'."
}

require_uv() { [[ -x $uv ]] || die "$uv is missing; run 'make venv' first"; }

# uv carries its own certificates, so behind a proxy it fails where pip and apt work.
if [[ -z ${SSL_CERT_FILE:-} && -f /etc/ssl/certs/ca-certificates.crt ]]; then
  export SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
fi
