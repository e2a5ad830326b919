"""`grpc_transfer SIZE` times plain gRPC on loopback.

It only moves the bytes into another process's arrays, and takes no digests. One transfer goes
untimed, and then three are timed.
"""

import multiprocessing
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import grpc
import numpy as np

from bench.moe import SIZES
from bench.peers.live_rollout import seconds_of
from bench.workspace import MIB


def sampler(size: int, trainer: Connection) -> None:
    model = np.empty(size, np.uint8)

    def load(parts: Iterator[bytes], context: Any) -> bytes:
        filled = 0
        for part in parts:
            model[filled : filled + len(part)] = np.frombuffer(part, np.uint8)
            filled += len(part)
        return str(filled).encode()

    methods = {"load": grpc.stream_unary_rpc_method_handler(load)}
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("s", methods)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    trainer.send(port)
    server.wait_for_termination()


def main(size: str) -> None:
    moe = SIZES[size]
    ours, theirs = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    context.Process(target=sampler, args=(moe.size, theirs), daemon=True).start()
    theirs.close()
    arrays = [array.reshape(-1).view(np.uint8) for array in moe.weights().values()]
    channel = grpc.insecure_channel(f"127.0.0.1:{ours.recv()}", [("grpc.enable_http_proxy", 0)])
    load = channel.stream_unary("/s/load")

    def transfer() -> None:
        parts = (a[at : at + MIB].tobytes() for a in arrays for at in range(0, a.size, MIB))
        if int(load(parts)) != moe.size:
            sys.exit("wrong output: bytes were lost")

    print(f"seconds: {statistics.median([seconds_of(transfer) for _ in range(4)][1:])}")


if __name__ == "__main__":
    main(sys.argv[1])
