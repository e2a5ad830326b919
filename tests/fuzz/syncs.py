"""Fuzzes a folder of syncs: its manifests, and the messages and tensors that TCP carries too.

These parsers are Python, so this mutates without libFuzzer. A receiver must refuse each input, or
end up with exactly the weights that were sent.
"""

import contextlib
import json
import random
import struct
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
from tensorferry.sync import Receiver, Sender, SyncError

VALUES = [None, True, -1, 0, 1, 2, 2**31, 2**70, 0.5, "", "a", "\0", "../a", "commit", "tensor"]
VALUES += ["float32", "object", [], [0], [-1, -1], [2**40, 2**40], [1] * 99, ["a"], {}, {"a": 1}]


def publish(folder):
    """A full sync and a delta. Returns the weights of each version."""
    first = {"a": np.arange(600, dtype=np.float32).reshape(20, 30), "b": np.ones(3, np.int8)}
    second = first | {"a": np.where(first["a"] == 7, 0, first["a"])}
    with Sender(folder.as_uri(), delta=True) as sender:
        sender.send(first, version=1)
        sender.send(second, version=2)
    return {1: first, 2: second}


def mutate_bytes(data, rng):
    start = rng.randrange(len(data))
    return (
        data[:start] + rng.randbytes(rng.randrange(3)) + data[start + rng.choice([0, 1, 2, 999]) :]
    )


def mutate_json(value, rng):
    if not isinstance(value, dict) or rng.random() < 0.05:
        return rng.choice(VALUES)
    key = rng.choice([*value, "patches", "more"])
    others = {name: member for name, member in value.items() if name != key}
    return others if rng.random() < 0.2 else others | {key: mutate_json(value.get(key), rng)}


def mutate_message(data, rng):
    """Mends the checksum, which would otherwise hide all that lies behind it."""
    messages = []
    for start in (i for i in range(8, len(data)) if data.startswith(b'{"', i)):
        size, checksum = struct.unpack_from("<II", data, start - 8)
        if zlib.crc32(data[start : start + size]) == checksum:
            messages.append((start, start + size))
    start, end = rng.choice(messages)
    text = json.dumps(mutate_json(json.loads(data[start:end]), rng)).encode()
    return data[: start - 8] + struct.pack("<II", len(text), zlib.crc32(text)) + text + data[end:]


def mutate(file, rng):
    data = file.read_bytes()
    if rng.random() < 0.3:
        return mutate_bytes(data, rng)
    if file.suffix == ".json":
        return json.dumps(mutate_json(json.loads(data), rng)).encode()
    return mutate_message(data, rng)


def is_refused(folder, sent):
    with Receiver(address=folder.as_uri(), delta=True) as receiver:
        with contextlib.suppress(SyncError):
            receiver.receive(0)
        if receiver.version is None:
            return True
        np.testing.assert_equal(dict(receiver.weights), sent[receiver.version])
        return False


def refusals(seeds):
    """Whether the input of each seed is refused. A finding raises, and names its seed."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sent, files = publish(folder), sorted(folder.glob("sync-*"))
        assert not is_refused(folder, sent)
        for seed in seeds:
            rng = random.Random(seed)
            file = rng.choice(files)
            original = file.read_bytes()
            file.write_bytes(mutate(file, rng))
            try:
                yield is_refused(folder, sent)
            except Exception as error:
                raise AssertionError(f"seed {seed} mutates {file.name} into a finding") from error
            file.write_bytes(original)


def fuzz(seconds):
    deadline = time.monotonic() + seconds
    for count, _ in enumerate(refusals(range(2**62)), 1):
        if time.monotonic() > deadline:
            return count
