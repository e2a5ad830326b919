"""Output in a bucket is whole or absent whatever happens, and the same command then finishes it."""

import contextlib
import itertools
import json
import signal
import threading

import numpy as np
import pytest
import safetensors.numpy
import tensorferry
from cloud_support import STAGING, attempt, converted, start, tensors_of
from servers import HANG_UP, error
from support import load_hf, run

pytest_plugins = ["storage_fixtures"]
OUT = "gs://bucket/out"
TARGETS = {"maxtext": [], "hf": ["--to=hf"], "shards": ["--to=hf", "--shard-size=4KB"]}
# What other programs take as the sign of a finished checkpoint.
MARKERS = ("commit_success.txt", "/model.safetensors", "/model.safetensors.index.json")


def readable(files):
    """What a reader gets, or None if it sees no finished checkpoint."""
    files = {name: data for name, data in files.items() if name.startswith("out/")}
    if not any(name.endswith(MARKERS) for name in files):
        return None
    if "out/0/items/_METADATA" in files and "out/0/items/commit_success.txt" not in files:
        return None
    if "out/config.json" not in files and "out/0/items/_METADATA" not in files:
        return None
    # Orbax's own metadata holds the time.
    return {name: data for name, data in files.items() if "_CHECKPOINT_METADATA" not in name}


def includes(state, whole):
    """Stale files that nothing refers to do no harm."""
    needed = {name: data for name, data in whole.items() if name != "out/0/commit_success.txt"}
    markers = {name for name in state if name.endswith(MARKERS)}
    return needed.items() <= state.items() and markers <= whole.keys()


@pytest.mark.parametrize(("target", "force"), [("maxtext", True), ("shards", False), ("hf", True)])
def test_killed_after_every_request(tiny, other, bucket, target, force):
    """A killed run leaves the bucket as its last request did, so one run gives all such states."""
    command = [tiny, OUT, *TARGETS[target], *["--force"] * force]
    old_tensors = None
    if force:
        run("convert", other, OUT, *TARGETS["shards" if target == "hf" else target])
        old_tensors = tensors_of(OUT)
    old, states = readable(bucket.files()), []

    def record(request):
        with bucket.lock:
            reply = bucket.answer(request)
            if request.method != "GET":
                states.append(bucket.snapshot())
        return reply

    bucket.hook = record
    total = converted(*command)["bytes"]
    new, tensors, resumed, tried = readable(bucket.files()), tensors_of(OUT), set(), []
    for number, state in enumerate(states):
        bucket.restore(state)
        seen = readable(bucket.files())
        if seen is not None and includes(seen, new):
            assert tensors_of(OUT) == tensors
            continue
        assert seen is None or (force and includes(seen, old)), number
        # Our own reader needs no marker, since a copy from a disk has none.
        with contextlib.suppress(tensorferry.InputError):
            assert tensors_of(OUT) in (tensors, old_tensors), number
        # Small files belong to one run, and the next takes no notice of them.
        if (lasting := {name for name in state if "/file-" not in name}) in tried:
            continue
        tried.append(lasting)
        outcome = converted(*command)
        resumed.add(outcome["resumed_bytes"])
        if force and seen is None:
            assert outcome["resumed_bytes"] == total, "the old output went before the new was made"
        assert tensors_of(OUT) == tensors, number
        assert sorted(readable(bucket.files())) == sorted(new), number
        assert not any(STAGING in name for name in bucket.objects), number
    assert len(resumed) > 8


@pytest.mark.parametrize("force", [False, True], ids=["new", "force"])
def test_failure_of_every_request(bucket, force, monkeypatch):
    monkeypatch.setenv("TENSORFERRY_HTTP_ATTEMPTS", "1")
    bucket.put("in", safetensors.numpy.save({name: np.arange(9.0) for name in "abc"}))
    command = ["convert", "gs://bucket/in", OUT, "--to=safetensors", *["--force"] * force]
    if force:
        bucket.put("out", b"old")
    before, old = bucket.snapshot(), bucket.files().get("out")
    run(*command)
    new = bucket.files()["out"]
    for at in itertools.count():
        bucket.restore(before)
        numbers = itertools.count()
        bucket.hook = lambda _, n=numbers, at=at: error(503) if next(n) == at else None
        done = attempt(*command)
        if next(numbers) <= at:
            break
        bucket.hook = None
        story, seen = f"{bucket.requests[at].target}: {done.stderr}", bucket.files().get("out")
        assert done.returncode in (0, 3), story
        assert seen == new or (done.returncode == 3 and seen == old), story
        if seen != new:
            run(*command)
            assert bucket.files() == {"in": before["in"][0], "out": new}, story
    assert at > 20


class Stall:
    """Lets some of a run's uploads through, and holds the others."""

    def __init__(self, bucket, tiny):
        self.reached, self.released = threading.Event(), threading.Event()
        self.piece = load_hf(tiny)["model.norm.weight"].tobytes()
        self.reply = HANG_UP
        bucket.hook = self

    def __call__(self, request):
        if self.piece in request.body and not self.released.is_set():
            self.reached.set()
            self.released.wait(60)
            return self.reply


@pytest.fixture
def stalled(tiny, bucket):
    """A run that waits for an upload, and that upload."""
    stall = Stall(bucket, tiny)
    with start("convert", tiny, OUT, "--to=hf") as process:
        try:
            assert stall.reached.wait(60)
            yield process, stall
        finally:
            stall.released.set()
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_does_not_wait_for_a_silent_server(stalled, tiny, number):
    process, stall = stalled
    process.send_signal(number)
    assert process.wait(20) == (-number if number == signal.SIGKILL else 128 + number)
    stall.released.set()
    run("convert", tiny, OUT, "--to=hf")
    assert tensors_of(OUT) == tensors_of(tiny)


def test_two_runs_at_one_destination_do_not_mix(stalled, tiny, other):
    process, stall = stalled
    assert "another" in run("convert", other, OUT, "--to=hf", "--force", status=3).stderr
    stall.released.set()
    assert process.wait(60) == 0
    assert tensors_of(OUT) == tensors_of(tiny)


def test_changed_source_starts_afresh(tiny, other, bucket):
    source = bucket.upload(tiny, "hf")
    bucket.hook = lambda request: error(403) if request.kind == "compose" else None
    run("convert", source, OUT, "--to=hf", status=3)
    bucket.hook = None
    staged = bucket.snapshot()
    assert "resuming" in run("convert", source, OUT, "--to=hf").stderr
    bucket.restore(staged)
    bucket.put("hf/model.safetensors", (other / "model.safetensors").read_bytes())
    done = run("convert", source, OUT, "--to=hf", "--json")
    assert (json.loads(done.stdout)["resumed_bytes"], "afresh" in done.stderr) == (0, True)
    assert "gs://bucket/hf/model.safetensors changed" in done.stderr
    assert tensors_of(OUT) == tensors_of(other)
    assert not any(STAGING in name for name in bucket.objects)


def test_lease_of_a_lost_machine_runs_out(tiny, bucket):
    bucket.put(f"{STAGING}out/lock", b"another-machine 1 0")
    run("convert", tiny, OUT, "--to=hf")
    assert sorted(bucket.objects) == ["out/config.json", "out/model.safetensors"]


def test_run_that_lost_its_lease_changes_nothing(stalled, bucket):
    process, stall = stalled
    bucket.put(f"{STAGING}out/lock", b"another-machine 1 0")
    stall.released.set()
    assert process.wait(60) == 3
    assert not bucket.files("out/")


def test_resuming_without_force_never_mixes_with_the_old_output(tiny, other, bucket):
    run("convert", other, OUT, "--to=hf")
    old, shards = tensors_of(OUT), [tiny, OUT, *TARGETS["shards"]]
    bucket.hook = lambda r: (
        error(403) if r.kind == "delete" and r.object.startswith("out/") else None
    )
    run("convert", *shards, "--force", status=3)
    bucket.hook = None
    assert "--force" in run("convert", *shards, status=2).stderr
    assert tensors_of(OUT) == old
    run("convert", *shards, "--force")
    assert tensors_of(OUT) == tensors_of(tiny)
