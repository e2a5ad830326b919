"""Wall time and peak memory of one whole process."""

import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.workspace import MIB, ROOT, BenchError

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak_rss: int


def execute(command: Command) -> str:
    """Runs a command on the CPU and returns its output, which is shown only if it fails."""
    env = os.environ | {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    # Without cached bytecode a Python peer would be charged for compiling all of its imports.
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    done = subprocess.run(
        command, cwd=ROOT, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode != 0:
        line = shlex.join(map(str, command))
        raise BenchError(f"`{line}` exited with {done.returncode}:\n{done.stdout[-4000:]}")
    return done.stdout


def measure(command: Command, times_itself: bool) -> Sample:
    """Times a command until all that it wrote is on disk."""
    with tempfile.NamedTemporaryFile("r") as usage:
        os.sync()
        start = time.perf_counter()
        # A child of this process would inherit our own peak. A child of GNU time starts afresh.
        output = execute(["time", "--format=%M", f"--output={usage.name}", *command])
        os.sync()
        seconds = time.perf_counter() - start
        if times_itself:
            seconds = float(output.rpartition("seconds: ")[2].split()[0])
        return Sample(seconds, int(usage.read()) * 1024)


def warm(folder: Path) -> None:
    """Reads every file below `folder` into the page cache."""
    buffer = bytearray(8 * MIB)
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass
