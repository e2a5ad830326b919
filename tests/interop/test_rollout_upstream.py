"""Rollout layouts against the converters of the released MaxText, on its own models' trees."""

import itertools
import re

import numpy as np
import pytest
from interop_support import Peer
from tensorferry import rollout

pytestmark = pytest.mark.filterwarnings("ignore::tensorferry.TensorferryWarning")

SIZES = {
    "base_emb_dim": 16,
    "base_num_query_heads": 8,
    "base_num_kv_heads": 2,
    "head_dim": 16,
    "base_mlp_dim": 24,
    "base_moe_mlp_dim": 24,
    "vocab_size": 40,
    "num_experts": 3,
    "num_experts_per_tok": 2,
}
LINEAR = {
    "gdn_num_key_heads": 4,
    "gdn_num_value_heads": 8,
    "gdn_key_head_dim": 5,
    "gdn_value_head_dim": 3,
}
MOE, HYBRID = "qwen3-30b-a3b", "qwen3.5-35b-a3b"
MODELS = {
    MOE: SIZES | {"base_num_decoder_layers": 3},
    HYBRID: SIZES | LINEAR | {"base_num_decoder_layers": 8, "mrope_section": [1, 1, 0]},
}
# What MaxText's vLLM adapter sets for four shards.
SAMPLER = {"base_num_kv_heads": 4, "padded_base_moe_mlp_dim": 1024}
DIRECT = {f"direct-{m}-{f}": (m, f) for m, f in itertools.product(MODELS, [True, False])}
NATIVE = {"native": MOE, "native_hybrid": HYBRID}
FUSED = {
    f"fuse-{width}-{shards}-{lanes}": (width, shards, lanes)
    for width, shards in [(768, 4), (1408, 2), (512, 2), (2880, 8), (40, 1)]
    for lanes in (0, 128)
}


def words(settings):
    return [f"{key}={value}".replace(" ", "") for key, value in settings.items()]


def arguments(model):
    return [f"model_name={model}", *words(MODELS[model])]


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    jobs = {}
    for name, (model, fused) in DIRECT.items():
        sampler = words(SAMPLER | {"prefuse_moe_weights": fused})
        jobs[name] = {"arguments": arguments(model), "sampler_arguments": sampler, "shards": 4}
    for name, model in NATIVE.items():
        jobs[name] = {"arguments": arguments(model), "shards": 2}
    for name, case in FUSED.items():
        jobs[name] = dict(zip(("width", "shards", "lanes"), case, strict=True))
    peer = Peer("maxtext", "upstream_rollout.py", tmp_path_factory.mktemp("upstream"))
    return peer.run({name: job | {"action": name.split("-")[0]} for name, job in jobs.items()})


def assert_same_as_upstream(result, **options):
    trainer, sampler = (
        {k.removeprefix(side): v for k, v in result.items() if k.startswith(side)}
        for side in ("trainer.", "sampler.")
    )
    found = dict(rollout.stream(trainer, like=sampler, **options))
    assert sorted(found) == sorted(sampler)
    for name, wanted in sampler.items():
        np.testing.assert_array_equal(found[name], wanted, err_msg=name, strict=True)


@pytest.mark.parametrize("case", DIRECT)
def test_direct(upstream, case):
    model, fused = DIRECT[case]
    overrides = MODELS[model] | {"prefuse_moe_weights": fused}
    # This release pads the down projection too.
    options = {"target": "direct", "shards": 4, "pad_down": True}
    assert_same_as_upstream(upstream[case], model=model, overrides=overrides, **options)


@pytest.mark.parametrize("case", NATIVE)
def test_native(upstream, case):
    model = NATIVE[case]
    options = {"target": "native", "shards": 2}
    result = upstream[case]
    if model == HYBRID:
        # This release is for a later vLLM, which renames the experts and transposes projections.
        result = {
            name.replace("experts.routed_experts", "experts"): (
                value.T if re.search(r"proj\w*\.weight$", name) else value
            )
            for name, value in result.items()
        }
    assert_same_as_upstream(result, model=model, overrides=MODELS[model], **options)


@pytest.mark.parametrize("case", FUSED)
def test_padding_and_lanes(upstream, case):
    _, shards, lanes = FUSED[case]
    result = upstream[case]
    ((_, fused),) = rollout.stream(
        {f"decoder.layers_0.moe_block.{name}": result[name] for name in ("wi_0", "wi_1")},
        model=MOE,
        target="direct",
        shards=shards,
        lanes=lanes,
        overrides={"prefuse_moe_weights": True},
    )
    np.testing.assert_array_equal(fused, result["wi"], strict=True)
