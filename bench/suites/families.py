"""The plans of each family's largest preset and a DeepSeek-V4 of 5 GB, in both directions."""

import json
import math
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from bench import entries, headers
from bench.qwen3 import BFLOAT16
from bench.race import Race, Targets
from bench.suites.scale import plan_race
from bench.timer import execute
from bench.workspace import PROGRAM, Workspace

LARGEST = (
    "qwen3-vl-30b-a3b",
    "qwen3.8-2.4t-a95b",
    "deepseek3.2-671b",
    "glm5.2-744b",
    "deepseek4-1600b",
    "kimi-k3",
    "qwen3.8-flash-next",
    "hy4-preview",
    "granite-3.0-1b-a400m",
    "llama4-17b-128e",
)
# For each of those, the config.json that its export gets.
CONFIGS = Path(__file__).with_name("largest_configs.json")
WITHOUT_MTP = "mtp_num_layers=0"
TYPES = {"bfloat16": "BF16", "float32": "F32", "int64": "I64"}
# An import reads these to check them, and does without them.
NGRAM_BUFFERS = ("layer_multipliers", "ngram_heads_vocab_sizes", "ngram_heads_offsets")
FILE_BYTES = 5 * 10**9
PLAN = Targets(seconds=3)
LAYERS, HASH_LAYERS, EXPERTS, EXPERTS_PER_TOKEN, VOCAB = 5, 3, 12, 6, 49152
MIXTURE = [
    *("--model", "deepseek4-284b", f"base_num_decoder_layers={LAYERS}", "scan_layers=false"),
    *("compress_ratios=[0,0,4,128,4]", f"num_experts={EXPERTS}", f"vocab_size={VOCAB}"),
]
SMOKE = ["base_emb_dim=64", "base_moe_mlp_dim=32", "base_mlp_dim=32", "base_num_query_heads=8"]


def write_hollow_export(folder: Path, model: str) -> None:
    """The files that a preset's export plans to write, with holes for their data."""
    with tempfile.TemporaryDirectory() as work:
        tree = Path(work) / "tree"
        headers.write_orbax(tree, model)
        words = ["--model", model, WITHOUT_MTP, "--dry-run", "--json"]
        printed = execute([PROGRAM, "convert", tree, Path(work) / "hf", *words])
    plan = json.loads(printed[printed.index("{\n") :])  # Warnings come first.
    listing = {
        name: (TYPES[tensor["dtype"]], tuple(tensor["shape"]))
        for name, tensor in plan["tensors"].items()
        if not name.endswith(NGRAM_BUFFERS)
    }
    config = json.loads(CONFIGS.read_text())[model]
    headers.write_hf(folder, listing, config, math.ceil(plan["bytes"] / FILE_BYTES))


def write_mixture(folder: Path, words: list[str]) -> None:
    """The Hugging Face export of a tree of normally distributed weights."""
    random = np.random.default_rng(0)
    pool = (0.02 * random.standard_normal(2**16)).astype(BFLOAT16)
    blueprint = json.loads(execute([PROGRAM, "blueprint", *words, "--json"]))
    tensors = {
        name.replace("-", "."): pool.take(random.integers(pool.size, size=shape, dtype=np.uint16))
        for name, shape in blueprint["tensors"].items()
    }
    # A blueprint lists only parameters. The first layers route by a table, and the rest by a bias.
    for layer in range(LAYERS):
        router = f"decoder.layers_{layer}.mlp.MoeBlock_0"
        if layer < HASH_LAYERS:
            table = random.integers(EXPERTS, size=(VOCAB, EXPERTS_PER_TOKEN))
            tensors[f"Tid2EidVar.{router}.tid2eid"] = table.astype(np.float32)
        else:
            tensors[f"MoEBiasVar.{router}.gate.bias"] = np.zeros(EXPERTS, np.float32)
    tree = folder.with_name("tree.safetensors")
    save_file({f"params.{name}": values for name, values in tensors.items()}, tree)
    execute([PROGRAM, "convert", tree, folder, "--to", "hf", "--force", *words])
    tree.unlink()


def compare_with(original: Path, output: Path) -> None:
    execute([PROGRAM, "diff", output, original])


def mixture_races(workspace: Workspace) -> Iterator[Race]:
    words = [*MIXTURE, *(SMOKE if workspace.smoke else [])]
    name = "deepseek4-smoke" if workspace.smoke else "deepseek4"
    blueprint = json.loads(execute([PROGRAM, "blueprint", *words, "--json"]))
    size = sum(2 * math.prod(shape) for shape in blueprint["tensors"].values())
    original = workspace.cached(f"{name}/hf", 2 * size, partial(write_mixture, words=words))
    compressed = workspace.cached(
        f"{name}/maxtext",
        size,
        lambda folder: execute([PROGRAM, "convert", original, folder, "--compress", "--force"]),
    )
    check, target = partial(compare_with, original), Targets(entries.ONE_PASS_RATIO)
    for job, source in (("Import", original), ("Export from zstd", compressed)):
        floor = entries.physical_floor(workspace, size)
        ours = entries.tensorferry(workspace, source, check, target)
        yield Race(f"{job}: a DeepSeek-V4 of {size / 1e9:.2f} GB", floor, [ours], [], 3, size)
    workspace.forget(name)


def races(workspace: Workspace) -> Iterator[Race]:
    for model in LARGEST:
        make = partial(headers.write_orbax, model=model)
        yield plan_race(
            workspace, f"the export of {model}", make, PLAN, "--model", model, WITHOUT_MTP
        )
        make = partial(write_hollow_export, model=model)
        yield plan_race(workspace, f"the import of {model}", make, PLAN)
    yield from mixture_races(workspace)
