"""Qwen3-4B to FP8 from either format, and from FP8 and int4, beside the floors."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import entries, inputs, quantized
from bench.qwen3 import Shape
from bench.race import Entry, Race, Targets
from bench.suites.large import QWEN3_4B
from bench.timer import execute
from bench.workspace import PROGRAM, ROOT, Workspace

SMOKE = replace(QWEN3_4B, embed=256, mlp=384, layers=2, heads=2, kv_heads=2, vocab=1024)
REPEATS = 3
TARGETS = Targets(floor_ratio=1.5)
PEER = "llm-compressor's `model_free_ptq`"


def races(workspace: Workspace) -> Iterator[Race]:
    shape = SMOKE if workspace.smoke else QWEN3_4B
    yield write_race(workspace, shape)
    yield export_race(workspace, shape)
    yield read_race(workspace, shape)
    yield keep_race(workspace, shape)
    workspace.forget(QWEN3_4B.name)


def write_race(workspace: Workspace, shape: Shape) -> Race:
    original, size = inputs.hf_model(workspace, shape), quantized.fp8_size(shape)
    check = partial(quantized.within_rounding, original)
    ours = partial(entries.tensorferry, workspace, original, check)
    python = ROOT / "build/peers/llmcompressor/bin/python"
    command: list[str | Path] = [python, "bench/peers/llmcompressor_fp8.py", original]
    return Race(
        title=f"Quantise {shape.size / 1e9:.2f} GB of safetensors",
        floor=[*entries.physical_floor(workspace, size), entries.read_floor([original])],
        ours=[
            ours(replace(TARGETS, speedup=(PEER, 5)), options=["--quantize", "fp8"]),
            ours(TARGETS, options=["--quantize", "fp8-channel"]),
        ],
        peers=[
            Entry(
                PEER, [*command, workspace.output], [original], check, once=True, times_itself=True
            )
        ],
        repeats=REPEATS,
        output_size=size,
    )


def export_race(workspace: Workspace, shape: Shape) -> Race:
    source, size = inputs.orbax_checkpoint(workspace, shape, "fsdp"), quantized.fp8_size(shape)
    check = partial(quantized.within_rounding, inputs.hf_model(workspace, shape))
    options = ["--quantize", "fp8"]
    return Race(
        title=f"Export {shape.size / 1e9:.2f} GB to FP8, from FSDP shards",
        floor=entries.physical_floor(workspace, size, inputs.zstd_frames(workspace, shape, source)),
        ours=[
            entries.tensorferry(
                workspace, source, check, TARGETS, options=options, model="qwen3-4b"
            )
        ],
        peers=[],
        repeats=REPEATS,
        output_size=size,
    )


def read_race(workspace: Workspace, shape: Shape) -> Race:
    make = partial(quantized.write_int4_model, shape)
    source = workspace.cached(f"{shape.name}/int4", shape.size // 3, make)
    check = partial(quantized.imported_from_int4, shape)
    return Race(
        title=f"Import {shape.size / 1e9:.2f} GB from int4",
        floor=entries.physical_floor(workspace, shape.size),
        ours=[entries.tensorferry(workspace, source, check, TARGETS)],
        peers=[],
        repeats=REPEATS,
        output_size=shape.size,
    )


def keep_race(workspace: Workspace, shape: Shape) -> Race:
    original, size = inputs.hf_model(workspace, shape), quantized.fp8_size(shape)
    keep = ["--dtype", "float8_e4m3fn"]

    def converted(name: str, source: Path, *options: str) -> Path:
        return workspace.cached(
            f"{shape.name}/{name}",
            size,
            lambda folder: execute([PROGRAM, "convert", source, folder, "--force", *options]),
        )

    def check_tree(output: Path) -> None:
        execute([PROGRAM, "diff", output, published])

    published = converted("fp8", original, "--quantize", "fp8")
    tree = converted("fp8-tree", published, *keep)
    imported = entries.tensorferry(workspace, published, check_tree, TARGETS, options=keep)
    check = partial(quantized.within_rounding, original)
    exported = entries.tensorferry(workspace, tree, check, TARGETS, options=keep)
    return Race(
        title=f"Keep {size / 1e9:.2f} GB of FP8",
        floor=entries.physical_floor(workspace, size),
        ours=[replace(imported, label="Import"), replace(exported, label="Export")],
        peers=[],
        repeats=REPEATS,
        output_size=size,
    )
