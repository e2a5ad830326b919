"""The command lines on which our resolver is held against MaxText's."""

import random
import re
from dataclasses import dataclass, field

FILES = {"pretrain": "base.yml", "sft": "post_train/sft.yml", "rl": "post_train/rl.yml"}
# These are left as given on purpose, since MaxText takes them from the clock or the host.
OF_THE_MACHINE = re.compile(
    r"run_name|.*_dir|base_output_directory|dump_hlo_xla_flags|quantization_local_shard_count"
    r"|tokenizer_path|hf_access_token"
)
MIX_MODELS = [
    "default", "llama2-7b", "llama3.1-8b", "llama3.1-8b-Instruct", "qwen3-0.6b", "gemma3-4b",
    "mixtral-8x7b", "qwen3-30b-a3b", "deepseek3-tiny", "deepseek2-16b", "gpt-oss-20b",
]  # fmt: skip
# Each key with values that are good, bad, or good only beside another.
CHOICES = {
    "override_model_config": "true true false",
    "global_parameter_scale": "1 2 4 8 64 3",
    "base_emb_dim": "4096 1_024 010 0x100 2.5",
    "base_num_decoder_layers": "8 12 32 1e1",
    "base_mlp_dim": "768 14336",
    "base_num_kv_heads": "2 8",
    "emb_dim": "64",
    "vocab_size": "1000 many",
    "per_device_batch_size": "1 0.25 0.5 3 1.5",
    "eval_per_device_batch_size": "0 2",
    "gradient_accumulation_steps": "1 4 0",
    "expansion_factor_real_data": "-1 2",
    "enable_rampup_batch_size": "true",
    "max_target_length": "128 1000 4096",
    "steps": "10 -1 '20'",
    "learning_rate": "1e-3 .5 fast",
    "learning_rate_schedule_steps": "100",
    "lr_schedule_type": "wsd cosine linear",
    "warmup_steps_fraction": "0.95 0 1.5",
    "scan_layers": "no off True 0 maybe",
    "weight_dtype": "bfloat16 float16 int8",
    "mu_dtype": "bfloat16",
    "run_name": "a 123 none",
    "attention": "flash dot_product",
    "attn_logits_soft_cap": "0 30 null",
    "remat_policy": "custom custom custom full minimal none unheard_of",
    "query_proj": "device offload remat host",
    "mlpwo": "device offload",
    "context": "device",
    "decoder_layer_input": "offload remat",
    "indexer_cutoff_threshold": "device",
    "engram": "offload",
    "ici_tensor_parallelism": "2 4",
    "ici_expert_parallelism": "2",
    "ici_context_parallelism": "2",
    "ici_pipeline_parallelism": "2 4 3",
    "num_layers_per_pipeline_stage": "1 2 3",
    "num_pipeline_microbatches": "4 6",
    "num_vocab_tiling": "1 2 7",
    "custom_mesh_and_rule": "pure-fsdp ep-as-cp nothing",
    "logical_axis_rules": "[[embed,[tensor]],[norm,[]]]",
    "override_logical_axis_rules": "true",
    "context_parallel_strategy": "all_gather ring ulysses",
    "use_multimodal": "true",
    "use_qk_clip": "true",
    "quantization": "int8 fp8 none",
    "load_parameters_path": "gs://bucket/0/items",
    "enable_checkpointing": "false",
    "dataset_type": "synthetic hf grain",
    "train_data_columns": "text [a,b]",
    "lora.lora_rank": "4 -1",
    "lora_rank": "4",
    "rl.num_iterations": "3",
    "num_batches": "7",
    "batch_size": "8",
    "rollout_tensor_parallelism": "2 0",
    "per_device_batch": "1",
}
VARIABLES = {
    "M_STEPS": "7 1.5",
    "M_SCAN_LAYERS": "N yes off",
    "M_BASE_EMB_DIM": "512",
    "M_PER_DEVICE_BATCH_SIZE": "2",
    "M_MODEL_NAME": "llama3.1-8b",
    "M_MESH_AXES": "[data]",
    "M_NO_SUCH_KEY": "1",
}


@dataclass
class Case:
    trainer: str
    words: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    file: str = ""

    def __post_init__(self):
        self.file = self.file or FILES[self.trainer]


def mix(seed):
    rng = random.Random(seed)
    words = [f"model_name={rng.choice(MIX_MODELS)}"]
    words += [
        f"{key}={rng.choice(CHOICES[key].split())}"
        for key in rng.sample(list(CHOICES), rng.randint(1, 4))
    ]
    words += [
        word for word in ("override_model_config=true", "remat_policy=custom") if rng.random() < 0.3
    ]
    names = rng.sample(list(VARIABLES), int(rng.random() < 0.25))
    variables = {name: rng.choice(VARIABLES[name].split()) for name in names}
    return Case(rng.choice(["pretrain", "pretrain", "sft", "rl"]), words, variables)


def cases_for(models, configs):
    models = [*models, *sorted(file.stem for file in configs.glob("models/*.yml"))]
    cases = {model: Case("pretrain", [f"model_name={model}"]) for model in models}
    for file in sorted(configs.rglob("*.yml")):
        if "models" in file.relative_to(configs).parts[:1]:
            continue
        if re.search(r"^base_config: .*base\.yml", file.read_text(), re.MULTILINE):
            name = str(file.relative_to(configs))
            cases[name.replace("/", "-")] = Case("pretrain", [], file=name)
    return cases | {f"mix-{seed}": mix(seed) for seed in range(150)}


SMALL = (
    "override_model_config=true base_emb_dim=128 base_num_decoder_layers=4 vocab_size=256 "
    "max_target_length=32 max_prefill_predict_length=1 per_device_batch_size=1 "
    "attention=dot_product hardware=cpu"
)
DENSE = f"{SMALL} base_num_query_heads=8 base_num_kv_heads=2 head_dim=16 base_mlp_dim=256"
EXPERTS = "num_experts=8 num_experts_per_tok=2 base_moe_mlp_dim=256 megablox=false"
TAG_CASES = {
    "llama": f"model_name=llama3.1-8b {DENSE}",
    "fused": f"model_name=llama3.1-8b {DENSE} fused_qkv=true fused_mlp=true",
    "deepseek": f"model_name=deepseek3-tiny {SMALL} {EXPERTS}",
    "qwen3-moe": f"model_name=qwen3-30b-a3b {DENSE} {EXPERTS}",
    "dense-experts": f"model_name=mixtral-8x7b {DENSE} {EXPERTS} sparse_matmul=false",
}
MESH_CASES = {
    "fsdp": f"model_name=llama3.1-8b {DENSE}",
    "tensor": f"model_name=llama3.1-8b {DENSE} ici_tensor_parallelism=2",
    "kv-heads": f"model_name=llama3.1-8b {DENSE} ici_tensor_parallelism=4",
    "vocabulary": f"model_name=llama3.1-8b {DENSE} ici_tensor_parallelism=2 vocab_size=255",
    "devices": f"model_name=llama3.1-8b {DENSE} ici_tensor_parallelism=3",
    "transpose": f"model_name=llama3.1-8b {DENSE} ici_fsdp_transpose_parallelism=2",
    "replicated": f"model_name=llama3.1-8b {DENSE} logical_axis_rules=[[embed,[]]]",
    "experts": f"model_name=deepseek3-tiny {SMALL} {EXPERTS} ici_expert_parallelism=4 "
    "routed_bias=false",
}
