"""A dense model ten times Qwen3-0.6B's size, whose stacked tensors outgrow the memory budget."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bench import entries, inputs, verify
from bench.qwen3 import Shape
from bench.race import Race, Targets
from bench.workspace import Workspace

# 12.2 GB. A stacked MLP tensor is 1.9 GiB, just under the 2 GiB at which Orbax splits a chunk.
LARGE = Shape(
    embed=4096, mlp=10240, layers=24, heads=64, kv_heads=8, head_dim=128, vocab=151936, tied=False
)
SMOKE = replace(LARGE, embed=128, mlp=320, head_dim=16, vocab=1024)
REPEATS = 3


def races(workspace: Workspace) -> Iterator[Race]:
    shape = SMOKE if workspace.smoke else LARGE
    original = inputs.hf_model(workspace, shape)
    checkpoint = inputs.one_chunk_checkpoint(workspace, shape)
    frames = inputs.zstd_frames(workspace, shape, checkpoint)
    name = f"a dense model of {shape.size / 1e9:.2f} GB"

    check = partial(verify.exported, original)
    export = partial(entries.tensorferry, workspace, checkpoint, check, model="qwen3-8b")
    yield Race(
        title=f"Export {name}, from one chunk per tensor",
        floor=entries.zstd_floor(workspace, frames, shape.size),
        ours=[export(Targets(floor_ratio=2.5)), export(Targets(floor_ratio=2.5), memory_mib=128)],
        peers=[],
        repeats=REPEATS,
        output_size=shape.size,
    )

    import_ = partial(entries.tensorferry, workspace, original, partial(verify.imported, original))
    yield Race(
        title=f"Import {name}",
        floor=entries.copy_floor(workspace, original),
        ours=[import_(Targets(floor_ratio=1.5)), import_(Targets(), memory_mib=128)],
        peers=[],
        repeats=REPEATS,
        output_size=shape.size,
    )
