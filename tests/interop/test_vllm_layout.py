"""The vllm target is what real vLLM's loader leaves in each rank, bit for bit."""

import numpy as np
import pytest
from interop_support import Peer, convert, import_model, unpacked_wheel
from tiny_models import MODELS

FAMILIES = ["llama", "llama-tied", "mistral", "qwen2", "qwen3", "gemma2", "gemma3", "olmo3"]
FAMILIES += [
    "mixtral",
    "qwen3-moe",
    "qwen3-next",
    "qwen3.5",
    "qwen3.5-dense",
    "gemma4",
    "gemma4-moe",
]
# With 4 ranks, the two KV heads are repeated, and the last rank's vocabulary is all padding.
CASES = [(name, 2) for name in FAMILIES] + [("qwen3-moe", 1), ("qwen2", 4), ("gemma3", 4)]


def label(case):
    return f"{case[0]}-{case[1]}"


@pytest.fixture(scope="module")
def held(tmp_path_factory, transformers5):
    folder = tmp_path_factory.mktemp("layout")
    make = {"action": "make"}
    transformers5.run({n: make | {"path": folder / n, "config": MODELS[n]} for n in FAMILIES})
    for name in FAMILIES:
        import_model(folder / name, folder / f"{name}-maxtext")
        # Folding a constant in and out again may round, so vLLM loads the export.
        convert(folder / f"{name}-maxtext", folder / f"{name}-export")

    def jobs(action, ending):
        return {
            label(case): {
                "action": action,
                "path": folder / f"{case[0]}-{ending}",
                "shards": case[1],
            }
            for case in CASES
        }

    package = str(unpacked_wheel("vllm", folder / "package"))
    return (
        Peer("vllm", "run_vllm_plugin.py", folder, PYTHONPATH=package).run(
            jobs("ranks", "maxtext")
        ),
        Peer("vllm", "run_vllm.py", folder).run(jobs("parameters", "export")),
    )


@pytest.mark.parametrize("case", CASES, ids=label)
def test_each_rank_has_vllms_parameters(held, case):
    ours, theirs = (results[label(case)] for results in held)
    assert {name for name in theirs if not name.startswith("buffer/")} <= set(ours)
    for name, found in ours.items():
        expected = theirs[name if name in theirs else f"buffer/{name.partition('/')[2]}"]
        assert found.shape == expected.shape and found.dtype == expected.dtype == np.float32, name
        assert found.tobytes() == expected.tobytes(), name
