"""A whole train state of Qwen3-0.6B, and the average of three steps, beside the floors."""

from collections.abc import Iterator
from functools import partial

from bench import entries, inputs, verify
from bench.contents import CONTENTS, TRAIN_STATE
from bench.qwen3 import QWEN3_0_6B, Shape
from bench.race import Race, Targets
from bench.suites.convert import SMOKE
from bench.workspace import Workspace

REPEATS = 3
TARGETS = Targets(floor_ratio=1.5)
SHARDS = {"fsdp": "FSDP shards", "scanned": "one chunk per tensor"}


def races(workspace: Workspace) -> Iterator[Race]:
    shape = SMOKE if workspace.smoke else QWEN3_0_6B
    for layout in SHARDS:
        yield train_state_race(workspace, shape, layout)
        yield average_race(workspace, shape, layout)


def train_state_race(workspace: Workspace, shape: Shape, layout: str) -> Race:
    source = inputs.orbax_checkpoint(workspace, shape, layout, "state")
    check = partial(verify.carried, inputs.hf_model(workspace, shape))
    ours = partial(entries.tensorferry, workspace, source, targets=TARGETS, model="qwen3-0.6b")
    size = shape.size * len(TRAIN_STATE)
    return Race(
        title=f"A train state of {size / 1e9:.2f} GB, from {SHARDS[layout]}",
        floor=entries.physical_floor(workspace, size, inputs.zstd_frames(workspace, shape, source)),
        ours=[
            ours(partial(check, scanned=False), options=["--train-state", "scan_layers=false"]),
            ours(check, options=["--train-state", "--devices", "8"]),
        ],
        peers=[],
        repeats=REPEATS,
        output_size=size,
    )


def average_race(workspace: Workspace, shape: Shape, layout: str) -> Race:
    original = inputs.hf_model(workspace, shape)
    source = inputs.orbax_checkpoint(workspace, shape, layout, "steps")
    ours = partial(entries.tensorferry, workspace, source, targets=TARGETS, model="qwen3-0.6b")
    average = ["--average", str(len(CONTENTS["steps"]))]
    frames = inputs.zstd_frames(workspace, shape, source)
    return Race(
        title=f"The mean of {average[1]} steps of {shape.size / 1e9:.2f} GB, from {SHARDS[layout]}",
        floor=entries.physical_floor(workspace, shape.size, frames),
        ours=[
            ours(partial(verify.imported, original), options=[*average, "--to", "maxtext"]),
            ours(partial(verify.exported, original), options=[*average, "--to", "hf"]),
        ],
        peers=[],
        repeats=REPEATS,
        output_size=shape.size,
    )
