"""Local output is whole or absent whatever happens, and the same command then finishes it."""

import itertools
import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import safetensors.numpy
from cloud_support import STAGING, attempt, converted, start, state_of, tensors_of
from servers import files_in, write_files
from support import (
    copy_of,
    edited_hf,
    flip_bit,
    largest_file,
    load_hf,
    refused,
    run,
    validate,
    write_sparse_safetensors,
)

pytest_plugins = ["storage_fixtures"]
NORM = "model.norm.weight"


COMMANDS = {
    "maxtext": ["convert"],
    "hf": ["convert", "--to=hf", "--shard-size=4KB"],
    "file": ["convert", "--to=safetensors"],
}


@pytest.mark.parametrize(
    ("target", "fault", "force"),
    [
        ("maxtext", "kill", False),
        ("maxtext", "full", False),
        ("hf", "kill", True),
        ("hf", "error", True),
        ("file", "error", False),
        ("file", "term", True),
    ],
)
def test_fault_at_every_file_operation(faulty, tiny, other, target, fault, force, tmp_path):
    def words(source, destination):
        return [*COMMANDS[target], source, destination, "--threads=1"]

    root = tmp_path / "root"
    out = root / "out"
    run(*words(tiny, tmp_path / "new"))
    run(*words(other, tmp_path / "old/out"))
    before = files_in(tmp_path / "old") if force else {}
    old, new = state_of(tmp_path / "old/out") if force else None, state_of(tmp_path / "new")
    command = words(tiny, out) + ["--force"] * force
    stopped = {"kill": -signal.SIGKILL, "term": 128 + signal.SIGTERM}.get(fault, 3)
    resumed, tried, closes = set(), [], 0
    for at in itertools.count(1):
        shutil.rmtree(root, ignore_errors=True)
        write_files(root, before).mkdir(exist_ok=True)
        done = attempt(*command, env=faulty(fault, at, root))
        if "FAULT" not in done.stderr:
            break
        story = f"operation {at}: {done.stderr}"
        assert done.returncode in (0, stopped), story
        closes += "FAULT in close" in done.stderr and done.returncode == stopped
        state = state_of(out)
        assert state == new or (state == old and done.returncode != 0), story
        if done.returncode == 3:
            assert str(root) in done.stderr.splitlines()[-1], story
        # Many operations leave the same files as the one before.
        left = {name: len(data) for name, data in files_in(root).items()}
        if state != new and left not in tried and (fault != "full" or at % 4 == 0):
            tried.append(left)
            resumed.add(json.loads(run(*command, "--json").stdout)["resumed_bytes"])
            assert (state_of(out), os.listdir(root)) == (new, ["out"]), story
    assert (done.returncode, state_of(out), os.listdir(root)) == (0, new, ["out"])
    assert at > 15
    assert closes > 1
    # With one thread, one piece is in flight: each finished tensor is a point to resume from.
    assert len(resumed) > len(load_hf(tiny)) or fault == "full"


def test_failed_read_of_the_source_is_never_taken_for_data(faulty, tiny, tmp_path, out):
    run("convert", tiny, tmp_path / "orbax")
    run("convert", tmp_path / "orbax", tmp_path / "whole")
    for at in itertools.count(1):
        shutil.rmtree(out, ignore_errors=True)
        env = faulty("error", at, tmp_path / "orbax")
        done = attempt("convert", tmp_path / "orbax", out, "--threads=1", env=env)
        if "FAULT" not in done.stderr:
            break
        assert done.returncode == 3 or state_of(out) == state_of(tmp_path / "whole"), done.stderr
        assert done.returncode == 0 or not out.exists()
    assert at > 15


@pytest.fixture
def halfway(faulty, tiny, tmp_path):
    """Kills a command when it has done part of its work. Returns the staging folder."""

    def kill(*words):
        root = Path(words[2]).parent
        for at in itertools.count(1):
            done = attempt(*words, "--threads=1", env=faulty("kill", at, root))
            assert done.returncode == -signal.SIGKILL, done.stderr
            (staging,) = list(root.glob(STAGING + "*")) or [None]
            piece = load_hf(tiny)["model.layers.0.input_layernorm.weight"].tobytes()
            if staging and any(piece in data for data in files_in(staging).values()):
                return staging
            if staging:
                shutil.rmtree(staging)

    (tmp_path / "work").mkdir()
    return kill


def test_resuming_is_said_and_does_not_depend_on_threads_or_memory(halfway, tiny, tmp_path):
    words = ["convert", tiny, tmp_path / "work/out", "--to=hf"]
    halfway(*words)
    done = run(*words, "--json", "--threads=3", "--memory=200MiB")
    outcome = json.loads(done.stdout)
    assert "resuming" in done.stderr
    assert 0 < outcome["resumed_bytes"] < outcome["bytes"]
    assert converted(tiny, tmp_path / "whole", "--to=hf")["resumed_bytes"] == 0
    assert files_in(tmp_path / "work/out") == files_in(tmp_path / "whole")


def test_staged_bytes_that_the_disk_lost_are_written_again(halfway, tiny, tmp_path):
    words = ["convert", tiny, tmp_path / "work/out", "--to=hf"]
    staging = halfway(*words)
    embedding = load_hf(tiny)["model.embed_tokens.weight"].tobytes()
    ((name, data),) = [item for item in files_in(staging).items() if embedding in item[1]]
    flip_bit(staging / name, data.index(embedding) + 9)
    run(*words)
    assert tensors_of(tmp_path / "work/out") == tensors_of(tiny)


@pytest.mark.parametrize("change", ["replaced", "edited", "elsewhere", "dtype", "shards", "target"])
def test_changed_source_or_plan_starts_afresh(halfway, tiny, change, tmp_path):
    source, out = copy_of(tiny, tmp_path / "source"), tmp_path / "work/out"
    halfway("convert", source, out, "--to=hf")
    file = source / "model.safetensors"
    negated = {name: -tensor for name, tensor in load_hf(tiny).items()}
    if change == "replaced":
        file.unlink()
        safetensors.numpy.save_file(negated, file)
    elif change == "edited":
        with file.open("r+b") as in_place:
            in_place.write(safetensors.numpy.save(negated))
    elif change == "elsewhere":
        source = edited_hf(tiny, tmp_path / "elsewhere", negated)
        shutil.copystat(file, source / file.name)
    flags = {"dtype": ["--to=hf", "--dtype=float16"], "shards": ["--to=hf", "--shard-size=4KB"]}
    flags = (flags | {"target": []}).get(change, ["--to=hf"])
    done = run("convert", source, out, *flags, "--json")
    assert json.loads(done.stdout)["resumed_bytes"] == 0
    assert "afresh" in done.stderr
    assert (str(file) in done.stderr) == (change in ("replaced", "edited"))
    run("convert", source, tmp_path / "whole", *flags)
    assert state_of(out) == state_of(tmp_path / "whole")


def test_rollout_resumes(halfway, tiny, tmp_path):
    run("convert", tiny, tmp_path / "orbax")
    flags = ["--target=native", "--shards=1"]
    words = ["rollout", tmp_path / "orbax", tmp_path / "work/out.safetensors", *flags]
    halfway(*words)
    assert "resuming" in run(*words).stderr
    run(*words, "--verify")


def test_two_runs_at_one_destination_do_not_mix(faulty, tiny, other, tmp_path, out):
    first = start("convert", tiny, out, "--to=hf", env=faulty("stop", 45, tmp_path))
    try:
        assert os.WIFSTOPPED(os.waitpid(first.pid, os.WUNTRACED)[1])
        for source, flags in [(tiny, []), (other, ["--force"]), (other, ["--part=1/2"])]:
            message = run("convert", source, out, "--to=hf", *flags, status=3).stderr
            assert "another" in message
    finally:
        first.send_signal(signal.SIGCONT)
        first.communicate()
    assert first.returncode == 0
    assert tensors_of(out) == tensors_of(tiny)


def test_destination_that_appears_during_the_run_is_kept(faulty, tiny, tmp_path, out):
    words = ["convert", tiny, out, "--to=safetensors"]
    process = start(*words, env=faulty("stop", 40, tmp_path))
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
    out.write_text("precious")
    process.send_signal(signal.SIGCONT)
    assert "--force" in process.communicate()[1]
    assert (process.returncode, out.read_text()) == (2, "precious")


def test_free_space_is_checked_first(tmp_path, out):
    rows = shutil.disk_usage(tmp_path).free // 2**20 + 4096
    source = write_sparse_safetensors(tmp_path / "huge.safetensors", {"a": [rows, 2**19]})
    refused(source, out, "--to=safetensors", naming=["free"], status=3)


@pytest.mark.parametrize("flags", [["--to=hf"], ["--to=safetensors"], [], ["--compress"]], ids=str)
def test_flipped_bit_is_found_in_either_format(tiny, flags, tmp_path, out):
    run("convert", tiny, out, *flags)
    assert validate(out, "--checks=values").check("values")["tensors_without_checksum"] == 0
    file = out if out.is_file() else largest_file(out) if flags == ["--to=hf"] else None
    flip_bit(file or largest_file(out / "0/items/d"), -101 if file else 101)
    report = validate(out, "--checks=values", status=1)
    assert "checksums verified" not in report.check("values")["summary"]
    error = report.error
    assert (error["code"], error["tensor"] in tensors_of_names(out)) == ("checksum", True)
    refused(out, tmp_path / "next", "--to=safetensors", naming=[error["tensor"]])


def tensors_of_names(path):
    return json.loads(run("inspect", path, "--json").stdout)["tensors"]


def test_digests_are_ignored_by_other_readers_and_after_their_edits(tiny, out):
    run("convert", tiny, out, "--to=hf")
    file = out / "model.safetensors"
    with safetensors.safe_open(file, "numpy") as opened:
        metadata = opened.metadata()
    assert metadata["format"] == "pt"
    assert any(key.startswith("tensorferry") for key in metadata)
    tensors = load_hf(out)
    tensors[NORM] = tensors[NORM] + tensors[NORM]
    safetensors.numpy.save_file(tensors, file, metadata=metadata)
    assert validate(out, "--checks=values").check("values")["tensors_without_checksum"] > 0
