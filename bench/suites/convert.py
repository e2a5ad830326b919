"""Qwen3-0.6B in both directions, beside the floors, a NumPy script and MaxText's converters."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import entries, inputs, maxtext, verify
from bench.qwen3 import QWEN3_0_6B, Shape
from bench.race import Entry, Race, Targets
from bench.workspace import Workspace

# to_maxtext takes the number of layers from a table of its own, so that stays.
SMOKE = replace(QWEN3_0_6B, embed=64, mlp=96, head_dim=16, vocab=1024)
REPEATS = 5

MAXTEXT = "MaxText"
HEADLINE = Targets(floor_ratio=entries.ONE_PASS_RATIO, speedup=(MAXTEXT, 20))


def races(workspace: Workspace) -> Iterator[Race]:
    shape = SMOKE if workspace.smoke else QWEN3_0_6B
    sources = {
        "FSDP shards": inputs.orbax_checkpoint(workspace, shape, "fsdp"),
        "16 chunks per tensor": inputs.maxtext_checkpoint(workspace, shape),
        "one chunk per tensor": inputs.orbax_checkpoint(workspace, shape),
    }
    if workspace.time_maxtext:
        maxtext.warm_up()
    yield import_race(workspace, shape)
    for chunks, source in sources.items():
        yield export_race(workspace, shape, source, chunks)


def import_race(workspace: Workspace, shape: Shape) -> Race:
    source, output = inputs.hf_model(workspace, shape), workspace.output
    check = partial(verify.imported, source)
    ours = partial(entries.tensorferry, workspace, source, check)
    peers = [entries.numpy_script("import", source, output, check=check)]
    if workspace.time_maxtext:
        command = maxtext.import_command(shape, source, output)
        peers.append(Entry(MAXTEXT, command, [source], check, once=True))
    return Race(
        title=f"Import Qwen3-0.6B, {shape.size / 1e9:.2f} GB",
        floor=entries.physical_floor(workspace, shape.size),
        ours=[
            ours(replace(HEADLINE, floor_ratio=entries.IMPORT_RATIO)),
            ours(Targets(), memory_mib=128),
            ours(Targets(), options=["--compress"]),
        ],
        peers=peers,
        repeats=REPEATS,
        output_size=shape.size,
    )


def export_race(workspace: Workspace, shape: Shape, source: Path, chunks: str) -> Race:
    original, output = inputs.hf_model(workspace, shape), workspace.output
    check = partial(verify.exported, original)
    frames = inputs.zstd_frames(workspace, shape, source)
    model = None if shape == QWEN3_0_6B else "qwen3-0.6b"
    ours = partial(entries.tensorferry, workspace, source, check, model=model)
    peers = [entries.numpy_script("export", source, output, original, check=check)]
    if workspace.time_maxtext:
        tokenizer = workspace.cached("tokenizer", 0, maxtext.write_tokenizer)
        command = maxtext.export_command(shape, source, output, tokenizer)
        peers.append(Entry(MAXTEXT, command, [source], check, once=True))
    return Race(
        title=f"Export Qwen3-0.6B, {shape.size / 1e9:.2f} GB, from {chunks}",
        floor=entries.physical_floor(workspace, shape.size, frames),
        ours=[ours(HEADLINE), ours(Targets(), memory_mib=128)],
        peers=peers,
        repeats=REPEATS,
        output_size=shape.size,
    )
