import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from servers.loopback import self_signed
from support import BF16, DATA, assert_same
from sync_support import copying_to, sync
from tensorferry import InputError, MachineError
from tensorferry.arrays import empty
from tensorferry.sync import Receiver, Sender, SyncError, digest, preflight, resolve_transport

from faults import sync as faults

both = pytest.mark.parametrize("address", [None, "grpc://"], ids=["shm", "tcp"])
ROWS = json.loads((DATA / "transport.json").read_text())


def noise(seed, size):
    return np.random.default_rng(seed).integers(0, 2**63, size // 8)


@both
def test_every_kind_of_array_arrives(address):
    import jax.numpy as jnp

    grid = np.arange(24, dtype=np.float32).reshape(4, 6)
    tensors = {
        "scalar": np.float32(3),
        "empty": np.zeros((0, 4), BF16),
        "strided": grid.T[::2],
        "float8 é": grid.astype(ml_dtypes.float8_e4m3fn),
        "jax": jnp.asarray(grid, jnp.bfloat16),
        "large": noise(0, 3_000_008),
        **{f"small.{i}": np.full(3, i) for i in range(200)},
    }
    model = {}
    with Receiver(copying_to(model), address) as receiver:
        sent, received = sync(receiver, tensors, 0)
    assert_same(model, {name: np.asarray(x) for name, x in tensors.items()})
    assert sent.digests == received.digests == {k: digest(k, v) for k, v in model.items()}
    assert sent.bytes == received.bytes == sum(x.nbytes for x in model.values())
    assert (receiver.version, receiver.torn) == (0, False)


@both
def test_another_process_may_start_first_and_reuse_its_array(address, tmp_path):
    script = """
import sys, numpy as np, tensorferry
def tensors():
    array = np.empty(2_000_000, np.int64)
    for i in range(6):
        array[:] = i
        yield str(i), array
tensorferry.sync.Sender(sys.argv[1]).send(tensors(), version=5)
"""
    with Receiver(print, address or f"shm://{tmp_path}/s") as probe:
        address = probe.address
    trainer = subprocess.Popen([sys.executable, "-c", script, address])
    seen = {}
    with Receiver(lambda name, x: seen.update({name: (x.min(), x.max())}), address) as receiver:
        assert receiver.receive(60).version == 5
    assert trainer.wait() == 0
    assert seen == {str(i): (i, i) for i in range(6)}
    assert list(tmp_path.iterdir()) == []


@both
@pytest.mark.parametrize("fault", faults.FAULTS, ids=lambda fault: fault.title)
def test_fault_is_refused_by_name_and_the_next_sync_mends_it(address, fault):
    victim = "layers.1.experts"
    outcome = faults.run_trial(fault, address, victim, BF16)
    assert fault.message.format(victim) in outcome.refusal
    assert outcome.version == 1
    assert outcome.recovered


@pytest.mark.parametrize("keep", [lambda x: x, lambda x: x[5:].view(np.uint64), memoryview])
def test_arrays_that_are_kept_are_never_overwritten(keep):
    kept = []
    with Receiver(lambda _, array: kept.append(keep(array))) as receiver:
        sender = Sender(receiver.address)
        for version in range(3):
            sync(receiver, {"a": noise(version, 2**17)}, version, sender)
    assert [bytes(x) for x in kept] == [bytes(keep(noise(v, 2**17))) for v in range(3)]


def test_ring_wraps_and_grows(monkeypatch):
    monkeypatch.setattr("tensorferry.sync.shared_memory.WINDOW_BYTES", 2**19)
    sizes = [2**17, 200_000, 64, 300_000, 2**20, 2**17, 2**21, 8, 2**18, 2**18, 2**18] * 3
    model = {}
    with Receiver(copying_to(model)) as receiver:
        sender = Sender(receiver.address)
        for version in range(2):
            tensors = {str(i): noise([version, i], size) for i, size in enumerate(sizes)}
            sync(receiver, tensors, version, sender)
            assert_same(model, tensors)


@both
@pytest.mark.parametrize("hold", [False, True])
def test_broken_sync_tears_the_model_unless_it_is_held(address, hold):
    model, old, new = {}, faults.weights(1), faults.weights(2)
    with Receiver(copying_to(model), address, hold=hold) as receiver:
        sync(receiver, old, 1)
        del new["layers.2.norm"]
        with pytest.raises(SyncError, match="layers.2.norm never arrived"):
            sync(receiver, new, 2)
        assert (receiver.version, receiver.torn) == (1, not hold)
        if hold:
            assert_same(model, old)
            receiver.require(1)
        else:
            with pytest.raises(SyncError, match="mixture"):
                receiver.require(1)


@both
def test_into_writes_the_model_in_place(address):
    model, new, victim = faults.weights(0, BF16), faults.weights(1, BF16), faults.NAMES[0]
    with Receiver(address=address, into=dict(model)) as receiver:
        sync(receiver, new, 1)
        assert_same(model, new)
        faulty = faults.FaultySender(receiver.address, victim, lambda say, m, x: say(m, -x))
        with pytest.raises(SyncError, match="changed on the way"):
            sync(receiver, new, 2, faulty)
        assert (receiver.version, receiver.torn) == (1, True)
    with pytest.raises(InputError, match="writable"):
        Receiver(into={"a": np.ones((2, 3)).T})


def test_partial_sync_must_cover_what_a_broken_one_overwrote():
    one = np.ones(2)
    with Receiver(copying_to({}), expect=["a", "b", "c"], partial=True) as receiver:
        sync(receiver, {"a": one}, 1)
        with pytest.raises(SyncError, match="d is not a tensor"):
            sync(receiver, {"b": one, "d": one}, 2)
        with pytest.raises(SyncError, match="leaves out b"):
            sync(receiver, {"c": one}, 2)
        sync(receiver, {"b": one, "c": one}, 2)
        receiver.require(2)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"gate": np.ones((2, 1), np.float32)}, r"gate is float32 \[2, 1\].*bfloat16 \[2, 1\]"),
        ({"gate": np.ones((1, 2), BF16)}, r"gate is bfloat16 \[1, 2\]"),
        ({}, "no tensors"),
    ],
)
def test_tensor_of_another_form_is_not_handed_over(tensors, message):
    model = {}
    with Receiver(copying_to(model), expect={"gate": np.ones((2, 1), BF16)}) as receiver:
        with pytest.raises(SyncError, match=message):
            sync(receiver, tensors, 1)
        assert (model, receiver.version) == ({}, None)


@both
def test_error_in_the_callback_reaches_both_ends(address):
    with Receiver(lambda name, _: {}[name], address) as receiver, ThreadPoolExecutor(1) as trainer:
        sent = trainer.submit(Sender(receiver.address).send, {"a": np.ones(2)}, version=1)
        with pytest.raises(KeyError):
            receiver.receive(60)
        assert "KeyError('a')" in str(sent.exception())
        assert (receiver.version, receiver.torn) == (None, True)


@both
def test_silence_and_absence_end_in_errors(address):
    stalled = threading.Event()

    def stalling():
        yield "a", np.ones(2)
        stalled.wait()

    with (
        ThreadPoolExecutor(1) as trainer,
        Receiver(copying_to({}), address, timeout=0.5) as receiver,
    ):
        with pytest.raises(TimeoutError, match="no sender"):
            receiver.receive(0.01)
        sent = trainer.submit(Sender(receiver.address).send, stalling(), version=1)
        with pytest.raises(SyncError, match="silent"):
            try:
                receiver.receive(60)
            finally:
                stalled.set()
        assert "silent" in str(sent.exception())
        with pytest.raises(SyncError, match="calls `receive`"):
            Sender(receiver.address, timeout=0.1).send({"a": np.ones(2)}, version=1)
        with pytest.raises(MachineError, match="cannot listen"):
            Receiver(print, receiver.address)
    with pytest.raises(SyncError, match="no receiver listens"):
        Sender(receiver.address, connect_timeout=0).send({}, version=1)


@both
def test_token_keeps_others_out_without_disturbing_the_receiver(address):
    with Receiver(copying_to({}), address, token="sésame") as receiver:
        with ThreadPoolExecutor(1) as sampler:
            received = sampler.submit(receiver.receive, 60)
            for token in (None, "sesame"):
                with pytest.raises(SyncError, match="token is missing or wrong") as refusal:
                    Sender(receiver.address, token=token).send({"a": np.ones(2)}, version=9)
                assert "same" not in str(refusal.value).replace("the same one", "")
            Sender(receiver.address, token="sésame").send({"a": np.ones(2)}, version=1)
        assert received.result().version == 1


@both
def test_closing_ends_a_wait(address):
    with Receiver(print, address) as receiver:
        threading.Timer(0.1, receiver.close).start()
        for _ in range(2):
            with pytest.raises(SyncError, match="closed"):
                receiver.receive()


def test_only_loopback_needs_no_token():
    with Receiver(print, "grpc://") as receiver:
        assert receiver.address.startswith("grpc://127.0.0.1:")
    for address in ("grpc://0.0.0.0:7000", "grpc://[::]", "grpc://sampler.invalid:7000"):
        for token in (None, ""):
            with pytest.raises(InputError, match="token"):
                Receiver(print, address, token=token)


def test_tls(tmp_path):
    key, certificate = self_signed(tmp_path)
    pem, model = certificate.read_bytes(), {}
    with Receiver(copying_to(model), "grpc+tls://", certificate=pem, key=key.read_bytes()) as tls:
        with pytest.raises(SyncError):
            Sender(tls.address, connect_timeout=0).send({"a": np.ones(2)}, version=1)
        sync(tls, {"a": np.ones(2)}, 1, certificate=pem)
    assert list(model) == ["a"]
    with pytest.raises(InputError, match="grpc\\+tls"):
        Sender("grpc://127.0.0.1:1", certificate=pem)


def test_digest_sees_order_form_and_name_but_not_threads():
    array = noise(0, 2**24).reshape(256, -1)
    swapped = array.copy()
    swapped[200, [3, 4]] = swapped[200, [4, 3]]
    others = [swapped, np.roll(array, 1, 0), array.reshape(128, -1), array.view(np.uint64)]
    assert len({digest("a", array), digest("b", array), *(digest("a", x) for x in others)}) == 6
    assert digest("a", array, threads=1) == digest("a", array, threads=3)


@pytest.mark.parametrize("offset", [0, 8])
def test_digest_is_the_same_when_it_copies(offset):
    array = noise(0, 2**24 + 1000)
    copy = empty([array.nbytes + offset], np.uint8)[offset:]
    assert digest("a", array, copy_to=copy) == digest("a", array)
    assert copy.tobytes() == array.tobytes()
    with pytest.raises(InputError, match="copy_to"):
        digest("a", array, copy_to=copy[1:])


def test_blocks_are_crc32c():
    from tensorferry import _core

    checksums = _core.sync.checksum_blocks(np.frombuffer(b"123456789", np.uint8), None, None)
    assert checksums == (0xE3069283).to_bytes(4, "little")


def test_transport_table():
    assert len(ROWS) == 17
    for row in ROWS:
        chosen = resolve_transport(
            proxy=row["proxy"],
            use_ffi=row["RAIDEN_USE_FFI"],
            wheel=row["wheel"],
            host_stage=row["host_stage_requested"],
        )
        assert (chosen.ffi, chosen.host_stage) == (row["expect_ffi"], row["expect_host_stage"]), row
        overruled = row["host_stage_requested"] not in (None, chosen.host_stage)
        assert ("overruled" in chosen.reason) == overruled, row


def test_preflight_explains_both_sides():
    trainer = resolve_transport(proxy=True, use_ffi=None, wheel=True)
    preflight(trainer, resolve_transport(proxy=False, use_ffi=" TRUE", wheel=True))
    with pytest.raises(InputError, match="(?s)source would use ffi.*tcp.*wheel is missing"):
        preflight(trainer, resolve_transport(proxy=False, use_ffi="1", wheel=False))
    with pytest.raises(InputError, match="RAIDEN_USE_FFI=maybe"):
        resolve_transport(proxy=True, use_ffi="maybe", wheel=True)


@both
def test_one_sender_serves_several_and_converts_once(address):
    models, asked = [{}, {}, {}], []

    def tensors(version):
        for name, array in faults.weights(version).items():
            asked.append(name)
            yield name, array

    receivers = [Receiver(copying_to(model), address) for model in models]
    sender = Sender([receiver.address for receiver in receivers], connect_timeout=0)
    with ThreadPoolExecutor(3) as samplers:
        received = [samplers.submit(receiver.receive, 60) for receiver in receivers]
        sent = sender.send(tensors(1), version=1)
        assert all(each.result().digests == sent.digests for each in received)
        assert asked == faults.NAMES

        receivers[0].close()
        received = [samplers.submit(receiver.receive, 60) for receiver in receivers[1:]]
        with pytest.raises(SyncError, match="1 of 3 receivers") as failure:
            sender.send(tensors(2), version=2)
    assert list(failure.value.failed) == [receivers[0].address]
    for receiver, model, version in zip(receivers, models, [1, 2, 2], strict=True):
        receiver.require(version)
        assert_same(model, faults.weights(version))
        receiver.close()


def test_refusal_reaches_a_sender_that_is_within_a_large_tensor():
    refusal = pytest.raises(SyncError, match="b is not a tensor")
    with Receiver(print, "tcp://", expect=["a"]) as receiver, refusal:
        sync(receiver, {"b": np.zeros(2**27, np.uint8)}, 1)


def test_arrays_that_are_kept_from_a_connection_stay_whole():
    kept = {}

    def keep_small(name, array):
        if name != "large":
            kept[name] = array

    tensors = {"large": noise(0, 2**22), "a": noise(1, 64), "b": noise(2, 2**21), "c": noise(3, 8)}
    with Receiver(keep_small, "tcp://") as receiver:
        sync(receiver, tensors, 1)
    assert_same(kept, {name: tensors[name] for name in "abc"})


@both
def test_a_stalled_receiver_does_not_time_the_others_out(address):
    with (
        Receiver(print, address) as stalled,
        Receiver(copying_to({}), address, timeout=1) as healthy,
        ThreadPoolExecutor(1) as trainer,
    ):
        sender = Sender([stalled.address, healthy.address], timeout=2)
        sent = trainer.submit(sender.send, {"a": np.ones(2)}, version=1)
        assert healthy.receive(60).version == 1
        assert list(sent.exception().failed) == [stalled.address]


@both
def test_a_sender_that_gave_up_does_not_spoil_the_next(address):
    with Receiver(copying_to({}), address) as receiver:
        with pytest.raises(SyncError, match="calls `receive`"):
            Sender(receiver.address, timeout=0.2).send({"a": np.ones(2)}, version=1)
        assert sync(receiver, {"a": np.ones(2)}, 1)[1].version == 1


@both
def test_a_check_refuses_at_both_ends_and_leaves_the_version_free(address):
    def check(receipt, tensors):
        assert (receipt.version, list(receipt.digests)) == (1, ["a"])
        if tensors["a"].sum() < 0:
            raise SyncError("it is negative.")

    with Receiver(copying_to(model := {}), address, hold=True, check=check) as receiver:
        with pytest.raises(SyncError, match="negative"):
            sync(receiver, {"a": -np.ones(2)}, 1)
        assert not model
        sync(receiver, {"a": np.ones(2)}, 1)
