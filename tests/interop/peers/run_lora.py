"""LoRA in real MaxText, and in real PEFT."""

from pathlib import Path
from typing import Any

import numpy as np
from jobs import serve


def train(arguments: list[str], tokens: list[int], root: str, saver: str) -> dict[str, Any]:
    """Gives MaxText's model random factors, saves them as `saver` does, and returns the logits."""
    import jax
    from flax import nnx
    from maxtext.common import checkpointing
    from maxtext.utils import lora_utils
    from run_maxtext import build, forward
    from tunix.sft.checkpoint_manager import CheckpointManager

    model, config = build(arguments, len(tokens))
    model = lora_utils.apply_lora_to_model(model, model.mesh, config)
    random = np.random.default_rng(0)
    factors = jax.tree.map(
        lambda x: jax.device_put(random.normal(0, 0.1, x.shape).astype(x.dtype), x.sharding),
        nnx.state(model, nnx.LoRAParam),
    )
    nnx.update(model, factors)
    if saver == "tunix":
        manager = CheckpointManager(root)
        manager.save(1, model, save_only_lora_params=True, force=True)
        manager.close()
    else:
        Path(root).mkdir()
        own = checkpointing.create_orbax_checkpoint_manager(root, True, False, 1)
        state = {"params": {"params": nnx.to_pure_dict(nnx.state(model, nnx.Param))}}
        checkpointing.save_checkpoint(own, 1, state, config, force=True)
        checkpointing.wait_until_finished(own)
    return forward(model, config, tokens)


def restore(arguments: list[str], tokens: list[int]) -> dict[str, Any]:
    """Loads the base and lora.lora_restore_path, as train_sft does."""
    from maxtext.utils import lora_utils
    from run_maxtext import build, forward

    model, config = build(arguments, len(tokens))
    model = lora_utils.apply_lora_to_model(model, model.mesh, config)
    return forward(lora_utils.restore_lora_from_path(model, config), config, tokens)


def peft_logits(base: str, adapter: str, tokens: list[int]) -> dict[str, Any]:
    import peft
    import safetensors.torch
    import torch
    from run_transformers import load

    model = peft.PeftModel.from_pretrained(load(base), adapter)
    saved = safetensors.torch.load_file(Path(adapter, "adapter_model.safetensors"))
    # PEFT stacks the experts' factors as it loads them.
    expected = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    if {name for name in set(saved) ^ set(expected) if ".experts." not in name}:
        raise ValueError("PEFT's model and the adapter have different factors")
    with torch.no_grad():
        return {"logits": model(torch.tensor([tokens])).logits[0].numpy()}


if __name__ == "__main__":
    serve(train, restore, peft_logits)
