"""Gathers the licences of what a release file carries from other projects."""

import json
from pathlib import Path
from typing import Any

FILE = "THIRD-PARTY-LICENSES.txt"
HEADER_ONLY = ("cli11", "nlohmann_json")
NOT_FROM_CONDA = """\
These are also compiled in:
  MaxText's presets and settings, and XLA's FFI headers: Apache-2.0
  nanobind: BSD-3-Clause
  protozero: BSD-2-Clause
  robin-map: MIT
"""


def license_files(package: dict[str, Any], prefix: Path) -> list[Path]:
    """GCC's libraries install theirs. The others leave them in micromamba's cache."""
    installed = [prefix / name for name in package["files"] if name.startswith("share/licenses/")]
    cached = Path(package["link"]["source"], "info/licenses").rglob("*")
    files = sorted(file for file in (*installed, *cached) if file.is_file())
    if not files:
        raise SystemExit(f"{package['name']}'s licence is gone. Remove {prefix}, and build again.")
    return files


def write_licenses(libraries: list[Path], prefix: Path, folder: Path) -> None:
    real = [(prefix / "lib" / library.name).resolve() for library in libraries]
    carried = {f"lib/{file.name}" for file in real}
    parts = [NOT_FROM_CONDA]
    for record in sorted(prefix.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if package["name"] in HEADER_ONLY or carried & set(package["files"]):
            parts.append(f"==== {package['name']} {package['version']}: {package['license']}\n")
            parts += [file.read_text(errors="replace") for file in license_files(package, prefix)]
    (folder / FILE).write_text("\n".join(parts))
