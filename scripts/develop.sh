#!/usr/bin/env bash
# Makes build/venv import the package from python/, and build/ compile its extension from the
# program's own object files. Arguments go to CMake.
set -euo pipefail
cd "$(dirname "$0")/.."

python=$PWD/build/venv/bin/python
packages=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
echo "$PWD/python" >"$packages/tensorferry.pth"
cat >build/venv/bin/tensorferry <<'SCRIPT'
#!/bin/sh
exec "$(dirname "$(readlink -f "$0")")/python" -P -m tensorferry "$@"
SCRIPT
chmod +x build/venv/bin/tensorferry
cmake -S . -B build -G Ninja --log-level=WARNING -DTENSORFERRY_PYTHON="$python" "$@" >/dev/null
