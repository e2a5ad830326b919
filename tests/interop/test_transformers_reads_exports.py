"""transformers 4 and 5 both compute the original's logits from an export."""

import shutil

import pytest
from interop_support import Failed, assert_logits_agree, convert, import_model
from tiny_models import CASES, TOKENS, tolerance_of

# A checkpoint that MaxText saved has no record, and its settings come from the command line.
EXPORTS = {
    f"{name}-{source}": (case, source)
    for name, case in CASES.items()
    for source in ("record", "arguments")
}
BEYOND_4 = {
    "qwen3.5": "transformers 4 has no Qwen3.5",
    "qwen3.5-dense": "transformers 4 has no Qwen3.5",
    "gemma4": "transformers 4 has no Gemma 4",
    "gemma4-moe": "transformers 4 has no Gemma 4",
    "gemma4-e2b": "transformers 4 has no Gemma 4",
    "gemma4-e4b": "transformers 4 has no Gemma 4",
    "deepseek2": "transformers 4 ignores mscale_all_dim in DeepSeek-V2",
} | dict.fromkeys(
    (
        "deepseek3.2",
        "glm5.1",
        "glm5.2",
        "deepseek4",
        "deepseek4-ratio-8",
        "hy4",
        "qwen3.8-flash-next",
    ),
    "transformers 4 does not have this model",
)


@pytest.fixture(scope="module")
def export(tmp_path_factory, originals):
    """Returns a function that gives the folder of one of EXPORTS, made on first use."""
    folder = tmp_path_factory.mktemp("exports")

    def get(name):
        case, source = EXPORTS[name]
        checkpoint, exported = folder / f"{name}-maxtext", folder / name
        if not exported.exists():
            arguments = import_model(originals / case.model, checkpoint, "--force", *case.options)
            if source == "record":
                convert(checkpoint, exported)
            else:
                record = checkpoint / "0/items/tensorferry"
                if not record.is_dir():
                    raise Failed(f"the import left no record at {record}")
                shutil.rmtree(record)
                convert(checkpoint, exported, *arguments)
        return exported

    return get


@pytest.fixture(scope="module", params=["4", "5"], ids="transformers{}".format)
def major(request):
    return request.param


@pytest.fixture(scope="module")
def read(request, major, export):
    peer = request.getfixturevalue(f"transformers{major}")
    return peer.run_each(
        EXPORTS, lambda name: {"action": "logits", "path": export(name), "tokens": TOKENS}
    )


@pytest.mark.parametrize("name", EXPORTS)
def test_logits_equal_the_originals(name, major, read, expected):
    case, source = EXPORTS[name]
    if major == "4" and case.model in BEYOND_4:
        pytest.skip(BEYOND_4[case.model])
    result, wanted = read[name], expected[case.model if source == "record" else case.in_maxtext]
    assert result["version"].startswith(f"{major}.")
    # Only the record knows how much of a padded vocabulary is real.
    if source == "record":
        assert result["logits"].shape == wanted.shape
    assert_logits_agree(result["logits"], wanted, tolerance_of(case.model))
