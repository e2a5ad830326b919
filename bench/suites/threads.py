"""How conversions share their work among 64 threads, which CPU time shows on any machine."""

import contextlib
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from subprocess import DEVNULL

from bench import entries, inputs, verify
from bench.jobs import Model
from bench.race import Entry, Race, Targets
from bench.suites.small import MODELS
from bench.workspace import BenchError, Workspace, remove

THREADS = ["--threads", "64"]
MEMORY_MIB = 4096
POLL_SECONDS = 0.005


def thread_seconds(entry: Entry) -> list[float]:
    """The CPU time of each of the command's threads, as last seen while it lived."""
    seconds: dict[str, float] = {}
    with subprocess.Popen(entry.command, stdout=DEVNULL, stderr=DEVNULL) as process:
        while process.poll() is None:
            for file in Path(f"/proc/{process.pid}/task").glob("*/schedstat"):
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    seconds[file.parent.name] = int(file.read_text().split()[0]) / 1e9
            time.sleep(POLL_SECONDS)
    if process.returncode != 0:
        raise BenchError(f"{entry.label} exited with {process.returncode}")
    return list(seconds.values())


def with_shares(workspace: Workspace, label: str, entry: Entry) -> Entry:
    remove(workspace.output)
    seconds = thread_seconds(entry)
    share = f"{max(seconds) / sum(seconds):.1%} of {sum(seconds):.1f} s"
    return replace(entry, label=f"{label}: the busiest thread has {share} of CPU time")


def race(workspace: Workspace, model: Model) -> Race:
    shape = model.shape_for(workspace)
    original = inputs.hf_model(workspace, shape)
    convert = partial(
        entries.tensorferry, workspace, targets=Targets(), options=THREADS, memory_mib=MEMORY_MIB
    )
    export = partial(convert, check=partial(verify.exported, original), model=model.preset)
    jobs = {
        "Import": convert(original, partial(verify.imported, original)),
        "Export from FSDP shards": export(inputs.orbax_checkpoint(workspace, shape, "fsdp")),
        "Export from one chunk a tensor": export(inputs.orbax_checkpoint(workspace, shape)),
    }
    return Race(
        title=f"`{' '.join(THREADS)}` on a {model.preset} of {shape.size / 1e9:.2f} GB",
        floor=entries.physical_floor(workspace, shape.size),
        ours=[with_shares(workspace, label, entry) for label, entry in jobs.items()],
        peers=[],
        repeats=1,
        output_size=shape.size,
    )


def races(workspace: Workspace) -> Iterator[Race]:
    for model in MODELS:
        yield race(workspace, model)
