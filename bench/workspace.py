"""Where things are, and inputs that are made once and kept."""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = ROOT / "build/bin/tensorferry"
MAXTEXT_ENV = ROOT / "build/peers/maxtext"
CORES = len(os.sched_getaffinity(0))
MIB = 2**20


class BenchError(Exception):
    """Something is missing, a command failed, or an output is wrong."""


def log(message: str) -> None:
    print(f"bench: {message}", file=sys.stderr, flush=True)


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


@dataclass(frozen=True)
class Workspace:
    folder: Path
    smoke: bool
    time_maxtext: bool

    @property
    def output(self) -> Path:
        """Every timed command writes here, so the disk holds one output at a time."""
        return self.folder / "output"

    def require_space(self, size: int, purpose: str) -> None:
        free = shutil.disk_usage(self.folder).free
        if free < size:
            raise BenchError(
                f"{purpose} needs {size / 1e9:.1f} GB and {self.folder} has {free / 1e9:.1f} GB "
                "free: make room, or choose another disk with --dir"
            )

    def forget(self, name: str) -> None:
        """Removes inputs that are too large to keep beside the next ones."""
        remove(self.folder / "inputs" / name)

    def cached(self, name: str, space: int, make: Callable[[Path], object]) -> Path:
        """Returns the input `name`, first calling `make` on an empty folder if it is not there."""
        final = self.folder / "inputs" / name
        if not final.exists():
            log(f"making {final}")
            partial = final.with_name(f"{final.name}.partial")
            remove(partial)
            self.require_space(space, name)
            partial.mkdir(parents=True)
            make(partial)
            partial.rename(final)
        return final
