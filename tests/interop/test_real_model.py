"""A trained model from the Hub goes to MaxText and back."""

import numpy as np
import pytest
from interop_support import assert_logits_agree, convert, import_model


def chat(peer, folder):
    job = {"action": "chat", "path": folder, "prompt": "What is the capital of France?"}
    return peer.run({"chat": job})["chat"]


@pytest.fixture(scope="module")
def conversation(transformers5, smollm2):
    result = chat(transformers5, smollm2)
    assert "Paris" in result["answer"]
    return result


@pytest.fixture(scope="module")
def imported(tmp_path_factory, smollm2):
    checkpoint = tmp_path_factory.mktemp("smollm2") / "maxtext"
    return checkpoint, import_model(smollm2, checkpoint)


@pytest.fixture(scope="module")
def exported(imported):
    checkpoint, _ = imported
    convert(checkpoint, checkpoint.with_name("hf"))
    return checkpoint.with_name("hf")


def test_maxtext_agrees_with_transformers(maxtext, imported, conversation):
    _, arguments = imported
    job = {"action": "logits", "arguments": arguments, "tokens": conversation["tokens"].tolist()}
    logits = maxtext.run({"load": job})["load"]["logits"]
    # The query scale is 1/8, so bfloat16 loses nothing: this is float32 noise over 30 layers.
    assert_logits_agree(logits, conversation["logits"], tolerance=2e-3)


@pytest.mark.parametrize("reader", ["transformers4", "transformers5"])
def test_the_export_generates_the_same_text(request, reader, exported, conversation):
    result = chat(request.getfixturevalue(reader), exported)
    assert result["answer"] == conversation["answer"]
    np.testing.assert_array_equal(result["tokens"], conversation["tokens"])
    assert_logits_agree(result["logits"], conversation["logits"], tolerance=2e-3)
