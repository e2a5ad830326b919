"""A verified sync of a 4 GB MoE between two local processes."""

import sys
from collections.abc import Iterator

from bench.moe import SIZES
from bench.race import Entry, Race, Targets
from bench.timer import Command
from bench.workspace import MAXTEXT_ENV, Workspace


def races(workspace: Workspace) -> Iterator[Race]:
    size = "smoke" if workspace.smoke else "full"

    def entry(label: str, way: str, floor_ratio: float | None = None) -> Entry:
        command = [sys.executable, "-m", "bench.peers.live_sync", way, size]
        return Entry(label, command, [], targets=Targets(floor_ratio), times_itself=True)

    memcpy = [sys.executable, "-m", "bench.peers.live_rollout", "memcpy", size, "1"]
    python = MAXTEXT_ENV / "bin/python"  # It has grpcio.
    grpc: Command = [python, "-m", "bench.peers.grpc_transfer", size]
    plain = Entry("Plain gRPC on loopback, without digests", grpc, [], times_itself=True)
    yield Race(
        title=f"Verified sync of {SIZES[size].size / 1e9:.2f} GB (the peak RSS is of one process)",
        floor=Entry("Floor: threaded `memcpy`", memcpy, [], times_itself=True),
        ours=[
            entry("Shared memory, as far as the callback", "verify", 3),
            entry("Shared memory, with a callback that copies into the model", "load"),
            entry("Shared memory, `into` the model", "into", 3),
            entry("The same, with the rollout conversion", "convert"),
            entry("Arrow Flight on loopback, `into` the model", "flight"),
        ],
        peers=[plain] if python.exists() else [],
        repeats=3,
    )
