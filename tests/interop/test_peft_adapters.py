"""What real PEFT computes with an adapter, transformers and MaxText must compute from ours."""

import shlex
import shutil

import numpy as np
import pytest
from interop_support import VERSION, Peer, assert_logits_agree, convert, import_model
from peft_cases import CASES, KERNEL_CASES, base_in, make_adapters
from tiny_models import TOKENS
from training import chats, training_job, write_tokenizer

TOLERANCE = 1e-3
MERGED_IN_MAXTEXT = ["plain", "tied-both-saved", "tied-embedding-resized", "stacked-experts"]
CONTINUED = {name: (name, "scan_layers=true") for name in KERNEL_CASES} | {
    "unscanned": ("patterns", "scan_layers=false"),
    # MaxText 0.2.7 cannot apply any LoRA to the full attention of a scanned Qwen3.5.
    "fused-in-maxtext": ("fused-in-maxtext", "scan_layers=false"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("peft")


@pytest.fixture(scope="module")
def trained(folder):
    results = make_adapters(folder, CASES)
    return lambda name: results[name][name]["logits"]


@pytest.fixture(scope="module")
def merged(trained, folder, transformers5):
    def prepare(job):
        name, _, side = job.partition("@")
        base = base_in(folder, CASES[name])
        if side:
            convert(base, base := folder / f"{job}-base", *VERSION)
        convert(folder / name, folder / f"{job}-merged", "--base", base, "--to", "hf")
        return {"action": "logits", "path": folder / f"{job}-merged", "tokens": TOKENS}

    return transformers5.run_each([*CASES, *(f"{name}@maxtext" for name in CASES)], prepare)


@pytest.mark.parametrize("side", ["", "@maxtext"])
@pytest.mark.parametrize("name", CASES)
def test_transformers_computes_what_peft_does(name, side, trained, merged):
    assert_logits_agree(merged[name + side]["logits"], trained(name), TOLERANCE)


@pytest.fixture(scope="module")
def merged_in_maxtext(trained, folder, maxtext):
    def prepare(name):
        base, adapter = base_in(folder, CASES[name]), f"lora.lora_restore_path={folder / name}"
        arguments = import_model(base, folder / f"{name}-maxtext", adapter)
        return {"action": "logits", "arguments": arguments, "tokens": TOKENS}

    return maxtext.run_each(MERGED_IN_MAXTEXT, prepare)


@pytest.mark.parametrize("name", MERGED_IN_MAXTEXT)
def test_maxtext_computes_what_peft_does(name, trained, merged_in_maxtext):
    assert_logits_agree(merged_in_maxtext[name]["logits"], trained(name), TOLERANCE)


def maxtext_adapter(folder, job, name, layout):
    """Returns the arguments that tensorferry prints."""
    base = folder / f"{job}-imported"
    import_model(base_in(folder, CASES[name]), base, layout)
    done = convert(folder / name, folder / f"{job}-continued", "--base", base)
    return shlex.split(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def restored(trained, folder):
    def prepare(job):
        arguments = maxtext_adapter(folder, job, *CONTINUED[job])
        return {"action": "restore", "arguments": arguments, "tokens": TOKENS}

    return Peer("maxtext", "run_lora.py", folder).run_each(CONTINUED, prepare)


@pytest.mark.parametrize("job", CONTINUED)
def test_maxtext_restores_the_adapter(job, trained, restored):
    assert_logits_agree(restored[job]["logits"], trained(CONTINUED[job][0]), TOLERANCE)


def test_train_sft_starts_from_pefts_model_and_trains_on(trained, folder, trainers):
    arguments = maxtext_adapter(folder, "sft", "patterns", "scan_layers=true")
    tokenizer = shutil.copytree(base_in(folder, CASES["patterns"]), folder / "tokenizer")
    write_tokenizer(tokenizer)
    rates = {"still": 0, "moving": 0.01}
    results = trainers.run_each(
        rates,
        lambda job: training_job(
            "sft",
            folder / job,
            [*arguments, *chats(folder / job, tokenizer), f"learning_rate={rates[job]}"],
        ),
    )
    assert_logits_agree(results["still"]["logits"], trained("patterns"), TOLERANCE)
    assert np.abs(results["moving"]["logits"] - trained("patterns")).max() > 0.1

    convert(folder / "moving", folder / "back")
    paths = {"base": base_in(folder, CASES["patterns"]), "adapter": folder / "back"}
    job = {"action": "peft_logits", "tokens": TOKENS, **paths}
    back = Peer("maxtext", "run_lora.py", folder).run({"back": job})["back"]
    assert_logits_agree(results["moving"]["logits"], back["logits"], TOLERANCE)
