"""The entries that the conversion suites share: the floors, and tensorferry itself."""

import subprocess
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import verify
from bench.race import Entry, Targets
from bench.workspace import CORES, MIB, PROGRAM, Workspace

DEFAULT_MEMORY_MIB = 1024
OVERHEAD_MIB = 64
ONE_PASS_RATIO = 1.15
TWO_PASS_RATIO = 1.8
DEFAULT_PEAK_RSS = (DEFAULT_MEMORY_MIB + OVERHEAD_MIB) * MIB
READING = Targets(floor_ratio=1.3, peak_rss=DEFAULT_PEAK_RSS)


def copy_floor(workspace: Workspace, model: Path) -> Entry:
    # Where the file system can share blocks, a plain cp would write nothing.
    probe = workspace.folder / "reflink-probe"
    clone: list[str | Path] = ["cp", "--reflink=always", model / "config.json", probe]
    can_clone = subprocess.run(clone, capture_output=True).returncode == 0
    probe.unlink(missing_ok=True)
    options = ["--reflink=never"] if can_clone else []
    return Entry("Floor: `cp`", ["cp", "-r", *options, model, workspace.output], [model])


def zstd_floor(workspace: Workspace, frames: Path, size: int) -> Entry:
    # One process per core with an equal share. A process per file would raise the floor.
    shares: list[list[Path]] = [[] for _ in range(CORES)]
    sizes = {path: path.stat().st_size for path in frames.iterdir()}
    for path in sorted(sizes, key=sizes.__getitem__, reverse=True):
        min(shares, key=lambda share: sum(sizes[p] for p in share)).append(path)
    lines = "\n".join(" ".join(path.name for path in share) for share in shares if share)
    script = (
        'mkdir "$2" && cd "$1" && '
        f'echo "$3" | xargs -P {CORES} -L 1 zstd -d -q --no-sparse --output-dir-flat "$2"'
    )
    command: list[str | Path] = ["sh", "-c", script, "sh", frames, workspace.output, lines]
    return Entry("Floor: parallel `zstd -d`", command, [frames], partial(verify.decoded, size))


def read_floor(folders: Sequence[Path]) -> Entry:
    return Entry("Floor: read and decode", ["sh", "bench/peers/read_files.sh", *folders], folders)


def tensorferry(
    workspace: Workspace,
    source: Path,
    check: Callable[[Path], None],
    targets: Targets,
    *,
    options: Sequence[str] = (),
    model: str | None = None,
    memory_mib: int | None = None,
) -> Entry:
    """`tensorferry convert`, which is held to its memory bound besides any other targets."""
    shown = [*options, *(["--memory", f"{memory_mib}MiB"] if memory_mib else [])]
    preset = ["--model", model] if model else []
    return Entry(
        label=f"tensorferry `{' '.join(shown)}`" if shown else "tensorferry",
        command=[PROGRAM, "convert", source, workspace.output, *preset, *shown],
        sources=[source],
        check=check,
        targets=replace(
            targets, peak_rss=((memory_mib or DEFAULT_MEMORY_MIB) + OVERHEAD_MIB) * MIB
        ),
    )
