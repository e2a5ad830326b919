"""Real MaxText, given only the arguments that an import prints, computes the original's logits."""

import numpy as np
import pytest
from interop_support import assert_logits_agree, convert, import_model
from tiny_models import CASES, TOKENS, tolerance_of

CONTROL = "wrong-rope"


@pytest.fixture(scope="module")
def loaded(request, tmp_path_factory, originals, maxtext):
    folder = tmp_path_factory.mktemp("imports")

    def prepare(name):
        case = CASES["llama-rope-llama3" if name == CONTROL else name]
        arguments = import_model(originals / case.model, folder / name, *case.options)
        if name == CONTROL:
            arguments += ["override_model_config=true", "rope_use_scale=false"]
        return {"action": "logits", "arguments": arguments, "tokens": TOKENS}

    # MaxText takes seconds to build a model, so with `-k` only the selected cases are run.
    selected = {item.name for item in request.session.items}
    names = [name for name in CASES if f"test_logits_agree_with_transformers[{name}]" in selected]
    return maxtext.run_each([*names, CONTROL], prepare)


@pytest.mark.parametrize("name", CASES)
def test_logits_agree_with_transformers(name, loaded, expected):
    model = CASES[name].in_maxtext
    assert_logits_agree(loaded[name]["logits"], expected[model], tolerance_of(model))


def test_a_window_that_maxtext_ignores_is_warned_about(originals, tmp_path):
    assert "sliding window" in convert(originals / "mistral-window", tmp_path / "window").stderr
    assert "sliding window" not in convert(originals / "mistral", tmp_path / "plain").stderr


def test_the_subtlest_wrong_setting_would_be_noticed(loaded, expected):
    """Llama 3's scaling touches only the slowest rotations, so it barely shows in 48 tokens."""
    found, wanted = loaded[CONTROL]["logits"], expected["llama-rope-llama3"]
    assert np.abs(found[:, : wanted.shape[1]] - wanted).max() > 1e-3
