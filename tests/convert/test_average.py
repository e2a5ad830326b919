"""--average, held to NumPy's mean of what real Orbax reads."""

import json
import shutil

import numpy as np
import pytest
from support import (
    BF16,
    assert_same,
    llama_in_maxtext,
    load_hf,
    peak_mib,
    random_llama,
    refused,
    restore,
    run,
    save_orbax,
)

MODEL = ("--model", "llama3.1-8b")
SIZES = {"embed": 48, "heads": 4, "kv_heads": 2, "head": 16, "mlp": 72, "layers": 3, "vocab": 50}
NUMBERS = (5, 10, 20, 100)


def mean_of(steps):
    """In float32, from the oldest."""
    return {k: sum(s[k].astype(np.float32) for s in steps) / len(steps) for k in steps[0]}


def rounded(tensors, dtype):
    return {name: value.astype(dtype) for name, value in tensors.items()}


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    shapes = llama_in_maxtext(random_llama(tmp_path_factory.mktemp("llama") / "hf", **SIZES))
    random = np.random.default_rng(1)
    return [
        {k: random.normal(size=v.shape).astype(BF16) for k, v in shapes.items()} for _ in NUMBERS
    ]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, steps):
    root = tmp_path_factory.mktemp("run")
    for number, weights in zip(NUMBERS, steps, strict=True):
        save_orbax(root / f"{number}/items", weights)
    return root


@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [BF16, np.float32])
def test_the_mean_is_rounded_once(count, dtype, trained, steps, out):
    name = np.dtype(dtype).name
    run("convert", trained, out, *MODEL, "--to", "maxtext", "--average", count, "--dtype", name)
    assert_same(restore(out / "0/items"), rounded(mean_of(steps[-count:]), dtype))


def test_a_fold_comes_before_the_rounding(trained, steps, tmp_path, out):
    done = run("convert", trained, out, *MODEL, "--average", 3)
    assert "averaging steps 10, 20, 100" in done.stderr
    exact = save_orbax(tmp_path / "mean", mean_of(steps[1:]))
    run("convert", exact, tmp_path / "wanted", *MODEL, "--dtype", "bfloat16")
    assert_same(load_hf(out), load_hf(tmp_path / "wanted"))


@pytest.mark.parametrize("source", [(".", "--step", 20), ("20",), ("20/items",)])
def test_it_ends_at_the_step_that_is_named(source, trained, steps, out):
    run("convert", trained / source[0], out, *source[1:], *MODEL, "--to", "maxtext", "--average", 2)
    assert_same(restore(out / "0/items"), rounded(mean_of(steps[1:3]), BF16))


def test_steps_may_differ_in_type_and_chunks(steps, tmp_path, out):
    root = tmp_path / "run"
    wider = {name: value.astype(np.float32) / 3 for name, value in steps[0].items()}
    save_orbax(root / "1/items", wider, use_zarr3=False, use_ocdbt=False)
    run("convert", save_orbax(tmp_path / "b", steps[1]), tmp_path / "c", *MODEL, "--to", "maxtext")
    shutil.move(tmp_path / "c/0", root / "2")
    save_orbax(root / "3/items", steps[2])
    shutil.copytree(root / "3", root / "4.orbax-checkpoint-tmp")
    run("convert", root, out, *MODEL, "--to", "maxtext", "--average", 3)
    assert_same(restore(out / "0/items"), rounded(mean_of([wider, *steps[1:3]]), BF16))


@pytest.mark.parametrize("name", ["pretrain", "restarted", "tunix-whole"])
def test_a_real_run_exports_as_the_mean_of_its_exports(name, runs, golden, tmp_path, out):
    words = ["--dtype", "float32", *(["--base", golden("qwen3").hf] if "tunix" in name else [])]
    exports = []
    for step in sorted((runs / name / "checkpoints").iterdir()):
        run("convert", step, tmp_path / step.name, *words)
        exports.append(load_hf(tmp_path / step.name))
    run("convert", runs / name, out, *words, "--average", 2)
    assert any((exports[0][k] != exports[1][k]).any() for k in exports[0])
    assert_same(load_hf(out), mean_of(exports), atol=3e-7)


def test_lora_steps_are_merged_before_they_are_averaged(runs, tmp_path, out):
    root = shutil.copytree(runs / "lora", tmp_path / "run")
    factors = restore(root / "checkpoints/3/model_params")
    halved = {name: value / 2 for name, value in factors.items()}
    save_orbax(root / "checkpoints/2/model_params", halved)
    words = ("--base", runs / "inputs/q3-mt", "--to", "hf", "--dtype", "float32")
    for step in (2, 3):
        run("convert", root, tmp_path / str(step), "--step", step, *words)
    run("convert", root, out, "--average", 2, *words)
    assert_same(load_hf(out), mean_of([load_hf(tmp_path / n) for n in "23"]), atol=1e-7)
    refused(root, tmp_path / "adapter", "--average", 2, naming=["--base"])


def test_counts_are_the_last_step_s(runs, tmp_path):
    from safetensors.numpy import load_file

    run("convert", runs / "pretrain", tmp_path / "f", "--to", "safetensors", "--average", 2)
    assert load_file(tmp_path / "f")["step"] == 2


def test_other_steps_do_not_resume_from_its_parts(trained, out):
    words = (*MODEL, "--to", "maxtext")
    run("convert", trained, out, *words, "--average", 2, "--part", "1/1")
    done = run("convert", trained, out, *words, "--average", 3, "--commit", status=2)
    assert "Run them again with --part" in done.stderr


def test_bad_input_names_its_cause(trained, steps, runs, golden, tmp_path, out):
    refused(trained, out, *MODEL, "--average", 5, naming=["only 4: 5, 10, 20, 100"])
    refused(trained, out, *MODEL, "--average", 0, naming=["--average"])
    refused(golden("qwen3").hf, out, "--average", 2, naming=["steps of a run"])
    root = shutil.copytree(trained, tmp_path / "run")
    shutil.rmtree(root / "10")
    name = "params.params.decoder.logits_dense.kernel"
    save_orbax(root / "10/items", steps[1] | {name: np.zeros((48, 64), BF16)})
    refused(root, out, *MODEL, "--average", 4, naming=["step 10", name, "[48, 64]", "after 10"])
    run("convert", root, out, *MODEL, "--average", 2)


@pytest.mark.parametrize("to", ["hf", "maxtext"])
def test_it_keeps_within_the_memory(to, steps, tmp_path, out):
    large = {
        "params.params.token_embedder.embedding": (2**20, 48),
        "params.params.decoder.logits_dense.kernel": (48, 2**20),
    }
    for number in range(3):
        weights = steps[number] | {k: np.full(shape, number, BF16) for k, shape in large.items()}
        save_orbax(tmp_path / f"run/{number}/items", weights)
    words = (tmp_path / "run", out, *MODEL, "--to", to, "--average", 3, "--memory", "128MiB")
    planned = json.loads(run("convert", *words, "--dry-run", "--json").stdout)
    assert planned["memory_bytes"] <= 128 * 2**20
    assert to == "hf" or planned["scratch_bytes"] == 0
    assert peak_mib("convert", *words) < 128 + 64
    found = load_hf(out) if to == "hf" else restore(out / "0/items")
    assert all((value == 1).all() for value in found.values() if value.size > 2**20)
