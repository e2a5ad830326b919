"""What real MaxText computes with LoRA, transformers and PEFT must compute from our exports."""

import numpy as np
import pytest
from interop_support import Peer, assert_logits_agree, convert, import_model
from tiny_models import TOKENS

ALPHA = "lora.lora_alpha=5"
LORA = ["lora.enable_lora=true", "lora.lora_rank=3", ALPHA]
# The model, its layout, and who saves the factors. Only MaxText's own saver records alpha.
CASES = {
    "llama-scanned": ("llama-rope-llama3", "scan_layers=true", "tunix"),
    "llama-unscanned": ("llama-rope-llama3", "scan_layers=false", "maxtext"),
    "qwen3-scanned": ("qwen3", "scan_layers=true", "maxtext"),
    "gemma3-scanned": ("gemma3", "scan_layers=true", "tunix"),
    "gpt-oss-scanned": ("gpt-oss", "scan_layers=true", "maxtext"),
    "deepseek2-scanned": ("deepseek2", "scan_layers=true", "maxtext"),
    "qwen3-moe-unscanned": ("qwen3-moe", "scan_layers=false", "maxtext"),
    "experts-scanned": ("qwen3-moe", "scan_layers=true", "tunix"),
    "experts-with-capacity": ("qwen3-moe", "scan_layers=false", "maxtext"),
}
# Under a capacity, Qwix gives the experts' axis to the other factor. This one drops no token.
ON_EXPERTS = ["lora.lora_module_path=.*moe_block"]
MORE = {"experts-scanned": ON_EXPERTS, "experts-with-capacity": [*ON_EXPERTS, "capacity_factor=11"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lora")


@pytest.fixture(scope="module")
def peer(folder):
    return Peer("maxtext", "run_lora.py", folder)


@pytest.fixture(scope="module")
def trained(originals, folder, peer):
    def prepare(case):
        model, layout, saver = CASES[case]
        arguments = import_model(originals / model, folder / f"{case}-base", layout)
        arguments += LORA + MORE.get(case, [])
        job = {"action": "train", "arguments": arguments, "tokens": TOKENS}
        return job | {"root": folder / f"{case}-run", "saver": saver}

    return peer.run_each(CASES, prepare)


def export(folder, case, target):
    words = [f"lora.lora_restore_path={folder / f'{case}-run'}", "--to", target]
    words += [ALPHA] if CASES[case][2] == "tunix" else []
    convert(folder / f"{case}-base", folder / f"{case}-{target}", *words)
    return folder / f"{case}-{target}"


@pytest.fixture(scope="module")
def merged(trained, folder, transformers5):
    return transformers5.run_each(
        CASES,
        lambda case: {"action": "logits", "path": export(folder, case, "hf"), "tokens": TOKENS},
    )


@pytest.fixture(scope="module")
def adapted(trained, originals, folder, peer):
    def prepare(case):
        paths = {"base": originals / CASES[case][0], "adapter": export(folder, case, "peft")}
        return {"action": "peft_logits", "tokens": TOKENS, **paths}

    return peer.run_each(CASES, prepare)


@pytest.mark.parametrize("case", CASES)
def test_a_merged_export_computes_what_maxtext_does(case, trained, merged, expected):
    assert_logits_agree(trained[case]["logits"], merged[case]["logits"], 3e-4)
    assert np.abs(merged[case]["logits"] - expected[CASES[case][0]]).max() > 0.1


@pytest.mark.parametrize("case", CASES)
def test_peft_computes_what_maxtext_does(case, trained, adapted):
    assert_logits_agree(trained[case]["logits"], adapted[case]["logits"], 3e-4)
