"""The built-in data of the newest release against the installed MaxText, with none of its files."""

import json
import subprocess

import pytest
from config_cases import DENSE, EXPERTS, FILES, OF_THE_MACHINE, SMALL
from interop_support import PROGRAM, ROOT, VERSION, Peer

from scripts.maxtext_declarations import declarations

CONFIGS = next((ROOT / "build/peers/maxtext").glob("lib/*/site-packages/maxtext/configs"), None)
MOE = "model_name=mixtral-8x7b ici_expert_parallelism=2"
ULYSSES = (
    "context_parallel_strategy=ulysses ici_context_parallelism=4 attention=flash "
    "use_tokamax_splash=true context_parallel_load_balance=false"
)
ACCEPTED = [
    "",
    "model_name=qwen3.5-9b use_multimodal=true",
    "model_name=qwen3.8-2.4t-a95b",
    "model_name=deepseek3-671b-lineage",
    "model_name=deepseek4-284b mtp_num_layers=1",
    "model_name=glm5.2-744b attention=dot_product scan_layers=false",
    "model_name=qwen3-30b-a3b opt_type=muon shard_mode=explicit",
    "custom_mesh_and_rule=cp-as-ep-dense-fsdp dense_grad_reduce=all_reduce",
    "remat_policy=custom gdn=device moe_x_sorted=offload ulysses_qkv=device mlpwo=device",
    "remat_policy=custom sa_context_device_fp8=true",
    "load_parameters_path=/weights enable_checkpointing=false",
    "num_moe_token_chunks=2 hardware=cpu moe_ring_pipeline_mode=none",
    "shard_optimizer_over_data=true ici_data_parallelism=8",
    "enable_rampup_batch_size=true",
    f"{ULYSSES} base_num_kv_heads=2",
    f"{MOE} use_ring_of_experts=true moe_topk_before_ep_all_gather=true",
    f"{MOE} moe_wo_fsdp_on_mlp=true custom_mesh_and_rule=cp-as-ep",
    "rl model_name=qwen3-8b",
    "rl model_name=qwen3.5-9b gdn=device max_seq_token_per_tpu=4096",
    "sft model_name=qwen3-8b",
]
REFUSED = [
    "pure_nnx=true",
    "model_name=gemma4-e2b scan_layers=false use_multimodal=true",
    "model_name=qwen3.5-9b ici_context_parallelism=2",
    "model_name=glm5.2-744b attention=dot_product prune_shared_indexers=true",
    "model_name=kimi-k3 ici_context_parallelism=2",
    "compress_ratios=[0,2]",
    "shard_optimizer_over_data=true",
    "enable_rampup_batch_size=true per_device_batch_size=11",
    "remat_policy=none ici_pipeline_parallelism=2",
    "remat_policy=custom gdn=device gdn_states=offload",
    "use_tokamax_gdn=true",
    "mtp_norm_main_hidden_state=true num_vocab_tiling=2",
    f"{ULYSSES} base_num_query_heads=12 base_num_kv_heads=3",
    f"{MOE} moe_topk_before_ep_all_gather=true",
    f"{MOE} moe_flat_fsdp_weights=true",
    f"{MOE} moe_wo_fsdp_on_mlp=true",
    "rl model_name=qwen3-8b max_seq_token_per_tpu=8",
    "rl model_name=qwen3-8b ici_context_parallelism=2",
]
LINES = {f"line-{number}": line for number, line in enumerate(ACCEPTED + REFUSED)}

HYBRID = f"model_name=qwen3-next-80b-a3b {DENSE} {EXPERTS} gdn_chunk_size=16"
# In each, attention or the router lies otherwise than it would under its older name.
MESHES = {
    "attention": f"model_name=llama3.1-8b {DENSE} logical_axis_rules=[[embed_attn,[]]]",
    # The blueprint leaves this family's final norm whole, where MaxText splits it.
    "gated": f"{HYBRID} ici_tensor_parallelism=2 logical_axis_rules=[[norm,[]]]",
    "router": f"model_name=deepseek3-tiny {SMALL} {EXPERTS} routed_bias=false "
    "custom_mesh_and_rule=fsdp-as-dp-for-attn ici_expert_parallelism=2",
}
MESHES = {name: f"{line} sharding_tolerance=1" for name, line in MESHES.items()}


def command_of(line):
    """A line may start with its trainer."""
    words = line.split()
    return (words[0], words[1:]) if words and words[0] in FILES else ("pretrain", words)


def config(action, line):
    trainer, words = command_of(line)
    command = [PROGRAM, "config", action, *VERSION, "--trainer", trainer, *words]
    return subprocess.run([*command, "--devices", "8", "--json"], capture_output=True, text=True)


def check_of(line, name):
    return next(c for c in json.loads(config("check", line).stdout)["checks"] if c["name"] == name)


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    jobs = {"tags": {"action": "tags", "words": HYBRID.split()}}
    jobs |= {name: {"action": "placed", "words": line.split()} for name, line in MESHES.items()}
    for name, line in LINES.items():
        trainer, words = command_of(line)
        jobs[name] = {"action": "settings", "trainer": trainer, "words": words, "variables": {}}
        jobs[name]["file"] = CONFIGS / FILES[trainer]
    results = Peer("maxtext", "run_config.py", tmp_path_factory.mktemp("release")).run(jobs)
    return lambda name: json.loads(results[name]["json"])


def test_every_model_of_the_installed_maxtext_is_listed():
    choices = declarations(CONFIGS)["train"]["fields"]["model_name"]["type"]
    listing = json.loads(subprocess.check_output([PROGRAM, "models", "--json"]))
    listed = {model["name"] for model in listing["models"]}
    lacking = sorted(set(choices.strip("{}").split(",")) - listed - {"default"})
    assert lacking == [], "follow docs/contributing.md#following-the-next-maxtext-release"


@pytest.mark.parametrize("name", LINES, ids=LINES.values())
def test_verdict_and_values_agree(theirs, name):
    expected, done = theirs(name), config("show", LINES[name])
    assert ("rejected" in expected) == (LINES[name] in REFUSED), expected.get("rejected")
    assert done.returncode == (2 if "rejected" in expected else 0), done.stderr
    differing = {}
    for key, value in json.loads(done.stdout or "{}").items():
        section, _, member = key.partition(".")
        wanted = expected["settings"][section][member] if member else expected["settings"][key]
        if value != wanted and not OF_THE_MACHINE.fullmatch(key):
            differing[key] = (value, wanted)
    assert differing == {}


@pytest.mark.parametrize("name", MESHES)
def test_parameters_lie_as_the_release_places_them(theirs, name):
    assert {"bytes": check_of(MESHES[name], "memory")["parameter_bytes_per_device"]} == theirs(name)


def test_tags_of_linear_attention_and_experts(theirs):
    ours = {row["tag"]: row.get("bytes_per_device") for row in check_of(HYBRID, "remat")["tags"]}
    sized = ["decoder_layer_input", "qkv_proj", "out_proj", "moe_routed_output"]
    assert {tag: 8 * ours[tag] for tag in sized} == {tag: theirs("tags")[tag] for tag in sized}
    assert ours.keys() - theirs("tags").keys() == {"gdn", "gdn_states"}  # They stand for others.
