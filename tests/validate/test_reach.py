"""The forward check must exercise the parts that a short input would leave idle."""

import numpy as np
import pytest
from support import edited_hf, edited_tree, ids, load_config, printed_arguments, run, validate

INDEXER = "moe_layers_1.self_attention.indexer."
SPARSE = "layers_2.self_attention.csa_compressor."


def spoiled(model, tensor, file):
    def spoil(tensors):
        values = tensors[f"decoder.{tensor}"]
        values[...] = np.random.default_rng(0).permutation(values.ravel()).reshape(values.shape)

    return edited_tree(model / "unscanned", file, spoil)


def forward(*words, status=0):
    return validate(*words, "--checks", "forward", status=status)


@pytest.mark.parametrize(
    ("name", "key", "tensor", "layer"),
    [
        ("deepseek3.2-671b", "index_topk", INDEXER + "wk.kernel", 3),
        ("deepseek4", "index_topk", SPARSE + "indexer.q_proj.kernel", 2),
    ],
)
def test_an_indexer_of_the_published_size_is_reached(golden, name, key, tensor, layer, tmp_path):
    model = golden(name)
    reference = edited_hf(model.hf, tmp_path / "hf", **{key: 2048})
    words = [*model.words, "indexer_topk=2048", "--reference", reference]
    summary = forward(model / "unscanned", *words).check("forward")["summary"]
    assert "top-k divided by" in summary
    assert "selected everything" not in summary

    file = spoiled(model, tensor, tmp_path / "tree.safetensors")
    assert forward(file, *words, status=1).errors[0]["layer"] == layer
    # The user's own tokens run the model as it is.
    summary = forward(file, *words, "--tokens", ids(range(24))).check("forward")["summary"]
    assert "the indexer selected everything" in summary


def test_the_compressor_of_ratio_128_is_reached(golden, tmp_path):
    model = golden("deepseek4")
    tensor = "layers_3.self_attention.hca_compressor.gate_proj.kernel"
    words = [spoiled(model, tensor, tmp_path / "tree.safetensors"), *model.words]
    assert forward(*words, "--reference", model.hf, status=1).errors[0]["layer"] == 3
    short = forward(*words, "--reference", model.hf, "--tokens", ids(range(24)))
    assert "the compressor of ratio 128 made no entry" in short.check("forward")["summary"]


def test_a_long_window_closes(golden, tmp_path, out):
    model = golden("gemma4-31b")
    text = load_config(model.hf)["text_config"] | {"sliding_window": 4096}
    reference = edited_hf(model.hf, tmp_path / "hf", text_config=text)
    printed = printed_arguments(run("convert", reference, out))
    words = [f"{key}={value}" for key, value in printed.items() if "path" not in key]
    report = forward(out, *words, "--reference", reference)
    assert "windows divided by 32" in report.check("forward")["summary"]
    forward(out, *words, "sliding_window_size=2048", "--reference", reference, status=1)
