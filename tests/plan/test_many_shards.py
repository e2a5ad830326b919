"""Checkpoints from many devices need little disk, few writes, and any number of threads."""

import json
import os
import re
import subprocess
import time

import jax
import orbax.checkpoint as ocp
import pytest
from cloud_support import converted, start
from support import (
    PROGRAM,
    assert_same,
    llama_in_maxtext,
    load_hf,
    nest,
    random_llama,
    run,
    with_small_scratch,
)

MODEL = "--model=llama3.1-8b"
SMALL = [MODEL, "--memory=48MiB"]


@pytest.fixture(scope="module")
def hf(tmp_path_factory):
    sizes = {"embed": 512, "heads": 4, "kv_heads": 1, "head": 64, "mlp": 4096, "layers": 8}
    return random_llama(tmp_path_factory.mktemp("shards") / "hf", **sizes, vocab=64)


def saved_in_chunks(hf, folder, shards):
    """Orbax cuts each array into about that many chunks."""
    tree = nest({name: jax.device_put(a) for name, a in llama_in_maxtext(hf).items()})
    chunks = jax.tree.map(
        lambda a: ocp.SaveArgs(chunk_byte_size=max(a.nbytes // shards, 4096)), tree
    )
    with ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_zarr3=True)) as checkpointer:
        checkpointer.save(folder, args=ocp.args.PyTreeSave(tree, save_args=chunks))
    return folder


@pytest.fixture(scope="module")
def tree(hf):
    return saved_in_chunks(hf, hf.parent / "tree", 512)


@pytest.fixture(scope="module")
def whole_chunks(hf):
    return saved_in_chunks(hf, hf.parent / "whole", 1)


def writes_of(*words):
    """A shell is charged with the system calls of the children that it has waited for."""
    command = ["sh", "-c", '"$@" >&2 && cat /proc/$$/io', "sh", PROGRAM, *map(str, words)]
    return int(re.search(r"syscw: (\d+)", subprocess.check_output(command, text=True))[1])


def test_writes_grow_with_bytes_and_not_with_chunks(hf, tree, whole_chunks, tmp_path, out):
    assert "; 0 take two passes" not in run("convert", tree, out, *SMALL, "--dry-run").stdout
    few = writes_of("convert", whole_chunks, tmp_path / "few", *SMALL)
    assert 0 < writes_of("convert", tree, out, *SMALL) < 2 * few
    assert_same(load_hf(out), load_hf(hf))


def test_export_waits_in_its_own_space(hf, tree, out):
    assert converted(tree, out, *SMALL, "--dry-run")["scratch_bytes"] == 0
    assert converted(tree, out, *SMALL)["scratch_bytes"] == 0
    assert_same(load_hf(out), load_hf(hf))


def killed_midway(words, out):
    """Returns whether the run ended first."""
    with start("convert", *words, "--threads=1") as process:
        while process.poll() is None and not any(
            journal.read_text().count("\n") > 10
            for journal in out.parent.glob(".*/*/journal-0-of-1")
        ):
            time.sleep(0.001)
        process.kill()
    return process.returncode == 0


def test_export_that_is_killed_in_its_own_space_resumes(hf, whole_chunks, out):
    words = [whole_chunks, out, *SMALL]
    has_ended = killed_midway(words, out)
    assert converted(*words, "--force")["resumed_bytes"] > 0 or has_ended
    assert_same(load_hf(out), load_hf(hf))


def test_what_a_part_has_finished_is_never_lent(hf, whole_chunks, out):
    words = [whole_chunks, out, *SMALL]
    for part in range(2):
        converted(*words, f"--part={part}/2")
    # As after a power cut, which the parts' flushed lists outlive.
    for journal in out.parent.glob(".*/*/journal-*"):
        journal.write_text("")
    if not killed_midway(words, out):
        converted(*words, "--commit")
    assert_same(load_hf(out), load_hf(hf))


def test_tmpdir_is_not_looked_at_unless_it_is_needed(hf, tmp_path, out):
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    run("convert", hf, out, env=os.environ | {"TMPDIR": str(tmp_path / "loop/below")})


def test_more_threads_need_no_more_scratch(whole_chunks, out):
    words = [whole_chunks, out, MODEL, "--to=maxtext", "scan_layers=false", "--memory=64MiB"]
    plans = [converted(*words, "--dry-run", f"--threads={threads}") for threads in (1, 2, 64)]
    assert {plan["scratch_bytes"] for plan in plans} == {512 * 4096 * 8 * 2}


def test_dry_run_names_the_memory_that_would_use_every_thread(tree, out):
    words = ["convert", tree, out, MODEL, "--dry-run", "--threads=64"]
    said = re.search(r"allows (\d+) of 64; --memory (\w+) would", run(*words).stdout)
    assert json.loads(run(*words, "--json").stdout)["workers"] == int(said[1]) < 64
    assert "the memory allows all 64" in run(*words, "--memory", said[2]).stdout


def test_compare_fits_a_small_disk(hf, whole_chunks, tmp_path):
    done = with_small_scratch(tmp_path / "small", "diff", hf, whole_chunks, *SMALL)
    assert done.returncode == 0 and "Raise --memory" in done.stderr, done.stderr


def test_export_to_a_bucket_fits_a_small_disk_and_says_how_to_go_faster(
    hf, whole_chunks, bucket, tmp_path
):
    words = ["convert", whole_chunks, "gs://bucket/slow", *SMALL]
    slow = with_small_scratch(tmp_path / "small", *words)
    assert slow.returncode == 0 and "Raise --memory" in slow.stderr, slow.stderr
    run("diff", hf, "gs://bucket/slow")
    fast = with_small_scratch(tmp_path / "other", *words[:-1], "--force")
    assert fast.returncode == 0 and "Raise --memory" not in fast.stderr, fast.stderr
