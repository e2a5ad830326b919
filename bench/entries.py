"""The entries that the conversion suites share: the floors, and tensorferry itself."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import verify
from bench.race import Entry, Targets
from bench.workspace import MIB, PROGRAM, Workspace

DEFAULT_MEMORY_MIB = 1024
OVERHEAD_MIB = 64
IMPORT_RATIO = 1.2
ONE_PASS_RATIO = 1.3
TWO_PASS_RATIO = 1.5
DEFAULT_PEAK_RSS = (DEFAULT_MEMORY_MIB + OVERHEAD_MIB) * MIB
READING = Targets(floor_ratio=1.3, peak_rss=DEFAULT_PEAK_RSS)


def physical_floor(workspace: Workspace, size: int, frames: Path | None = None) -> list[Entry]:
    """Writing `size` bytes, and decoding a compressed source's frames. The slower one counts."""
    command = [sys.executable, "-m", "bench.peers.fio_write", str(workspace.output), str(size)]
    floors = [Entry("Floor: `fio`", command, [], partial(verify.written, size), times_itself=True)]
    if frames is not None:
        floors.append(replace(read_floor([frames]), label="Floor: `zstd` in memory"))
    return floors


def read_floor(folders: Sequence[Path]) -> Entry:
    return Entry("Floor: read and decode", ["sh", "bench/peers/read_files.sh", *folders], folders)


def numpy_script(
    job: str, source: Path, *paths: Path, check: Callable[[Path], None] | None = None
) -> Entry:
    """The fastest peer that we know for converting and checking."""
    command: list[str | Path] = [sys.executable, "-m", "bench.peers.numpy_jobs", job, source]
    return Entry("NumPy script", [*command, *paths], [source], check)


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
