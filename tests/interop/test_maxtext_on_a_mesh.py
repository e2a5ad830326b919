"""Real MaxText restores on eight CPU devices what was cut for its mesh."""

import numpy as np
import pytest
from interop_support import Peer, assert_logits_agree, import_model
from tiny_models import EXPERTS, TOKENS, model

MODELS = {
    "dense": model("llama"),
    "mixture": model("qwen3_moe", **EXPERTS, num_experts=6, norm_topk_prob=True),
}
MESHES = {
    "fsdp": ("dense", []),
    "tensor": ("dense", ["ici_tensor_parallelism=2", "scan_layers=false", "--compress"]),
    "experts": ("mixture", ["ici_fsdp_parallelism=4", "ici_expert_parallelism=2"]),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory, transformers5):
    """The models' folder, and their logits."""
    folder = tmp_path_factory.mktemp("models")
    jobs = {}
    for name, config in MODELS.items():
        jobs[f"make-{name}"] = {"action": "make", "path": folder / name, "config": config}
        jobs[name] = {"action": "logits", "path": folder / name, "tokens": TOKENS}
    return folder, transformers5.run(jobs)


@pytest.fixture(scope="module")
def loaded(tmp_path_factory, saved):
    folder = tmp_path_factory.mktemp("meshes")

    def prepare(name):
        original, options = MESHES[name]
        source = saved[0] / original
        if name == "tensor":  # From Orbax to Orbax.
            import_model(source, folder / "before", "--devices=4")
            source = folder / "before"
        arguments = import_model(source, folder / name, "--devices=8", *options)
        return {"action": "logits_and_shards", "arguments": arguments, "tokens": TOKENS}

    devices = "--xla_force_host_platform_device_count=8"
    return Peer("maxtext", "run_maxtext.py", folder, XLA_FLAGS=devices).run_each(MESHES, prepare)


@pytest.mark.parametrize("name", MESHES)
def test_logits_agree_with_transformers(name, loaded, saved):
    assert_logits_agree(loaded[name]["logits"], saved[1][MESHES[name][0]]["logits"])


@pytest.mark.parametrize("name", MESHES)
def test_chunks_are_the_shards_that_maxtext_makes(name, loaded):
    shapes = {key: value for key, value in loaded[name].items() if key != "logits"}
    assert max(np.prod(whole) // np.prod(shard) for whole, shard, _ in shapes.values()) == 8
    for key, (_, shard, chunk) in shapes.items():
        # The index of a norm's few bytes would outweigh them.
        assert key.endswith(".scale") or list(chunk) == list(shard), key
