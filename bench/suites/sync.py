"""A verified sync of a 4 GB MoE between two local processes."""

import sys
from collections.abc import Iterator

from bench.moe import SIZES
from bench.race import Entry, Race, Targets
from bench.timer import Command
from bench.workspace import MAXTEXT_ENV, Workspace


def races(workspace: Workspace) -> Iterator[Race]:
    size = "smoke" if workspace.smoke else "full"

    def entry(label: str, way: str, targets: Targets | None = None) -> Entry:
        command = [sys.executable, "-m", "bench.peers.live_sync", way, size]
        return Entry(label, command, [], None, targets or Targets(), times_itself=True)

    memcpy = [sys.executable, "-m", "bench.peers.live_rollout", "memcpy", size, "1"]
    gigabytes = f"{SIZES[size].size / 1e9:.2f} GB"
    yield Race(
        title=f"Verified sync of {gigabytes} on one host (the peak RSS is of one process)",
        floor=Entry("Floor: threaded `memcpy`", memcpy, [], times_itself=True),
        ours=[
            entry("Shared memory, as far as the callback", "verify", Targets(3)),
            entry("Shared memory, with a callback that copies into the model", "load"),
            entry("Shared memory, `into` the model", "into", Targets(3)),
            entry("The same, with the rollout conversion", "convert"),
        ],
        peers=[],
        repeats=3,
    )
    python = MAXTEXT_ENV / "bin/python"  # It has grpcio.
    grpc: Command = [python, "-m", "bench.peers.grpc_transfer", size]
    plain = Entry("Plain gRPC, without digests", grpc, [], times_itself=True)
    yield Race(
        title=f"Verified sync of {gigabytes} over loopback, `into` the model",
        floor=entry("Floor: a plain TCP stream into the same arrays", "plain"),
        ours=[
            entry("A full sync", "tcp", Targets(1.5)),
            entry("A delta, with 2% of the elements changed", "delta"),
        ],
        peers=[plain] if python.exists() else [],
        repeats=3,
    )
    yield Race(
        title="One layer of that model, over a link that is limited to 1 Gb/s",
        floor=entry("A full sync", "slow-full"),
        ours=[entry("A delta, with 2% of the elements changed", "slow-delta", Targets(1 / 8))],
        peers=[],
        repeats=1,
    )
