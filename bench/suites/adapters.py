"""Merging a PEFT adapter into Qwen3-0.6B, beside the floor and PEFT's own merge."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from bench import entries, inputs, maxtext, verify
from bench.qwen3 import BFLOAT16, QWEN3_0_6B, Shape, tensors
from bench.race import Entry, Race, Targets
from bench.stores import HfReader
from bench.suites.convert import REPEATS, SMOKE
from bench.workspace import BenchError, Workspace

RANK, ALPHA = 16, 32
FLOOR_RATIO = 1.5
ADAPTER_FILE = "adapter_model.safetensors"


def factor_name(weight: str, letter: str) -> str:
    return f"base_model.model.{weight.removesuffix('weight')}lora_{letter}.weight"


def write_adapter(shape: Shape, folder: Path) -> None:
    """Factors for every projection, in float32 as PEFT trains them."""
    random = np.random.default_rng(0)
    kernels = {n: t.hf_shape for t in tensors(shape) for n in t.hf_names if "_proj." in n}
    factors = {
        factor_name(name, letter): 0.05 * random.standard_normal(sizes, dtype=np.float32)
        for name, (outputs, width) in kernels.items()
        for letter, sizes in (("A", (RANK, width)), ("B", (outputs, RANK)))
    }
    save_file(factors, folder / ADAPTER_FILE)
    targets = sorted({name.split(".")[-2] for name in kernels})
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(config))


def verify_merged(original: Path, adapter: Path, output: Path) -> None:
    """Tools round in their own ways, so each sum may be off by a rounding of its terms."""
    source, result = HfReader(original), HfReader(output)
    factors = load_file(adapter / ADAPTER_FILE)
    verify.same_names(set(result.files), set(source.files))
    for name in source.files:
        if factor_name(name, "A") not in factors:
            is_right = np.array_equal(result.read(name), source.read(name))
        else:
            base, found = (r.read(name).view(BFLOAT16).astype(np.float32) for r in (source, result))
            update = (
                ALPHA / RANK * factors[factor_name(name, "B")] @ factors[factor_name(name, "A")]
            )
            slack = 2**-7 * (np.abs(base) + np.abs(update)) + 1e-7
            is_right = bool(np.all(np.abs(found - base - update) <= slack))
        if not is_right:
            raise BenchError(f"{name} is not that of {original} with its update")


def races(workspace: Workspace) -> Iterator[Race]:
    shape = SMOKE if workspace.smoke else QWEN3_0_6B
    original = inputs.hf_model(workspace, shape)
    adapter = workspace.cached(f"{shape.name}/peft-{RANK}", 0, partial(write_adapter, shape))
    check = partial(verify_merged, original, adapter)

    def ours(label: str, base: Path) -> Entry:
        options = ["--base", str(base), "--to", "hf"]
        entry = entries.tensorferry(
            workspace, adapter, check, Targets(FLOOR_RATIO), options=options
        )
        return replace(entry, label=label, sources=[adapter, base])

    command: list[str | Path] = [maxtext.python(), "bench/peers/peft_merge.py", original, adapter]
    yield Race(
        title=f"Merge a PEFT adapter of rank {RANK} into Qwen3-0.6B, {shape.size / 1e9:.2f} GB",
        floor=entries.physical_floor(workspace, shape.size),
        ours=[
            ours("tensorferry", original),
            ours("tensorferry, from a MaxText base", inputs.our_checkpoint(workspace, shape)),
        ],
        peers=[
            Entry(
                "PEFT: load, `merge_and_unload`, save",
                [*command, workspace.output],
                [original, adapter],
                check,
                times_itself=True,
            )
        ],
        repeats=REPEATS,
        output_size=shape.size,
    )
