"""What only DeepSeek-V3.2 and V4, GLM-5, Hy4 and Llama 4 have."""

import numpy as np
import pytest
from rollout_support import QUIET
from support import (
    assert_same,
    edited_hf,
    edited_tree,
    load_hf,
    logits,
    recorded,
    refused,
    restore,
    run,
    validate,
)
from tensorferry import InputError, rollout

pytestmark = pytest.mark.filterwarnings(QUIET)

HASH_TABLE = "layers.0.ffn.gate.tid2eid"


def test_the_hash_table_stays_exact_in_bfloat16(golden, tmp_path, out):
    """bfloat16 has no odd number above 256, and the published model has up to 384 experts."""
    model, experts = golden("deepseek4"), 300
    tensors = load_hf(model.published)
    for name, values in list(tensors.items()):
        if ".experts.0." in name:
            tensors |= {
                name.replace(".experts.0.", f".experts.{n}."): values for n in range(experts)
            }
        elif name.endswith(("ffn.gate.weight", "ffn.gate.bias")):
            tensors[name] = np.resize(values, (experts, *values.shape[1:]))
    table = np.resize(np.arange(257, experts, dtype=np.int64), tensors[HASH_TABLE].shape)
    tensors[HASH_TABLE] = table
    source = edited_hf(model.published, tmp_path / "hf", tensors, n_routed_experts=experts)
    run("convert", source, out, "--dtype", "bfloat16")
    stored = [v for k, v in restore(out / "0/items").items() if "layers_0" in k and "tid2eid" in k]
    np.testing.assert_array_equal(stored[0], table)
    run("convert", out, tmp_path / "back", "--dtype", "bfloat16")
    back = load_hf(tmp_path / "back")[HASH_TABLE]
    assert back.dtype == table.dtype
    np.testing.assert_array_equal(back, table)


def test_a_trained_mhc_norm_is_folded_into_the_export(golden, tmp_path, out):
    """transformers has no scale in that norm."""

    def train(tensors):
        for name, values in tensors.items():
            if name.endswith("mhc_norm.scale"):
                values *= np.linspace(0.5, 2, values.size, dtype=np.float32)

    model = golden("deepseek4-hca8")
    file = edited_tree(model / "unscanned", tmp_path / "tree.safetensors", train)
    run("convert", file, out, "--to", "hf", *model.words)
    before = recorded(model)
    trained = logits(file, before["input_ids"][0], tmp_path / "logits", *model.words)
    assert np.abs(trained - before["maxtext_logits"]).max() > 0.1
    exported = logits(out, before["input_ids"][0], tmp_path / "logits")
    np.testing.assert_allclose(exported, trained, rtol=0, atol=1e-4)
    validate(out, "--reference", file, *model.words, "--checks", "compare")

    options = {"model": model.name, "overrides": model.overrides, "target": "hf"}
    plan = rollout.Plan(file, **options)
    assert_same(dict(plan.stream(file)), load_hf(out))
    with pytest.raises(InputError, match="Make a plan for each checkpoint"):
        plan.stream(model / "unscanned")


def test_the_remedy_for_hy4s_rope_order_is_true(golden, out):
    model = golden("hy4-preview")
    remedy = "rope_type=yarn rope_factor=1 rope_interleave=true"
    assert remedy in run("convert", model.hf, out).stderr
    assert "RoPE order" not in run("convert", model.hf, out, "--force", *remedy.split()).stderr
    validate(out, "--reference", model.hf)


@pytest.mark.parametrize(
    ("name", "change", "named"),
    [
        ("deepseek4", {"scoring_func": "softplus"}, "softplus"),
        ("glm5.1-744b", {"model_type": "glm9"}, "glm9"),
        ("deepseek3.2-671b", {"attention_bias": True}, "attention_bias"),
    ],
)
def test_what_we_lack_is_refused_by_name(golden, name, change, named, tmp_path, out):
    refused(edited_hf(golden(name).hf, tmp_path / "hf", **change), out, naming=[named])


def test_llama_4s_tower_is_as_maxtexts_script_converts_it(golden, tmp_path, out):
    model = golden("llama4-17b-16e")
    run("convert", model.hf, out, "--model", model.name, "scan_layers=false")
    assert_same(restore(out / "0/items"), restore(model / "unscanned-multimodal"))
    run("convert", out, tmp_path / "back")
    assert_same(load_hf(tmp_path / "back"), load_hf(model.hf))
