"""`convert --part` and `--commit`; `validate --part` and `--merge`."""

import json
import os

import numpy as np
import pytest
import safetensors.numpy
import tensorferry
from cloud_support import STAGING, attempt, comparable, converted, start, tensors_of
from servers import files_in
from support import (
    assert_same,
    copy_of,
    edited_hf,
    flip_bit,
    largest_file,
    llama_in_maxtext,
    load_hf,
    random_llama,
    restore,
    run,
    save_orbax,
    validate,
)


def in_parts(count, *words):
    """Runs all the parts at once, and then commits."""
    running = [start("convert", *words, f"--part={i}/{count}", "--json") for i in range(count)]
    for process in running:
        printed, said = process.communicate()
        assert process.returncode == 0, said
        assert json.loads(printed)["written"] is False
    assert converted(*words, "--commit")["written"]


@pytest.mark.parametrize("place", ["disk", "bucket"])
@pytest.mark.parametrize("flags", [[], ["--shard-size=50KB"], ["--to=safetensors"]], ids=str)
def test_safetensors_are_a_single_runs_byte_for_byte(golden, bucket, place, flags, tmp_path):
    qwen = golden("qwen3")
    words = flags if "--to=safetensors" in flags else [*flags, *qwen.words]
    run("convert", qwen / "scanned", tmp_path / "single/out", *words)
    root = tmp_path / "parts" if place == "disk" else "gs://bucket"
    in_parts(3, qwen / "scanned", f"{root}/out", *words)
    assert (files_in(root) if place == "disk" else bucket.files()) == files_in(tmp_path / "single")


@pytest.mark.parametrize("place", ["disk", "bucket"])
@pytest.mark.parametrize("flags", [[], ["--compress"]], ids=str)
def test_orbax_holds_a_single_runs_tensors(golden, bucket, place, flags, out):
    qwen = golden("qwen3")
    in_parts(3, qwen.hf, out if place == "disk" else "gs://bucket/out", *flags)
    assert_same(restore(bucket.download("out", out) / "0/items"), restore(qwen / "scanned"))
    assert not any(STAGING in name for name in [*bucket.objects, *os.listdir(out.parent)])


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Its MLP's tensors are of several pieces, so parts end inside them."""
    sizes = {"embed": 256, "heads": 2, "kv_heads": 1, "head": 64, "mlp": 17000, "layers": 2}
    return random_llama(tmp_path_factory.mktemp("large") / "hf", **sizes, vocab=32)


@pytest.mark.parametrize("memory", ["1GiB", "24MiB"])
def test_parts_that_end_inside_a_compressed_chunk(large, memory, tmp_path, out):
    tree = save_orbax(tmp_path / "tree", llama_in_maxtext(large))
    in_parts(4, tree, out, "--model=llama3.1-8b", f"--memory={memory}")
    assert_same(load_hf(out), load_hf(large))


def test_flipped_bit_is_found_in_a_tensor_that_parts_share(tmp_path, out):
    safetensors.numpy.save_file({"a": np.ones((5, 2**20), np.float32)}, tmp_path / "theirs")
    words = [tmp_path / "ours", out, "--to=safetensors"]
    run("convert", tmp_path / "theirs", words[0], words[2])
    in_parts(2, *words)
    out.unlink()
    flip_bit(words[0], -1)
    done = [attempt("convert", *words, f"--part={index}/2") for index in range(2)]
    assert any(part.returncode == 2 and "CRC-32C" in part.stderr for part in done)
    run("convert", *words, "--commit", status=2)
    # This takes over the piece that the other part wrote.
    assert "CRC-32C" in run("convert", *words, status=2).stderr


def test_more_parts_than_pieces(tiny, out):
    for index in range(1, 16):
        assert not tensorferry.convert(tiny, out, to="hf", part=f"{index}/15").written
    assert not out.exists()
    assert tensorferry.convert(tiny, out, to="hf", commit=True).written
    assert tensors_of(out) == tensors_of(tiny)


def test_parts_share_the_work_and_repeat_none(tiny, out):
    for part in ("0/2", "1/2"):
        converted(tiny, out, "--part", part)
    again = [converted(tiny, out, "--part", part) for part in ("1/2", "2/2")]
    shares = [outcome["resumed_bytes"] / outcome["bytes"] for outcome in again]
    assert sum(shares) == pytest.approx(1)
    assert min(shares) > 0.3


@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_commit_names_the_missing_parts(tiny, bucket, place, out):
    out = out if place == "disk" else "gs://bucket/out"
    assert "--part" in run("convert", tiny, out, "--commit", status=2).stderr
    for part in ("0/4", "2/4"):
        run("convert", tiny, out, "--part", part)
    message = run("convert", tiny, out, "--commit", status=2).stderr
    assert [f"{index}/4" in message for index in range(4)] == [False, True, False, True]
    run("inspect", out, status=2)
    for part in ("1/4", "3/4"):
        run("convert", tiny, out, "--part", part)
    run("convert", tiny, out, "--commit")
    run("diff", out, tiny)


@pytest.mark.parametrize("place", ["disk", "bucket"])
@pytest.mark.parametrize("change", ["source", "dtype"])
def test_parts_of_different_plans_are_never_joined(tiny, bucket, place, change, tmp_path, out):
    out = out if place == "disk" else "gs://bucket/out"
    negated = {name: -tensor for name, tensor in load_hf(tiny).items()}
    first = [tiny, out, "--to=hf"]
    second = [*first, "--dtype=float16"]
    if change == "source":
        second = [edited_hf(tiny, tmp_path / "other", negated), *first[1:]]
    run("convert", *first, "--part=0/2")
    run("convert", *second, "--part=1/2")
    for words in (first, second):
        run("convert", *words, "--commit", status=2)
    run("convert", *second, "--part=0/2")
    run("convert", *second, "--commit")
    run("diff", out, second[0])


def test_old_output_stays_until_the_commit(tiny, golden, out):
    run("convert", golden("llama").hf, out, "--to=hf")
    old = files_in(out)
    assert "--force" in run("convert", tiny, out, "--part=1/1", status=2).stderr
    run("convert", tiny, out, "--part=1/1", "--force")
    assert files_in(out) == old
    run("convert", tiny, out, "--commit", "--force")
    run("diff", out, tiny)


@pytest.mark.parametrize("part", ["3", "3/2", "0/0", "-1/2", "a/b", "1/2/3", "1/2 --commit"])
def test_bad_part(tiny, part, out):
    assert "--part" in run("convert", tiny, out, *f"--part={part}".split(), status=2).stderr
    assert not list(out.parent.iterdir())


def measured(file, count, *words, skip=()):
    parts = [index for index in range(count) if index not in skip]
    file.write_text("".join(run("validate", *words, f"--part={i}/{count}").stdout for i in parts))
    return f"--merge={file}"


def spoiled(model, folder):
    """Faults that only show between tensors, which different parts read."""
    hf = load_hf(model)
    gate, up, down = (f"model.layers.1.mlp.{name}_proj.weight" for name in ("gate", "up", "down"))
    nan = hf["model.norm.weight"].copy()
    nan[3] = np.nan
    changes = {gate: hf[up], up: hf[gate], down: hf[up].T.copy(), "model.norm.weight": nan}
    return edited_hf(model, folder, changes)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("case", ["sound", "spoiled", "spoiled export", "damaged"])
def test_merged_report_is_a_single_runs(golden, case, count, tmp_path, out):
    source = golden("qwen3").hf
    hf = spoiled(source, tmp_path / "hf") if "spoiled" in case else source
    run("convert", source if case == "spoiled export" else hf, out)
    if case == "damaged":
        flip_bit(largest_file(out / "0/items/d"))
    pair = [hf, "--reference", out] if case == "spoiled export" else [out, "--reference", source]
    words = [*pair, "--tokens=1,2,3", "--threads=1"]
    words += ["--checks=values,compare"] * (case == "damaged")
    status = int(case != "sound")
    single = validate(*words, status=status)
    merged = validate(*words, measured(tmp_path / "parts", count, *words), status=status)
    assert comparable(merged) == comparable(single)
    if "spoiled" in case:
        assert {"gate-up-swapped", "duplicate", "non-finite"} <= {e["code"] for e in merged.errors}


def test_parts_read_a_share_each_and_the_merge_reads_no_weights(golden, bucket, tmp_path):
    def fetched(*words):
        bucket.requests.clear()
        printed = run("validate", "gs://bucket/out", "--reference", source, *words).stdout
        data = [r for r in bucket.logged("download") if "/d/data" in r.object]
        return printed, sum(r.range.stop - r.range.start for r in data)

    source = golden("llama").hf
    run("convert", source, "gs://bucket/out")
    checks = "--checks=values,compare"
    _, whole = fetched(checks)
    parts = [fetched(checks, f"--part={index}/2") for index in range(2)]
    assert all(0.3 * whole < size < 0.7 * whole for _, size in parts)
    (tmp_path / "parts").write_text("".join(printed for printed, _ in parts))
    assert fetched(checks, f"--merge={tmp_path / 'parts'}")[1] == 0


def test_merge_refuses_missing_or_stale_parts(tiny, tmp_path):
    model, file = copy_of(tiny, tmp_path / "hf"), tmp_path / "parts"
    assert "1/3" in run("validate", model, measured(file, 3, model, skip=[1]), status=2).stderr
    merge = measured(file, 2, model)
    validate(model, merge)
    for words in ([tiny], [model, "--devices=2"], [model, "--reference", tiny]):
        assert "other" in run("validate", *words, merge, status=2).stderr
    flip_bit(model / "model.safetensors", -1)
    assert "other" in run("validate", model, merge, status=2).stderr
    file.write_text(file.read_text()[:-20])
    assert str(file) in run("validate", model, merge, status=2).stderr
