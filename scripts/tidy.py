"""Runs clang-tidy on C++ sources, in the units that they are compiled in: `tidy.py FILE...`."""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"


@dataclass
class Unit:
    path: Path
    sources: set[Path]
    flags: list[str]


def compiled_units() -> list[Unit]:
    units = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        path, words = Path(entry["file"]).resolve(), shlex.split(entry["command"])
        # The first is the compiler, and clang lacks one of nanobind's flags.
        flags = [w for w in words[1 : words.index("-o")] if not w.startswith("-mtls-dialect")]
        joined = re.findall(r'#include "(.+)"', path.read_text()) if "Unity" in path.parts else []
        sources = {Path(name).resolve() for name in joined or [path]}
        units[path] = Unit(path, sources, [*flags, "-Wno-unknown-warning-option"])
    return sorted(units.values(), key=lambda unit: -len(unit.sources))


def findings(unit: Unit) -> str:
    command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(unit.path)]
    done = subprocess.run([*command, "--", *unit.flags], capture_output=True, text=True)
    return (
        f"{done.stdout}{done.stderr}clang-tidy failed on {unit.path}.\n" if done.returncode else ""
    )


def main() -> int:
    files = {Path(word).resolve() for word in sys.argv[1:]}
    units = [unit for unit in compiled_units() if unit.sources & files]
    for file in sorted(files.difference(*(unit.sources for unit in units))):
        if "cuda" not in file.name:
            sys.exit(f"{file} is not compiled in {BUILD}. Run `make venv`, or add it to the build.")
        print(f"clang-tidy leaves out {file}, which needs the CUDA toolkit.")
    failed = False
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for text in pool.map(findings, units):
            print(text, end="", flush=True)
            failed |= bool(text)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
