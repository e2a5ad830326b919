"""Finished work outlives whatever leaves the source's bytes alone, and nothing else."""

import json
import os
import time

import pytest
import tensorferry
from support import copy_of, run

pytest_plugins = ["storage_fixtures"]


@pytest.fixture(params=["hf", "maxtext"])
def target(request):
    return request.param


@pytest.fixture(params=["disk", "bucket", "mount"])
def convert(request, target, faulty, bucket, tmp_path):
    out = "gs://bucket/out" if request.param == "bucket" else tmp_path / "work/out"
    env = faulty("error", 0, tmp_path / "work", "locks") if request.param == "mount" else None

    def command(source, *flags, status=0):
        return run(
            "convert", source, out, f"--to={target}", "--json", *flags, status=status, env=env
        )

    command.out = out
    return command


@pytest.fixture
def weights(tiny, tmp_path):
    file = copy_of(tiny, tmp_path / "hf") / "model.safetensors"
    time.sleep(0.02)  # A file's times are only as fine as the kernel's tick.
    return file


def kept_share(done):
    outcome = json.loads(done.stdout)
    return outcome["resumed_bytes"] / outcome["bytes"]


@pytest.mark.parametrize("flags", [[], ["--commit"]], ids=str)
def test_chmod_and_link_keep_the_work(convert, weights, tiny, flags, bucket, tmp_path):
    convert(weights.parent, "--part=0/2")
    weights.chmod(0o440)
    convert(weights.parent, "--part=1/2")
    os.link(weights, tmp_path / "backup")
    bucket.requests.clear()
    done = convert(weights.parent, *flags)
    assert str(weights) in done.stderr
    assert kept_share(done) == (0 if flags else 1)
    assert not any("/pieces/" in request.object for request in bucket.logged("upload"))
    run("diff", convert.out, tiny)


@pytest.mark.parametrize("flags", [[], ["--commit"]], ids=str)
def test_edit_that_puts_the_time_back_is_never_missed(convert, weights, tiny, flags):
    convert(weights.parent, "--part=1/1")
    status, data = weights.stat(), weights.read_bytes()
    weights.write_bytes(data[:-2] + bytes([data[-2] ^ 1]) + data[-1:])
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    done = convert(weights.parent, *flags)
    assert "afresh" in done.stderr
    assert flags or 0.5 < kept_share(done) < 1
    run("diff", convert.out, weights.parent)
    run("diff", convert.out, tiny, status=1)


@pytest.mark.parametrize("flags", [[], ["--commit"]], ids=str)
def test_such_an_edit_of_every_weight_leaves_old_files_unused(convert, weights, flags):
    convert(weights.parent, "--part=1/1")
    status, data = weights.stat(), weights.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    weights.write_bytes(data[:start] + bytes(byte ^ 1 for byte in data[start:]))
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    convert(weights.parent, *flags)
    run("diff", convert.out, weights.parent)


def test_commit_names_the_file_that_changed(convert, weights):
    convert(weights.parent, "--part=1/1")
    weights.write_bytes(weights.read_bytes())
    message = convert(weights.parent, "--commit", status=2).stderr
    assert f"{weights} changed" in message
    assert "config.json" not in message
    convert(weights.parent, "--part=1/1")
    convert(weights.parent, "--commit")


def test_unrelated_files_in_a_tree_keep_the_work(convert, tiny, tmp_path):
    run("convert", tiny, tmp_path / "orbax")
    tree = tmp_path / "orbax/0/items"
    convert(tree, "--part=1/1")
    (tree / "logs").mkdir()
    for name in ("NOTES.txt", "logs/today", "d/.DS_Store", "commit_success.txt"):
        (tree / name).write_text("new")
    done = convert(tree)
    assert (kept_share(done), "touched" in done.stderr) == (1, False)


@pytest.mark.parametrize("is_edit", [False, True], ids=["chmod", "edit"])
def test_change_during_the_run_is_named(weights, is_edit, out):
    def change(*_):
        os.utime(weights) if is_edit else weights.chmod(0o440)

    with pytest.raises(tensorferry.MachineError, match=f"^{weights} .* Run it again"):
        tensorferry.convert(weights.parent, out, progress=change)
    outcome = tensorferry.convert(weights.parent, out)
    assert outcome.resumed_bytes == (0 if is_edit else outcome.bytes)
    assert tensorferry.diff(out, weights.parent)
