"""`live_sync WAY SIZE` times a verified sync to another process, from `send` to its return.

One sync goes untimed, which touches every buffer, and then three are timed.
"""

import multiprocessing
import statistics
import sys
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from multiprocessing.connection import Connection

import numpy as np
from tensorferry import rollout
from tensorferry.arrays import empty
from tensorferry.sync import Receiver, Sender

from bench.moe import MODEL, SIZES
from bench.peers.live_rollout import seconds_of
from bench.workspace import CORES, MIB

SYNCS = 4
SHARDS = 2


def bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def sampler(way: str, trainer: Connection) -> None:
    model = {name: empty(*spec) for name, spec in trainer.recv().items()}
    pool = ThreadPoolExecutor(CORES)

    def load(name: str, array: np.ndarray) -> None:
        """On all cores, as torch's `copy_` is."""
        if array.nbytes < MIB:
            return np.copyto(model[name], array)
        parts = (np.array_split(bytes_of(each), CORES) for each in (model[name], array))
        list(pool.map(np.copyto, *parts))

    callback = {"verify": lambda name, array: None, "load": load}.get(way)
    address = "grpc://127.0.0.1" if way == "flight" else None
    with Receiver(callback, address, into=None if callback else model) as receiver:
        trainer.send(receiver.address)
        for _ in range(SYNCS):
            receiver.receive(600)
    trainer.send({name: zlib.crc32(bytes_of(array).data) for name, array in model.items()})


def main(way: str, size: str) -> None:
    ours, theirs = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    context.Process(target=sampler, args=(way, theirs), daemon=True).start()
    theirs.close()
    weights = SIZES[size].weights()
    plan = rollout.Plan(weights, model=MODEL, target="native", shards=SHARDS)
    ours.send(dict(plan.tensors))
    if way != "convert":
        weights = dict(plan.stream(weights, out=plan.allocate()))

    def tensors() -> Iterable[tuple[str, np.ndarray]]:
        return plan.stream(weights) if way == "convert" else weights.items()

    sender, versions = Sender(ours.recv()), count()
    times = [
        seconds_of(lambda: sender.send(tensors(), version=next(versions))) for _ in range(SYNCS)
    ]
    if way != "verify":
        sent = {name: zlib.crc32(bytes_of(array).data) for name, array in tensors()}
        if ours.recv() != sent:
            sys.exit("wrong output: the sampler's model is not what was sent")
    else:
        ours.recv()
    print(f"seconds: {statistics.median(times[1:])}")


if __name__ == "__main__":
    main(*sys.argv[1:])
