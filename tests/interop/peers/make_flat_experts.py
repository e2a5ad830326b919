"""Makes tests/data/flat-experts.tar.xz: `python make_flat_experts.py FOLDER`, then pack the folder.

Real MaxText builds each tiny model twice from one seed, with moe_flat_fsdp_weights and without.
"""

import json
import sys
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy
from flax import nnx
from maxtext.configs import pyconfig
from maxtext.utils import model_creation_utils
from run_maxtext import BASE, FLOAT32_ON_CPU, NO_CLOUD

SIZES = (
    "base_emb_dim=12 base_num_query_heads=2 base_num_kv_heads=2 head_dim=4 vocab_size=16 "
    "base_mlp_dim=7 base_moe_mlp_dim=7 num_experts=5 num_experts_per_tok=2"
)
CASES = {
    "scanned": ("qwen3-30b-a3b", f"{SIZES} base_num_decoder_layers=3"),
    "unscanned": ("mixtral-8x7b", f"{SIZES} base_num_decoder_layers=1 scan_layers=false"),
}
FLAT = "moe_flat_fsdp_weights=true sparse_matmul=true use_tokamax_gmm=true use_gmm_v2=true"


def parameters(arguments: list[str]) -> dict[str, np.ndarray]:
    usual = [word for word in FLOAT32_ON_CPU if not word.startswith("sparse_matmul")]
    usual += ["override_model_config=true", "enable_checkpointing=false", "max_target_length=8"]
    config = pyconfig.initialize(["", str(BASE), *NO_CLOUD, *usual, *arguments])
    model, _ = model_creation_utils.from_pretrained(config)
    leaves = jax.tree.leaves_with_path(nnx.to_pure_dict(nnx.state(model, nnx.Param)))
    return {".".join(key.key for key in path): np.asarray(leaf) for path, leaf in leaves}


def main(folder: Path) -> None:
    for case, (name, sizes) in CASES.items():
        (folder / case).mkdir(parents=True, exist_ok=True)
        (folder / case / "words.json").write_text(json.dumps(["--model", name, *sizes.split()]))
        for layout, more in (("usual", ""), ("flat", FLAT)):
            tensors = parameters(f"model_name={name} {sizes} {more}".split())
            safetensors.numpy.save_file(tensors, folder / case / f"{layout}.safetensors")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
