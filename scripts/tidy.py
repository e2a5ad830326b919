"""Runs clang-tidy on C++ sources: `scripts/tidy.py FILE...`.

Nearly all of its time goes on the standard headers, so sources are checked in batches, joined end
to end. A batch that fails, for a finding or because two files use one name, is halved until single
files are left. Only what a single file gives is reported.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
BATCH_FILES = 16

# A macro or a using-declaration would reach into the files that follow.
LEAKS = re.compile(r"^\s*#\s*(define|undef)\b|^using [\w:]+;", re.MULTILINE)
LOCAL_PART = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.MULTILINE | re.DOTALL)
DECLARED = re.compile(
    r"^(?:(?:class|struct|enum class|using) (\w+)|\w[^(={\n]*[ &*](\w+)(?:\(| =| ?\{|;))",
    re.MULTILINE,
)


def names_in(text: str) -> set[str]:
    return {first or second for first, second in DECLARED.findall(text)}


@dataclass
class Batch:
    flags: list[str]
    is_open: bool
    files: list[Path] = field(default_factory=list)
    local_names: set[str] = field(default_factory=set)
    visible_names: set[str] = field(default_factory=set)


def compile_flags() -> dict[Path, list[str]]:
    flags = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        # The first is the compiler, and clang lacks one of nanobind's flags.
        kept = [w for w in words[1 : words.index("-o")] if not w.startswith("-mtls-dialect")]
        flags[Path(entry["file"]).resolve()] = [*kept, "-Wno-unknown-warning-option"]
    return flags


def names_seen_by(file: Path, known: dict[Path, set[str]]) -> set[str]:
    """Those that the file and our headers in it declare."""
    if file not in known:
        text = file.read_text()
        known[file] = names_in(text)
        for header in re.findall(r'^#include "(.+)"', text, re.MULTILINE):
            for folder in (file.parent, ROOT / "src", ROOT / "python"):
                if (folder / header).is_file():
                    known[file] |= names_seen_by(folder / header, known)
    return known[file]


def make_batches(files: list[Path]) -> list[Batch]:
    flags, batches = compile_flags(), list[Batch]()
    known: dict[Path, set[str]] = {}
    for file in files:
        if file not in flags and "cuda" in file.name:
            print(f"clang-tidy leaves out {file}, which needs the CUDA toolkit.")
            continue
        if file not in flags:
            sys.exit(f"{file} is not compiled in {BUILD}. Run `make venv`, or add it to the build.")
        text = file.read_text()
        local, visible = names_in("\n".join(LOCAL_PART.findall(text))), names_seen_by(file, known)
        own = Batch(flags[file], is_open=not LEAKS.search(text))
        fitting = (
            batch
            for batch in batches
            if own.is_open
            and batch.is_open
            and batch.flags == own.flags
            and len(batch.files) < BATCH_FILES
            and not (local & batch.visible_names or visible & batch.local_names)
        )
        batch = next(fitting, own)
        if batch is own:
            batches.append(own)
        batch.files.append(file)
        batch.local_names |= local
        batch.visible_names |= visible
    return sorted(batches, key=lambda batch: -len(batch.files))


def findings(files: list[Path], flags: list[str]) -> str:
    with tempfile.NamedTemporaryFile("w", suffix=".cc", dir=BUILD) as joined:
        joined.write("\n".join(file.read_text() for file in files))
        joined.flush()
        source = files[0] if len(files) == 1 else joined.name
        folders = [f"-iquote{folder}" for folder in sorted({file.parent for file in files})]
        command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(source)]
        done = subprocess.run([*command, "--", *flags, *folders], capture_output=True, text=True)
    if done.returncode == 0:
        return ""
    if len(files) == 1:
        return f"{done.stdout}{done.stderr}clang-tidy failed on {source}.\n"
    reason = next((line for line in done.stdout.splitlines() if "error: " in line), "")
    print(
        f"clang-tidy splits a batch of {len(files)}: {reason.partition('error: ')[2]}", flush=True
    )
    half = len(files) // 2
    return findings(files[:half], flags) + findings(files[half:], flags)


def main() -> int:
    batches = make_batches([Path(word).resolve() for word in sys.argv[1:]])
    failed = False
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for text in pool.map(lambda batch: findings(batch.files, batch.flags), batches):
            print(text, end="", flush=True)
            failed |= bool(text)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
