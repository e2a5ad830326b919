"""MaxText's trainers resume from a converted train state, and go on as the original run did."""

import shlex

import numpy as np
import pytest
from interop_support import VERSION, Peer, assert_logits_agree, convert
from tiny_models import TOKENS
from training import SYNTHETIC, grain_text, one_chat, training_job, write_tokenizer

STEPS = 4
DONE = 2
SIZES = [
    "override_model_config=true",
    "base_emb_dim=40",
    "base_mlp_dim=56",
    "base_num_query_heads=4",
    "base_num_kv_heads=2",
    "vocab_size=90",
]
QWEN3 = ["model_name=qwen3-0.6b", *SIZES, "base_num_decoder_layers=3", "head_dim=16"]
QWEN3 += ["logits_via_embedding=false"]  # MaxText rounds a tied head to bfloat16.
# Two cycles of six layers, and one layer that is left over.
GEMMA3 = ["model_name=gemma3-4b", *SIZES, "base_num_decoder_layers=13", "head_dim=16"]
# Training moves the routers' biases, which are no parameters.
DEEPSEEK = [
    "model_name=deepseek3-tiny",
    *SIZES,
    "base_num_kv_heads=4",
    "base_num_decoder_layers=3",
    "first_num_dense_layers=1",
    "base_moe_mlp_dim=14",
    "routed_bias_update_rate=0.1",
]
TRAINING = [f"steps={STEPS}", "checkpoint_period=1", "async_checkpointing=false"]
UNSCANNED = "scan_layers=false"

# The trainer, the model, the data and the optimizer of each original run.
RUNS = {
    "adamw": ("pretrain", QWEN3, "grain", []),
    "chat": ("pretrain", QWEN3, "chat", []),
    "muon": ("pretrain", QWEN3, "chat", ["opt_type=muon"]),
    "fp8": ("pretrain", QWEN3, "synthetic", ["quantization=fp8", UNSCANNED]),
    "deepseek": ("pretrain", DEEPSEEK, "synthetic", []),
    "sft": ("sft", QWEN3, "chat", []),
    "gemma3": ("sft", GEMMA3, "chat", [UNSCANNED]),
}
# The run, the conversion's flags and the trainer that resumes. Only a run's own folder is named so.
RESUMES = {
    "adamw-unscanned/checkpoints": ("adamw", [UNSCANNED], "pretrain"),
    "muon-unscanned/elsewhere": ("muon", [UNSCANNED, "--compress"], "pretrain"),
    "muon-by-sft/checkpoints": ("muon", ["--tree", "linen"], "pretrain"),
    "adamw-sft/checkpoints": ("chat", ["--tree", "nnx-sft"], "sft"),
    "fp8-scanned/checkpoints": ("fp8", [], "pretrain"),
    "deepseek-unscanned/checkpoints": ("deepseek", [UNSCANNED], "pretrain"),
    "sft-unscanned/checkpoints": ("sft", [UNSCANNED], "sft"),
    "sft-linen/checkpoints": ("sft", ["--tree", "linen"], "pretrain"),
    "gemma3-scanned/checkpoints": ("gemma3", [], "sft"),
    "muon-mesh/checkpoints": ("muon", ["--devices", "2", "ici_fsdp_parallelism=2"], "pretrain"),
}
ON_A_MESH = "muon-mesh/checkpoints"
# Tunix 0.1.8 restores no state of Muon, so this one goes to its tree and comes back.
BY_WAY_OF_TUNIX = "muon-by-sft/checkpoints"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("states")


@pytest.fixture(scope="module")
def peer(folder):
    return Peer("maxtext", "run_resumes.py", folder)


@pytest.fixture(scope="module")
def how_to_train(folder):
    """What a user repeats of each run's command line: all but the model and the paths."""
    write_tokenizer(folder)
    data = {
        "grain": grain_text(folder / "grain", folder),
        "chat": one_chat(folder / "chat", folder),
        "synthetic": SYNTHETIC,
    }
    return {name: [*TRAINING, *data[kind], *more] for name, (_, _, kind, more) in RUNS.items()}


@pytest.fixture(scope="module")
def whole(folder, peer, how_to_train):
    def job(name):
        trainer, model, *_ = RUNS[name]
        return training_job(trainer, folder / name, model + how_to_train[name])

    return peer.run_each(RUNS, job)


def step_of(trainer, done):
    return done if trainer == "sft" else done - 1


def printed(done):
    return shlex.split(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def resumed(folder, peer, how_to_train, whole):
    def job(name):
        run, flags, trainer = RESUMES[name]
        step = ["--step", step_of(RUNS[run][0], DONE)]
        source = folder / run
        if name == BY_WAY_OF_TUNIX:
            between = convert(source, folder / "between", "--train-state", *step, "--tree=nnx-sft")
            assert "cannot restore" in between.stderr
            source, step = folder / "between", []
        done = convert(source, folder / name, "--train-state", *step, *VERSION, *flags)
        return training_job(trainer, (folder / name).parent, how_to_train[run] + printed(done))

    names = [name.replace("/", ".") for name in RESUMES if name != ON_A_MESH]
    on_one = peer.run_each(names, lambda name: job(name.replace(".", "/")))
    two = Peer(
        "maxtext", "run_resumes.py", folder, XLA_FLAGS="--xla_force_host_platform_device_count=2"
    )
    on_two = two.run_each(["mesh"], lambda _: job(ON_A_MESH))
    return lambda name: on_two["mesh"] if name == ON_A_MESH else on_one[name.replace("/", ".")]


@pytest.mark.parametrize("name", RESUMES)
def test_it_resumes_at_the_same_step_with_the_same_losses(name, whole, resumed):
    run, _, trainer = RESUMES[name]
    found, wanted = resumed(name), whole[run]
    assert list(found["steps"]) == [step_of(trainer, done + 1) for done in range(DONE, STEPS)]
    np.testing.assert_allclose(found["losses"], wanted["losses"][DONE:], rtol=1e-4)


def test_the_weights_alone_give_other_losses(folder, peer, how_to_train, whole):
    done = convert(folder / "sft", folder / "alone", "--to", "maxtext", "--step", DONE)
    job = training_job("sft", folder / "afresh", how_to_train["sft"] + printed(done))
    losses = peer.run({"afresh": job})["afresh"]["losses"]
    assert losses[0] == pytest.approx(whole["sft"]["losses"][DONE], rel=1e-4)
    assert losses[1] != pytest.approx(whole["sft"]["losses"][DONE + 1], rel=1e-2)


def test_both_frameworks_compute_the_mean_that_orbax_gives(
    folder, peer, whole, maxtext, transformers5
):
    whole["adamw"]
    run, average = folder / "adamw", ("--average", 3)
    convert(run, folder / "mean-hf", *average, "--to", "hf")
    arguments = printed(convert(run, folder / "mean", *average, "--to", "maxtext"))
    trees = [run / f"checkpoints/{step}/items" for step in (1, 2, 3)]
    job = {"action": "mean", "arguments": arguments, "trees": trees, "tokens": TOKENS}
    wanted = peer.run({"mean": job})["mean"]["logits"]
    ours = maxtext.run({"ours": {"action": "logits", "arguments": arguments, "tokens": TOKENS}})
    assert_logits_agree(ours["ours"]["logits"], wanted)
    export = {"action": "logits", "path": folder / "mean-hf", "tokens": TOKENS}
    assert_logits_agree(transformers5.run({"export": export})["export"]["logits"], wanted)
    assert np.abs(wanted - whole["adamw"]["logits"]).max() > 0.1
