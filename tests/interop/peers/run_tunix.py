"""Loads, trains, saves, restores and runs Tunix's own models, all with Tunix's own code."""

import dataclasses
import importlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import peft
import qwix
import run_transformers
import safetensors.numpy
import torch
from flax import nnx
from jobs import serve
from tunix.sft import peft_trainer, utils
from tunix.sft.checkpoint_manager import CheckpointManager

Config = dict[str, Any]  # As in config.json.
MESH = jax.make_mesh((1, 1), ("fsdp", "tp"), axis_types=(jax.sharding.AxisType.Auto,) * 2)
FLOAT32 = {"dtype": jnp.float32, "param_dtype": jnp.float32}


def sizes(text: Config) -> Config:
    return {
        "num_layers": text["num_hidden_layers"],
        "embed_dim": text["hidden_size"],
        "hidden_dim": text["intermediate_size"],
        "num_heads": text["num_attention_heads"],
        "head_dim": text["head_dim"],
        "num_kv_heads": text["num_key_value_heads"],
    }


def llama_or_qwen(text: Config) -> Config:
    return sizes(text) | {
        "vocab_size": text["vocab_size"],
        "rope_theta": text["rope_parameters"]["rope_theta"],
        "norm_eps": text["rms_norm_eps"],
    }


def gemma(text: Config) -> Config:
    return sizes(text) | {
        "num_embed": text["vocab_size"],
        "sliding_window_size": text["sliding_window"],
    }


def gemma_ropes(text: Config) -> Config:
    ropes = text["rope_parameters"]
    return {
        "local_base_frequency": ropes["sliding_attention"]["rope_theta"],
        "global_base_frequency": ropes["full_attention"]["rope_theta"],
        "global_scale_factor": ropes["full_attention"].get("factor", 1.0),
    }


def llama3(code: Any, text: Config, tower: Config | None) -> Any:
    return code.ModelConfig(**llama_or_qwen(text), weight_tying=text["tie_word_embeddings"])


def qwen(code: Any, text: Config, tower: Config | None) -> Any:
    more = {key: value for key, value in text.items() if key.startswith("linear_")}
    if more:
        more["partial_rotary_factor"] = text["rope_parameters"]["partial_rotary_factor"]
    if "num_experts" in text:
        more |= {key: text[key] for key in ("num_experts", "num_experts_per_tok")}
        more["hidden_dim"] = text["moe_intermediate_size"]
    tied = text["tie_word_embeddings"]
    return code.ModelConfig(**llama_or_qwen(text) | more, use_tied_embedding=tied, **FLOAT32)


def gemma2(code: Any, text: Config, tower: Config | None) -> Any:
    pair = (code.AttentionType.LOCAL_SLIDING, code.AttentionType.GLOBAL)
    return code.ModelConfig(
        **gemma(text),
        final_logit_softcap=text["final_logit_softcapping"],
        attn_logits_soft_cap=text["attn_logit_softcapping"],
        use_post_attn_norm=True,
        use_post_ffw_norm=True,
        attention_types=pair * (text["num_hidden_layers"] // 2),
    )


def gemma3(code: Any, text: Config, tower: Config | None) -> Any:
    by_head, by_embed = code.QueryPreAttentionNormalisation
    siglip = tower and code.vision.SigLIPConfig(
        image_height=tower["image_size"],
        image_width=tower["image_size"],
        patch_size=(tower["patch_size"],) * 2,
        width=tower["hidden_size"],
        depth=tower["num_hidden_layers"],
        mlp_dim=tower["intermediate_size"],
        num_heads=tower["num_attention_heads"],
    )
    is_by_head = text["query_pre_attn_scalar"] == text["head_dim"]
    return code.ModelConfig(
        **gemma(text) | gemma_ropes(text),
        query_pre_attn_norm=by_head if is_by_head else by_embed,
        vision_config=siglip,
        param_dtype=jnp.float32,
    )


def gemma4(code: Any, text: Config, tower: Config | None) -> Any:
    kinds = {
        "sliding_attention": code.AttentionType.LOCAL_SLIDING,
        "full_attention": code.AttentionType.GLOBAL,
    }
    encoder = tower and code.vision.VisionEncoderConfig(
        d_model=tower["hidden_size"],
        num_layers=tower["num_hidden_layers"],
        num_heads=tower["num_attention_heads"],
        ffw_hidden=tower["intermediate_size"],
        patch_size=tower["patch_size"],
        pos_emb_shape_yx=(tower["position_embedding_size"], 2),
        standardize_embeddings=True,
    )
    is_wide = text.get("use_double_wide_mlp")
    return code.ModelConfig(
        **gemma(text) | gemma_ropes(text),
        final_logit_softcap=text["final_logit_softcapping"],
        per_layer_input_dim=text["hidden_size_per_layer_input"],
        num_global_kv_heads=text.get("num_global_key_value_heads"),
        global_key_size=text["global_head_dim"],
        global_rope_proportion=text["rope_parameters"]["full_attention"]["partial_rotary_factor"],
        attention_pattern=tuple(kinds[kind] for kind in text["layer_types"]),
        frac_shared_layers=text.get("num_kv_shared_layers", 0) / text["num_hidden_layers"],
        override_kv_shared_ffw_hidden=2 * text["intermediate_size"] if is_wide else None,
        k_eq_v_global=text.get("attention_k_eq_v", False),
        enable_moe=text.get("enable_moe_block", False),
        num_experts=text.get("num_experts"),
        num_experts_per_tok=text.get("top_k_experts"),
        expert_dim=text.get("moe_intermediate_size"),
        vision_encoder=encoder,
    )


@dataclasses.dataclass
class Family:
    module: str
    class_name: str
    loader: str
    config: Callable[[Any, Config, Config | None], Any]


FAMILIES = {
    "llama": Family("llama3", "Llama3", "params", llama3),
    "qwen2": Family("qwen2", "Qwen2", "params", qwen),
    "qwen3": Family("qwen3", "Qwen3", "params", qwen),
    "qwen3_moe": Family("qwen3", "Qwen3", "params", qwen),
    "qwen3_5_text": Family("qwen3p5", "Qwen3p5", "params", qwen),
    "gemma2": Family("gemma", "Gemma", "params_safetensors", gemma2),
    "gemma3_text": Family("gemma3", "Gemma3", "params_safetensors", gemma3),
    "gemma4_text": Family("gemma4", "Gemma4", "params_safetensors", gemma4),
}


def described(config: Config) -> tuple[Family, Any, Config]:
    """The family, Tunix's ModelConfig, and what else its class must be told."""
    text, tower = config.get("text_config", config), config.get("vision_config")
    family = FAMILIES[text["model_type"]]
    code = importlib.import_module(f"tunix.models.{family.module}.model")
    more = {"text_only": False} if tower and family.module == "gemma4" else {}
    return family, family.config(code, text, tower), more


def make_base(base: str, config: Config) -> Config:
    with torch.no_grad():
        run_transformers.make(base, config)
    file = Path(base) / "model.safetensors"
    coarse = {}
    for name, values in safetensors.numpy.load_file(file).items():
        # Tunix's loader knows Gemma 3's tower only by its published names.
        if config["model_type"] == "gemma3" and "vision_model." not in name:
            name = name.replace("vision_tower.", "vision_tower.vision_model.")
        coarse[name] = np.floor(values * 32) / 32 + 1 / 64  # These compress well, and none is zero.
    safetensors.numpy.save_file(coarse, file, {"format": "pt"})
    return {}


def load(base: str, config: Config) -> Any:
    family, own, more = described(config)
    loader = importlib.import_module(f"tunix.models.{family.module}.{family.loader}")
    return loader.create_model_from_safe_tensors(base, own, MESH, dtype=jnp.float32, **more)


def logits_of(model: Any, tokens: list[int]) -> np.ndarray:
    ids = jnp.array([tokens])
    present = ids > -1
    positions, mask = utils.build_positions_from_mask(present), utils.make_causal_attn_mask(present)
    return np.asarray(nnx.jit(lambda m: m(ids, positions, None, mask)[0])(model))[0]


def shake(model: Any, kind: Any) -> None:
    """Stands in for training. Its few distinct values keep a fixture small."""
    random = np.random.default_rng(0)

    def moved(array: Any) -> Any:
        start = np.zeros(array.shape) if kind is nnx.LoRAParam else np.asarray(array)
        step = random.choice([-3, -1, 1, 3] if kind is nnx.LoRAParam else [-1, 0, 1], array.shape)
        return jax.device_put((start + step / 32).astype(array.dtype), array.sharding)

    nnx.update(model, jax.tree.map(moved, nnx.state(model, kind)))


def train(model: Any, run: str, steps: int = 2) -> None:
    def inputs(batch: Any) -> Config:
        present = batch.input_tokens > -1
        return {
            "input_tokens": batch.input_tokens,
            "input_mask": batch.input_mask,
            "positions": utils.build_positions_from_mask(present),
            "attention_mask": utils.make_causal_attn_mask(present),
        }

    tokens = np.random.default_rng(0).integers(3, 90, (steps, 2, 16), np.int32)
    batches = [peft_trainer.TrainingInput(input_tokens=t, input_mask=t > 0) for t in tokens]
    settings = peft_trainer.TrainingConfig(
        eval_every_n_steps=100, max_steps=steps, checkpoint_root_directory=run
    )
    trainer = peft_trainer.PeftTrainer(model, optax.adamw(optax.constant_schedule(1e-2)), settings)
    trainer.with_gen_model_input_fn(inputs).train(batches)


def fine_tune(
    base: str, config: Config, run: str, tokens: list[int], lora: Config | None = None
) -> Config:
    """Saves a step of the base with other weights, or else Qwix's factors for it."""
    model = load(base, config)
    if lora:
        provider = qwix.LoraProvider(**lora)
        inputs = model.get_model_input()
        model = qwix.apply_lora_to_model(model, provider, **inputs, rngs=nnx.Rngs(0))
    shake(model, nnx.LoRAParam if lora else nnx.Param)
    manager = CheckpointManager(run)
    manager.save(1, model, save_only_lora_params=bool(lora), force=True)
    manager.close()
    return {"logits": logits_of(model, tokens)}


def restore(base: str, config: Config, code: str, tokens: list[int], run: str = "") -> Config:
    """Runs the code that an import prints. With `run`, PeftTrainer then trains in that folder."""
    names = {"config": described(config)[1], "nnx": nnx}
    exec(code, names)
    model = names["model"]
    ours, theirs = (dict(nnx.to_flat_state(nnx.state(m))) for m in (model, load(base, config)))
    assert ours.keys() == theirs.keys()
    worst = max(float(abs(ours[path][...] - theirs[path][...]).max()) for path in ours)
    if run:
        train(model, run)
    return {"logits": logits_of(model, tokens), "distance_from_own_loader": worst}


def resume(base: str, config: Config, run: str, tokens: list[int]) -> Config:
    """PeftTrainer goes on from the run's last step to its fourth."""
    model = load(base, config)
    train(model, run, steps=4)
    return {"logits": logits_of(model, tokens)}


def transformers_logits(
    path: str, tokens: list[int], adapter: str = "", config: str = ""
) -> Config:
    """Of an export, or of a base with a PEFT adapter and another folder's config.json."""
    if adapter:
        base = Path(adapter + "-base")
        shutil.copytree(path, base)
        shutil.copy(Path(config) / "config.json", base)
        model = peft.PeftModel.from_pretrained(run_transformers.load(str(base)), adapter)
    else:
        model = run_transformers.load(path)
    with torch.no_grad():
        return {"logits": model(torch.tensor([tokens])).logits[0].numpy()}


if __name__ == "__main__":
    with jax.set_mesh(MESH):
        serve(make_base, fine_tune, restore, resume, transformers_logits)
