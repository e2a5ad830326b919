"""Adapters for real PEFT to make: a tiny model, LoraConfig's arguments, and a new vocabulary."""

from typing import NamedTuple

from interop_support import Peer
from tiny_models import MODELS, MULTIMODAL, TOKENS

ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
LINEAR = [*ATTENTION, "gate_proj", "up_proj", "down_proj"]
ENDS = ["embed_tokens", "lm_head"]
STACKS = ["experts.gate_up_proj", "experts.down_proj"]


class Case(NamedTuple):
    model: str
    options: dict
    vocab: int | None = None
    transformers: int = 5


def on(targets, **options):
    return {"target_modules": targets, **options}


# MaxText's own LoRA can hold these.
KERNEL_CASES = {
    "plain": Case("llama-rope-llama3", on(LINEAR)),
    "patterns": Case(
        "qwen3",
        on(
            "all-linear",
            use_rslora=True,
            rank_pattern={"^model.layers.1.self_attn.q_proj": 6, "q_proj": 2, "proj": 9},
            alpha_pattern={r"layers\.[02]\.mlp\..*": 11, "v_proj": 1.5},
        ),
    ),
    "some-layers": Case("gemma3", on(["q_proj", "down_proj"], layers_to_transform=[1, 7, 13])),
    "latent": Case("deepseek2", on(r".*self_attn\.(q|kv_a|kv_b|o)_proj.*")),
    "fused-in-maxtext": Case("qwen3.5", on(["in_proj_qkv", "in_proj_z", "in_proj_a", "q_proj"])),
}
CASES = KERNEL_CASES | {
    "saved-norms": Case("gemma2", on(ATTENTION, modules_to_save=["input_layernorm", "up_proj"])),
    "saved-biases": Case("qwen2", on(["q_proj", "v_proj"], bias="all")),
    "resized": Case("qwen3", on(ATTENTION, modules_to_save=ENDS), 120),
    "resized-frozen": Case("qwen3-tied", on(ATTENTION), 120),
    "tied-both-saved": Case("qwen3-tied", on(ATTENTION, modules_to_save=ENDS), 120),
    "tied-head-saved": Case("qwen3-tied", on(ATTENTION, modules_to_save=["lm_head"]), 120),
    "tied-embedding-saved": Case("gemma2", on(ATTENTION, modules_to_save=["embed_tokens"])),
    "tied-embedding-resized": Case(
        "qwen3-tied", on(ATTENTION, modules_to_save=["embed_tokens"]), 120
    ),
    "kept-tied": Case("qwen3-tied", on(ATTENTION, modules_to_save=ENDS, ensure_weight_tying=True)),
    "embedding-factors": Case("llama-rope-llama3", on([*ENDS, "q_proj"])),
    "tied-embedding-factors": Case("gemma2", on(["embed_tokens"])),
    "tied-head-factors": Case("qwen3-tied", on(["lm_head"])),
    "kept-tied-factors": Case("qwen3-tied", on(ENDS, ensure_weight_tying=True)),
    "stacked-experts": Case("qwen3-moe", on(LINEAR + ["gate"])),
    "stacked-mixtral": Case("mixtral", on([], target_parameters=STACKS[:1])),
    "interleaved-experts": Case(
        "gpt-oss", on(["q_proj"], target_parameters=STACKS, rank_pattern={STACKS[1]: 2})
    ),
    "inputs-first-experts": Case("llama4", on([], target_parameters=STACKS)),
    "tower": Case("qwen3-vl", on("all-linear")),
    "each-expert": Case("qwen3-moe", on(LINEAR + ["gate"]), transformers=4),
    "each-mixtral-expert": Case("mixtral", on(["w1", "w2"]), transformers=4),
}


def config_of(case):
    config = dict(MODELS.get(case.model) or MULTIMODAL[case.model])
    if case.transformers == 4:
        config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]
    return config


def base_in(folder, case):
    return folder / f"{case.model}-{case.transformers}"


def make_adapters(folder, cases):
    """Leaves each adapter under its name, beside its base. Returns the results of each case."""
    results = {}
    for version, environment in ((5, "maxtext"), (4, "transformers4")):
        jobs = {}
        for name, case in cases.items():
            if case.transformers != version:
                continue
            base = base_in(folder, case)
            jobs[base.name] = {"action": "make", "path": base, "config": config_of(case)}
            jobs[name] = {"action": "adapt", "base": base, "adapter": folder / name}
            jobs[name] |= {"options": case.options, "tokens": TOKENS, "vocab": case.vocab}
        results[version] = Peer(environment, "run_peft.py", folder).run(jobs)
    return {name: results[case.transformers] for name, case in cases.items()}
