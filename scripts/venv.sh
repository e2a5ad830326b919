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
pip=(build/venv/bin/python -m pip install --quiet --disable-pip-version-check)
"${pip[@]}" "$(grep ^uv== "$wanted")"
# uv is many times faster, but it carries its own certificates and does not read pip's settings.
if [[ -z ${SSL_CERT_FILE:-} && -f /etc/ssl/certs/ca-certificates.crt ]]; then
  export SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
fi
index=${PIP_INDEX_URL:-$(build/venv/bin/python -m pip config get global.index-url 2>/dev/null || true)}
build/venv/bin/uv pip install --quiet --compile-bytecode --python build/venv/bin/python \
  --requirements "$wanted" ${index:+--default-index "$index"} || "${pip[@]}" --requirement "$wanted"
cp "$wanted" "$installed"
