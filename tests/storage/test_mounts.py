"""Output on mounts: on a real FUSE file system that acts as gcsfuse does, and under a shim."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import tensorferry
from cloud_support import STAGING, attempt, converted, start, state_of, tensors_of
from servers import files_in, write_files
from support import ROOT, assert_same, flip_bit, largest_file, restore, run

pytest_plugins = ["storage_fixtures"]
TARGETS = {
    "maxtext": [],
    "zstd": ["--compress"],
    "shards": ["--to=hf", "--shard-size=4KB"],
    "file": ["--to=safetensors"],
}


@pytest.fixture(scope="module")
def fuse_program(tmp_path_factory):
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("This machine allows no FUSE mounts.")
    program = tmp_path_factory.mktemp("fuse") / "bucket_mount"
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "fuse3"], text=True)
    source = ROOT / "tests/support/servers/bucket_mount.c"
    subprocess.run(["cc", "-o", program, source, *flags.split()], check=True)
    return program


@contextlib.contextmanager
def mounted(program, objects, folder):
    point, state = folder / "my mount", folder / "state"
    for each in (point, state):
        each.mkdir(parents=True)
    env = os.environ | {"MOUNT_OBJECTS": str(objects), "MOUNT_STATE": str(state)}
    command = [program, "-f", "-s", "-o", "fsname=models,subtype=gcsfuse", point]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as server:
        try:
            while not point.is_mount():
                if server.poll() is not None:
                    pytest.skip(f"This machine allows no FUSE mounts: {server.stderr.read()}")
                time.sleep(0.01)
            yield SimpleNamespace(point=point, out=point / "out", state=state, objects=objects)
        finally:
            server.terminate()


@pytest.fixture
def hosts(fuse_program, tmp_path):
    """One bucket, as two machines mount it."""
    (objects := tmp_path / "objects").mkdir()
    with (
        mounted(fuse_program, objects, tmp_path / "first") as first,
        mounted(fuse_program, objects, tmp_path / "second") as second,
    ):
        yield first, second


@pytest.fixture
def mount(hosts):
    return hosts[0]


@pytest.mark.parametrize("target", TARGETS)
def test_output_is_streamed_and_is_that_on_a_disk(mount, tiny, other, target, out):
    run("convert", other, mount.out, *TARGETS["shards" if target == "maxtext" else target])
    assert "--force" in run("convert", tiny, mount.out, *TARGETS[target], status=2).stderr
    run("convert", tiny, mount.out, *TARGETS[target], "--force")
    run("convert", tiny, out, *TARGETS[target])
    assert state_of(mount.objects / "out") == state_of(out)
    assert os.listdir(mount.objects) == ["out"]
    assert not (mount.state / "slow").exists()


def test_orbax_reads_what_two_hosts_wrote(hosts, golden):
    qwen = golden("qwen3")
    parts = [start("convert", qwen.hf, hosts[i % 2].out, f"--part={i}/4") for i in range(4)]
    assert [(part.communicate()[1], part.returncode) for part in parts] == [("", 0)] * 4
    run("convert", qwen.hf, hosts[1].out, "--commit")
    assert_same(restore(hosts[0].out / "0/items"), restore(qwen / "scanned"))
    assert os.listdir(hosts[0].objects) == ["out"]


def test_parts_on_two_hosts_share_no_file(hosts, tiny, out):
    run("convert", tiny, hosts[0].out, "--to=hf", "--part=0/2")
    assert "1/2" in run("convert", tiny, hosts[1].out, "--to=hf", "--commit", status=2).stderr
    run("convert", tiny, hosts[1].out, "--to=hf", "--part=1/2")
    run("convert", tiny, hosts[0].out, "--to=hf", "--commit")
    run("convert", tiny, out, "--to=hf")
    assert files_in(hosts[1].out) == files_in(out)
    assert not any((host.state / "slow").exists() for host in hosts)


@pytest.mark.parametrize(
    ("target", "failing"),
    [
        ("maxtext", "gathered/"),
        ("maxtext", "d/index"),
        ("shards", "new/model-"),
        ("shards", "config"),
    ],
)
def test_upload_that_fails_at_the_close_publishes_nothing(mount, tiny, target, failing):
    (mount.state / "fault").write_text(failing)
    assert failing in run("convert", tiny, mount.out, *TARGETS[target], status=3).stderr
    assert not mount.out.exists()
    (mount.state / "fault").unlink()
    outcome = converted(tiny, mount.out, *TARGETS[target])
    assert outcome["resumed_bytes"] == (0 if failing == "gathered/" else outcome["bytes"])
    run("diff", mount.out, tiny)


def test_resuming_without_force_deletes_nothing_of_the_users(mount, tiny):
    (mount.state / "fault").write_text("committed")
    run("convert", tiny, mount.out, status=3)
    (mount.state / "fault").unlink()
    (mount.out / "notes.txt").write_text("mine")
    assert "--force" in run("convert", tiny, mount.out, status=2).stderr
    assert (mount.out / "notes.txt").read_text() == "mine"
    (mount.out / "notes.txt").unlink()
    run("convert", tiny, mount.out)
    run("diff", mount.out, tiny)


def test_logits_that_fail_at_the_close_are_not_published(mount, tiny):
    words = ["logits", tiny, "--tokens=1,2", f"--output={mount.out}"]
    (mount.state / "fault").write_text("/new")
    run(*words, status=3)
    assert not os.listdir(mount.objects)
    (mount.state / "fault").unlink()
    run(*words)
    assert os.listdir(mount.objects) == ["out"]


def test_pieces_that_the_mount_damaged_are_written_again(mount, tiny):
    run("convert", tiny, mount.out, "--to=hf", "--part=1/1")
    flip_bit(largest_file(next(mount.objects.glob("*/*/gathered"))), 3)
    assert "Run it again" in run("convert", tiny, mount.out, "--to=hf", status=3).stderr
    run("convert", tiny, mount.out, "--to=hf")
    assert tensors_of(mount.out) == tensors_of(tiny)


def test_mount_without_renames_is_refused_with_the_buckets_path(mount, tiny):
    (mount.state / "fault").write_text("no-renames")
    message = run("convert", tiny, mount.point / "runs/out", status=3).stderr
    assert "gs://models/runs/out" in message
    assert not os.listdir(mount.objects)


def test_mount_point_itself_is_refused(mount, tiny):
    assert f"{mount.point}/model" in run("convert", tiny, mount.point, "--force", status=2).stderr
    run("convert", tiny, mount.point / "model")


@contextlib.contextmanager
def held_up(source, destination):
    """A run in this process that is at its first tile. Gives its outcome's future."""
    reached, released = threading.Event(), threading.Event()

    def waiting(*_):
        reached.set()
        released.wait(60)

    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(tensorferry.convert, source, destination, to="hf", progress=waiting)
        try:
            assert reached.wait(60)
            yield outcome
        finally:
            released.set()


def test_runs_on_two_hosts_do_not_mix(hosts, tiny, other):
    with held_up(tiny, hosts[0].out) as first:
        message = run("convert", other, hosts[1].out, "--to=hf", "--force", status=3).stderr
    assert "another" in message
    assert first.result().written
    assert tensors_of(hosts[1].out) == tensors_of(tiny)


def test_run_that_lost_its_lease_changes_nothing(mount, tiny):
    with held_up(tiny, mount.out) as stalled:
        (lease,) = mount.objects.glob("*/lease-*")
        lease.rename(lease.with_name("lease-elsewhere_1_0-0"))
    assert "another" in str(stalled.exception())
    assert not mount.out.exists()


def test_dry_run_states_the_second_copy_of_safetensors(mount, tiny):
    plans = [converted(tiny, mount.out, *flags, "--dry-run") for flags in ([], ["--to=hf"])]
    assert [plan["temporary_bytes"] for plan in plans] == [0, plans[1]["bytes"]]


@pytest.mark.parametrize("lacks", ["folder-renames", "locks", "rename-flags"])
def test_what_a_file_system_lacks_is_found_by_trying(faulty, tiny, other, lacks, tmp_path, out):
    env = faulty("error", 0, tmp_path, lacks)
    run("convert", other, out, env=env)
    for flag in ("--part=0/2", "--part=1/2", "--commit"):
        assert "warning" not in run("convert", tiny, out, "--force", flag, env=env).stderr
    run("diff", out, tiny)
    assert os.listdir(tmp_path) == ["out"]


def test_replacing_follows_no_link_out_of_the_old_output(faulty, tiny, tmp_path, out):
    kept = write_files(tmp_path / "kept", {"file": b"precious"})
    out.mkdir()
    (out / "link").symlink_to(kept)
    run("convert", tiny, out, "--to=hf", "--force", env=faulty("error", 0, out.parent, "locks"))
    assert sorted(os.listdir(out)) == ["config.json", "model.safetensors"]
    assert files_in(kept) == {"file": b"precious"}


@pytest.mark.parametrize(("target", "fault"), [("maxtext", "kill"), ("shards", "error")])
def test_fault_at_each_step_without_folder_renames(faulty, tiny, other, target, fault, tmp_path):
    root = tmp_path / "root"
    out = root / "out"
    marker = out / {"maxtext": "0/items/commit_success.txt"}.get(
        target, "model.safetensors.index.json"
    )
    flags = [*TARGETS[target], "--threads=1", "--force"]
    run("convert", tiny, tmp_path / "new", *flags)
    run("convert", other, tmp_path / "old/out", *flags)
    before, new = files_in(tmp_path / "old"), state_of(tmp_path / "new")
    either, tried, resumed = [tensors_of(tmp_path / name) for name in ("new", "old/out")], [], set()
    # Each change to the files takes several operations.
    for at in itertools.count(1, 3):
        shutil.rmtree(root, ignore_errors=True)
        write_files(root, before)
        done = attempt("convert", tiny, out, *flags, env=faulty(fault, at, root, "folder-renames"))
        if "FAULT" not in done.stderr:
            break
        story = f"operation {at}: {done.stderr}"
        assert done.returncode in (0, -signal.SIGKILL if fault == "kill" else 3), story
        assert done.returncode != 0 or state_of(out) == new, story
        try:
            assert tensors_of(out) in either, story
        except tensorferry.InputError:
            assert not marker.exists(), story
        # Names are new in each run, and many operations leave the same files as the one before.
        left = [sorted(map(len, files_in(folder).values())) for folder in (root, out)]
        if left not in tried and done.returncode != 0:
            tried.append(left)
            env = faulty(fault, 0, root, "folder-renames")
            outcome = json.loads(run("convert", tiny, out, *flags, "--json", env=env).stdout)
            assert state_of(out) == new, story
            assert not (root / f"{STAGING}out").exists(), story
            resumed.add(outcome["resumed_bytes"] == outcome["bytes"])
    assert (done.returncode, state_of(out), os.listdir(root)) == (0, new, ["out"])
    assert resumed == {False, True}
