"""`live_sync WAY SIZE` times a verified sync to another process, from `send` to its return.

One sync goes untimed, which touches every buffer, and then three are timed.
"""

import multiprocessing
import socket
import statistics
import sys
import time
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from multiprocessing.connection import Connection

import numpy as np
from tensorferry import rollout
from tensorferry.arrays import empty
from tensorferry.sync import Receiver, Sender

from bench.moe import MODEL, PERIOD, SIZES
from bench.peers.links import bytes_of, limit_to_a_gigabit, receive_plainly, send_plainly
from bench.peers.live_rollout import seconds_of
from bench.workspace import CORES, MIB

SYNCS = 4
SHARDS = 2
CHANGED = 0.02
SLOW = ("slow-full", "slow-delta")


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
    if way == "plain":
        listener = socket.create_server(("127.0.0.1", 0))
        trainer.send(listener.getsockname()[1])
        for _ in range(SYNCS):
            receive_plainly(listener, model.values())
    else:
        address = "tcp://127.0.0.1" if way in ("tcp", "delta", *SLOW) else None
        with Receiver(callback, address, into=None if callback else model) as receiver:
            port = receiver.address.rpartition(":")[2]
            slow = f"tcp://:{limit_to_a_gigabit(int(port))}" if way in SLOW else None
            trainer.send(slow or receiver.address)
            for _ in range(SYNCS):
                receiver.receive(600)
    trainer.send({name: zlib.crc32(bytes_of(array).data) for name, array in model.items()})


def train(weights: dict[str, np.ndarray], step: int) -> None:
    """Flips the last bit of elements that are chosen at random."""
    (places,) = np.nonzero(np.random.default_rng(step).random(PERIOD) < CHANGED)
    for array in weights.values():
        bits = array.reshape(-1).view(np.uint16)
        for start in range(0, bits.size, PERIOD):
            bits[start + places[places < bits.size - start]] ^= 1


def main(way: str, size: str) -> None:
    ours, theirs = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    context.Process(target=sampler, args=(way, theirs), daemon=True).start()
    theirs.close()
    weights = (replace(SIZES[size], layers=1) if way in SLOW else SIZES[size]).weights()
    plan = rollout.Plan(weights, model=MODEL, target="native", shards=SHARDS)
    ours.send(dict(plan.tensors))
    if way != "convert":
        weights = dict(plan.stream(weights, out=plan.allocate()))

    def tensors() -> Iterable[tuple[str, np.ndarray]]:
        return plan.stream(weights) if way == "convert" else weights.items()

    address, times = ours.recv(), []
    if way == "plain":
        times = [seconds_of(lambda: send_plainly(address, weights.values())) for _ in range(SYNCS)]
    else:
        sender = Sender(address, delta=way.endswith("delta"))
        receipts = []
        for version in range(SYNCS):
            if way.endswith("delta"):
                train(weights, version)
            start = time.perf_counter()
            receipts.append(sender.send(tensors(), version=version))
            times.append(time.perf_counter() - start)
        share = receipts[-1].sent_bytes / receipts[-1].bytes
        print(f"sent {share:.1%} of {receipts[-1].bytes / 1e9:.2f} GB", file=sys.stderr)
        if way.endswith("delta") and share > 0.1:
            sys.exit("wrong output: the delta is more than a tenth of the bytes")
    if way != "verify":
        sent = {name: zlib.crc32(bytes_of(array).data) for name, array in tensors()}
        if ours.recv() != sent:
            sys.exit("wrong output: the sampler's model is not what was sent")
    else:
        ours.recv()
    print(f"seconds: {statistics.median(times[1:])}")


if __name__ == "__main__":
    main(*sys.argv[1:])
