"""MaxText and Tunix restore what `--tree nnx-sft` and `--tree nnx-rl` write."""

import pytest
from interop_support import Failed, assert_logits_agree, import_model
from tiny_models import TOKENS

MODEL = "qwen3"
TREES = {
    f"{tree}-{layout}": ("--tree", tree, f"scan_layers={scan}")
    for tree in ("nnx-sft", "nnx-rl")
    for layout, scan in (("scanned", "true"), ("unscanned", "false"))
}
LOADERS = ("maxtext", "tunix-weights", "tunix-whole")


@pytest.fixture(scope="module")
def restored(tmp_path_factory, originals, maxtext):
    folder = tmp_path_factory.mktemp("nnx")

    def prepare(name):
        loader, tree = name.split(".")
        arguments = import_model(originals / MODEL, folder / name, *TREES[tree])
        job = {"action": "logits", "arguments": arguments, "tokens": TOKENS}
        if loader == "maxtext":
            return job
        return job | {
            "action": "tunix_logits",
            "root": folder / name,
            "adapter": tree.startswith("nnx-rl"),
            "keep_rngs": loader == "tunix-whole",
        }

    return maxtext.run_each([f"{loader}.{tree}" for loader in LOADERS for tree in TREES], prepare)


@pytest.mark.parametrize("tree", TREES)
def test_maxtext_loads_it_with_the_printed_arguments(tree, restored, expected):
    assert_logits_agree(restored[f"maxtext.{tree}"]["logits"], expected[MODEL])


@pytest.mark.parametrize("tree", TREES)
def test_tunix_restores_every_weight(tree, restored, expected):
    assert_logits_agree(restored[f"tunix-weights.{tree}"]["logits"], expected[MODEL])


@pytest.mark.xfail(
    raises=Failed,
    strict=True,
    reason="Tunix asks for all of nnx.state(model), and we do not write MaxText's RNG streams",
)
@pytest.mark.parametrize("tree", TREES)
def test_tunix_restores_a_model_that_holds_rng_state(tree, restored, expected):
    try:
        logits = restored[f"tunix-whole.{tree}"]["logits"]
    except Failed as error:
        assert ".rngs:" in str(error), "failed for another reason than the known one"
        raise
    assert_logits_agree(logits, expected[MODEL])
