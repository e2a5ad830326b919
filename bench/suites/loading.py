"""What one FSDP host reads to load an import, and what cutting for a mesh costs."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import entries, inputs, verify
from bench.qwen3 import Shape
from bench.race import Entry, Race, Targets
from bench.timer import Command, execute
from bench.workspace import PROGRAM, Workspace

# Four layers of an 8B Llama's widths, and about their part of its vocabulary.
WIDE = Shape(4096, mlp=14336, layers=4, heads=32, kv_heads=8, head_dim=128, vocab=16032, tied=False)
SMOKE = Shape(128, mlp=192, layers=2, heads=4, kv_heads=2, head_dim=16, vocab=256, tied=False)
HOSTS = 64
MESH = ["--devices", str(HOSTS), f"ici_fsdp_parallelism={HOSTS}"]
REPEATS = 3


def races(workspace: Workspace) -> Iterator[Race]:
    shape = SMOKE if workspace.smoke else WIDE
    yield load_race(workspace, shape)
    yield cut_race(workspace, shape)
    workspace.forget(shape.name)


def load_entry(label: str, run: Path, most: float | None = None) -> Entry:
    command: Command = [sys.executable, "-m", "bench.peers.load_shard", run, str(HOSTS)]
    ratio = float(execute(command).rpartition("times its share: ")[2].split()[0])
    label += f": reads {ratio:.2f}× its share"
    if most is not None:
        label += f" (≤ {most:g}×: {'met' if ratio <= most else '**missed**'})"
    return Entry(label, command, [run], times_itself=True)


def load_race(workspace: Workspace, shape: Shape) -> Race:
    source = inputs.hf_model(workspace, shape)
    named = workspace.cached(
        f"{shape.name}/ours-for-{HOSTS}",
        shape.size,
        lambda folder: execute([PROGRAM, "convert", source, folder, "--force", *MESH]),
    )
    script = f'cat "$1"/*.safetensors | head -c {shape.size // HOSTS} | wc -c'
    return Race(
        title=f"TensorStore loads one of {HOSTS} FSDP shards of {shape.size / 1e9:.2f} GB",
        floor=Entry("Floor: read as many bytes", ["sh", "-c", script, "sh", source], [source]),
        ours=[
            load_entry("Our import", inputs.our_checkpoint(workspace, shape), most=2),
            load_entry(f"Our import for `--devices {HOSTS}`", named, most=1.15),
        ],
        peers=[],
        repeats=REPEATS,
    )


def cut_race(workspace: Workspace, shape: Shape) -> Race:
    source = inputs.hf_model(workspace, shape)
    convert = partial(
        entries.tensorferry,
        workspace,
        check=partial(verify.imported, source),
        targets=Targets(entries.IMPORT_RATIO),
    )
    other_mesh = ["--to", "maxtext", "--devices", "32", "ici_tensor_parallelism=2"]
    return Race(
        title=f"Import {shape.size / 1e9:.2f} GB, and cut the import for another mesh",
        floor=entries.physical_floor(workspace, shape.size),
        ours=[
            convert(source),
            convert(source, options=MESH),
            convert(inputs.our_checkpoint(workspace, shape), options=other_mesh),
        ],
        peers=[],
        repeats=REPEATS,
        output_size=shape.size,
    )
