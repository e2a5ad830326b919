"""Command lines of MaxText's own converters."""

import json
from pathlib import Path

from bench.qwen3 import QWEN3_0_6B, Shape
from bench.timer import Command, execute
from bench.workspace import MAXTEXT_ENV, BenchError, log

TOOLS = "maxtext.checkpoint_conversion"


def python() -> Path:
    path = MAXTEXT_ENV / "bin/python"
    if not path.exists():
        raise BenchError(f"{path} is missing: run `scripts/peer-env.sh maxtext`")
    return path


def warm_up() -> None:
    """Caches MaxText's bytecode and libraries, which its one timed run should not pay for."""
    log("warming MaxText up")
    execute([python(), "-c", f"import {TOOLS}.to_maxtext, {TOOLS}.to_huggingface"])


def command(tool: str, shape: Shape, output: Path) -> list[str | Path]:
    arguments: list[str | Path] = [
        python(),
        "-m",
        f"{TOOLS}.{tool}",
        next(MAXTEXT_ENV.glob("lib/*/site-packages/maxtext/configs/base.yml")),
        "model_name=qwen3-0.6b",
        f"base_output_directory={output}",
        "scan_layers=true",
        "hardware=cpu",
        "skip_jax_distributed_system=true",
        "jax_cache_dir=''",  # The default is a folder in the user's home.
    ]
    if shape != QWEN3_0_6B:
        arguments += [
            "override_model_config=true",
            f"base_emb_dim={shape.embed}",
            f"base_mlp_dim={shape.mlp}",
            f"base_num_decoder_layers={shape.layers}",
            f"base_num_query_heads={shape.heads}",
            f"base_num_kv_heads={shape.kv_heads}",
            f"head_dim={shape.head_dim}",
            f"vocab_size={shape.vocab}",
        ]
    return arguments


def import_command(shape: Shape, source: Path, output: Path) -> Command:
    return [*command("to_maxtext", shape, output), f"--hf_model_path={source}"]


def export_command(shape: Shape, source: Path, output: Path, tokenizer: Path) -> Command:
    return [
        *command("to_huggingface", shape, output),
        f"load_parameters_path={source}/0/items",
        "weight_dtype=bfloat16",
        f"--hf_model_path={tokenizer}",
        f"--override_model_architecture={shape != QWEN3_0_6B}",
    ]


def write_tokenizer(folder: Path) -> None:
    """to_huggingface insists on a tokenizer, and downloads one unless it is given this."""
    model = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    tokenizer = {"version": "1.0", "added_tokens": [], "model": model}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {"tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
