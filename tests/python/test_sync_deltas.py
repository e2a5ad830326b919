"""Deltas, over a link and through a folder or a bucket."""

import ml_dtypes
import numpy as np
import pytest
from support import BF16, assert_same, flip_bit, largest_file
from sync_support import copying_to, sync
from tensorferry import InputError, _core
from tensorferry.sync import Receiver, Sender, SyncError

from faults import deltas as faults
from faults.deltas import trained
from faults.sync import weights

both = pytest.mark.parametrize("address", [None, "tcp://"], ids=["shm", "tcp"])


@pytest.fixture(params=["folder", "bucket"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr("tensorferry.sync.published.PART_BYTES", 100_000)
    if request.param == "folder":
        return f"file://{tmp_path}/syncs é"
    (tmp_path / "other").write_text("It is not ours.")
    return request.getfixturevalue("bucket").upload(tmp_path, "syncs")


@both
@pytest.mark.parametrize("holder", ["into", "copy"])
def test_two_per_cent_of_the_elements_take_a_twentieth_of_the_bytes(address, holder):
    model, now = weights(0, BF16), weights(1, BF16)
    options = (
        {"into": model} if holder == "into" else {"callback": model.__setitem__, "delta": True}
    )
    with Receiver(address=address, **options) as receiver:
        sender = Sender(receiver.address, delta=True)
        assert sync(receiver, now, 1, sender)[0].sent_bytes == sum(x.nbytes for x in now.values())
        for version in (2, 3):
            before, kept = now, dict(model)
            now = trained(now, version)
            sent, received = sync(receiver, now, version, sender)
            assert_same(model, now)
            assert sent.sent_bytes == received.sent_bytes < sent.bytes / 20
            assert sent.digests == received.digests and sent.bytes == received.bytes
            assert_same(kept, now if holder == "into" else before)


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.float8_e4m3fn, BF16, np.float32, np.int64, np.complex128]
)
def test_a_delta_is_of_bits(dtype):
    random = np.random.default_rng(0)
    size = np.dtype(dtype).itemsize
    old = {
        str(n): random.integers(0, 256, n * size, np.uint8).view(dtype)
        for n in (0, 1, 63, 65536, 200_001)
    }
    old["scalar"], old["zeros"] = np.zeros((), dtype), np.zeros(1000, dtype)
    new = {name: x.copy() for name, x in old.items()}
    for x in new.values():
        x.reshape(-1).view(np.uint8)[::-331] ^= 0x80  # Also a zero's sign, and a NaN's bits.
    with Receiver(delta=True) as receiver:
        sender = Sender(receiver.address, delta=True)
        sync(receiver, old, 1, sender)
        sent, _ = sync(receiver, new, 2, sender)
        assert_same(receiver.weights, new)
    assert sent.sent_bytes < sent.bytes / 10


def test_a_delta_that_is_no_gain_is_not_sent():
    with Receiver(delta=True) as receiver:
        sender = Sender(receiver.address, delta=True)
        sync(receiver, weights(1), 1, sender)
        sent, _ = sync(receiver, weights(2), 2, sender)
        assert sent.sent_bytes == sent.bytes
        sent, _ = sync(receiver, trained(weights(2), 3), 3, sender)
        assert sent.sent_bytes < sent.bytes / 20
        assert_same(receiver.weights, trained(weights(2), 3))


def test_a_receiver_without_a_base_gets_full_syncs():
    model = {}
    with Receiver(copying_to(model)) as receiver:
        sender = Sender(receiver.address, delta=True)
        for version in (1, 2):
            sent, _ = sync(receiver, trained(weights(1), version), version, sender)
            assert sent.sent_bytes == sent.bytes
        with pytest.raises(SyncError, match="Set `delta`"):
            _ = receiver.weights


def test_no_bytes_can_patch_outside_the_base():
    random = np.random.default_rng(0)
    memory = np.zeros(300, np.uint16)
    fitting = 0
    for _ in range(20_000):
        delta = random.choice(np.uint8([0, 0, 0, 0, 0, 1, 2, 99, 100, 255]), random.integers(0, 14))
        fitting += _core.sync.apply_delta(delta, memory[100:200])
    assert fitting > 100 and memory.any() and not memory[:100].any() and not memory[200:].any()


@pytest.mark.parametrize("transport", faults.TRANSPORTS)
@pytest.mark.parametrize("holder", faults.HOLDERS)
@pytest.mark.parametrize("fault", faults.FAULTS, ids=lambda fault: fault.title)
def test_fault_gives_a_full_sync_or_a_refusal(fault, holder, transport):
    outcome = faults.run_trial(fault, transport, holder)
    assert outcome.as_expected and not outcome.is_wrong and outcome.recovered, outcome


def test_late_receivers_catch_up(folder):
    sender, versions = Sender(folder, delta=True), [weights(0, BF16)]
    early = Receiver(address=folder, into=(model := weights(9, BF16)))
    with pytest.raises(TimeoutError):
        early.receive(0)
    for version in range(1, 5):
        versions.append(trained(versions[-1], version))
        sent = sender.send(versions[-1], version=version)
        assert (sent.sent_bytes < sent.bytes / 20) == (version > 1)
        if version != 3:
            received = early.receive(5)
            assert (received.version, received.digests) == (version, sent.digests)
            assert (received.sent_bytes < sent.bytes / 10) == (version > 1)
            assert_same(model, versions[-1])
    with pytest.raises(TimeoutError):
        early.receive(0)
    calls = []
    Receiver(lambda *pair: calls.append(pair), folder, delta=True).receive(5)
    assert len(calls) == len(model)
    assert_same(dict(calls), versions[-1])
    with pytest.raises(SyncError, match="version 4 is a delta. Give the receiver `into`"):
        Receiver(calls.append, folder).receive(5)
    with pytest.raises(SyncError, match="version 4 is stale"):
        Sender(folder).send(versions[-1], version=4)


def test_a_folder_keeps_two_full_syncs_and_what_is_not_ours(tmp_path, monkeypatch):
    monkeypatch.setattr("tensorferry.sync.folder.MOST_DELTAS", 2)
    (tmp_path / "sync-0.txt").write_text("notes")
    sender, now = Sender(f"file://{tmp_path}", delta=True), weights(0)
    for version in range(1, 9):
        sender.send(now := trained(now, version), version=version)
    assert sorted(file.name for file in tmp_path.glob("*.[jt]*")) == [
        "sync-0.txt",
        *(f"sync-{version}.json" for version in range(4, 9)),
    ]
    assert len(list(tmp_path.iterdir())) == 11


def test_a_sync_that_breaks_off_publishes_nothing(folder):
    def breaking():
        yield from weights(2).items()
        raise KeyboardInterrupt

    sender = Sender(folder)
    sender.send(weights(1), version=1)
    with pytest.raises(KeyboardInterrupt):
        sender.send(breaking(), version=2)
    receiver = Receiver(copying_to(model := {}), folder)
    assert receiver.receive(5).version == 1
    sender.send(weights(2), version=2)
    receiver.receive(5)
    assert_same(model, weights(2))


@pytest.mark.parametrize(
    ("damage", "naming"),
    [
        (
            lambda folder: flip_bit(largest_file(folder)),
            "of version 1 in .* is damaged. Send a full sync",
        ),
        (lambda folder: flip_bit(largest_file(folder), 20), "messages is damaged"),
        (lambda folder: largest_file(folder).unlink(), "is gone"),
        (lambda folder: largest_file(folder).write_bytes(b""), "cut short"),
        (lambda folder: (folder / "sync-1.json").write_text("[]"), "sync-1.json .* is damaged"),
    ],
)
def test_damaged_files_are_refused_and_a_full_sync_mends_it(damage, naming, tmp_path):
    address, model = f"file://{tmp_path}", {}
    Sender(address).send(weights(1), version=1)
    damage(tmp_path)
    receiver = Receiver(copying_to(model), address, hold=True)
    with pytest.raises(SyncError, match=naming):
        receiver.receive(5)
    assert not model
    Sender(address, delta=True).send(weights(2), version=2)
    receiver.receive(5)
    assert_same(model, weights(2))


@pytest.mark.parametrize(
    ("address", "options", "naming"),
    [
        ("file://here", {}, "file:///FOLDER"),
        ("file:///x", {"token": "t"}, "permissions"),
        ([], {}, "once"),
    ],
)
def test_bad_addresses(address, options, naming):
    with pytest.raises(InputError, match=naming):
        Sender(address, **options)


def test_only_the_last_of_a_chain_must_be_complete(tmp_path):
    address, now = f"file://{tmp_path}", weights(1)
    sender = Sender(address, delta=True)
    sender.send(dict(list(now.items())[1:]), version=1)
    sender.send(now, version=2)
    Receiver(address=address, into=(model := weights(0))).receive(5)
    assert_same(model, now)


def test_a_folder_takes_no_partial_syncs(tmp_path):
    with pytest.raises(InputError, match="may skip versions"):
        Receiver(print, f"file://{tmp_path}", partial=True)
