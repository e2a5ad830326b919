"""What trainers save beside the weights, and Tunix's own models."""

import numpy as np
import pytest
from support import (
    assert_same,
    load_hf,
    logits,
    recorded,
    refused,
    restore,
    run,
    save_orbax,
    validate,
)


@pytest.fixture(scope="module")
def weights(golden):
    return restore(golden("llama") / "scanned")


@pytest.fixture(scope="module")
def expected(golden, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain") / "hf"
    run("convert", golden("llama") / "scanned", folder, *golden("llama").words)
    return load_hf(folder)


@pytest.mark.parametrize("collection", ["params.", ""])
def test_diloco_exports_its_global_weights(golden, weights, expected, collection, tmp_path, out):
    state = {"step": np.array(4)}
    for name, value in weights.items():
        path = name.removeprefix("params.params.")
        state[f"params.{collection}{path}"] = value
        state[f"inner_state.params.params.{path}"] = np.stack([value + 1, value - 1])
        state[f"outer_opt_state.0.trace.{path}"] = value * 0.1
    tree = save_orbax(tmp_path / "items", state)
    assert "DiLoCo" in run("convert", tree, out, *golden("llama").words).stderr
    assert_same(load_hf(out), expected)
    assert validate(tree, *golden("llama").words).beside_assumption == []


@pytest.mark.parametrize(
    "module",
    [
        "params._overwrite_with_gradient.decoder.layers.mlp.wi_0.Fp8DotGeneralOp_0",
        "params.params.decoder.layers.mlp.wi_0.Fp8DirectDotGeneralOp_0",
        "params.params.decoder.layers.mlp.fp8_einsum",
    ],
)
def test_fp8_statistics_are_training_state(golden, weights, expected, module, tmp_path, out):
    statistics = {
        f"{module}.{operand}_{kind}": np.ones((3, 4), np.float32)
        for operand in ("input", "kernel", "output_grad")
        for kind in ("scale", "amax_history")
    }
    tree = save_orbax(tmp_path / "items", weights | statistics)
    run("convert", tree, out, *golden("llama").words)
    assert_same(load_hf(out), expected)


def test_scale_of_a_kernel_is_still_quantisation(golden, weights, tmp_path, out):
    scale = {"params.params.decoder.layers.mlp.wo.kernel_scale": np.ones((3, 1), np.float32)}
    tree = save_orbax(tmp_path / "items", weights | scale)
    refused(tree, out, *golden("llama").words, naming=["kernel_scale", "never have been applied"])


def test_real_diloco_run(runs, tmp_path, out):
    """Its replicas are one step past the global weights, whose logits the trainer recorded."""
    run("convert", runs / "diloco/checkpoints", out, "--model", "qwen3-0.6b")
    trained = recorded(runs / "diloco")
    ours = logits(out, trained["input_ids"].ravel(), tmp_path / "logits.safetensors")
    # MaxText rounds a tied head to bfloat16.
    np.testing.assert_allclose(ours.ravel(), trained["logits"].ravel(), atol=0.05)


def test_real_fp8_training_run(runs, out):
    folder = runs / "fp8-training"
    run("convert", folder / "checkpoints", out, "--model", "llama3.1-8b")
    assert {str(tensor.dtype) for tensor in load_hf(out).values()} == {"float32"}
