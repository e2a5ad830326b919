"""The checks that read no values, on DeepSeek-V3, and those that read all, on Qwen3-0.6B."""

import json
import math
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench import entries, inputs
from bench.qwen3 import QWEN3_0_6B
from bench.race import Entry, Race, Targets
from bench.suites.convert import REPEATS, SMOKE
from bench.workspace import MIB, PROGRAM, Workspace

DEEPSEEK = ["--model", "deepseek3-671b"]


def write_sparse_deepseek(folder: Path) -> None:
    """A plain Orbax tree at full size, in up to 64 chunks per tensor that take no disk."""
    listed = subprocess.check_output([PROGRAM, "blueprint", *DEEPSEEK, "--json"])
    leaves = {}
    for flat, shape in json.loads(listed)["tensors"].items():
        keys = ["params", *flat.split("-")]
        pieces = math.gcd(shape[0], 64)
        chunk = [shape[0] // pieces, *shape[1:]]
        array = folder / ".".join(keys)
        array.mkdir()
        (array / ".zarray").write_text(
            json.dumps({"shape": shape, "chunks": chunk, "dtype": "bfloat16"})
        )
        for index in range(pieces):
            file = array / ".".join([str(index), *"0" * (len(shape) - 1)])
            file.touch()
            os.truncate(file, 2 * math.prod(chunk))
        leaves[flat] = {
            "key_metadata": [{"key": key} for key in keys],
            "value_metadata": {"value_type": "jax.Array"},
        }
    metadata = {"tree_metadata": leaves, "store_array_data_equal_to_fill_value": True}
    (folder / "_METADATA").write_text(json.dumps(metadata))


def metadata_race(workspace: Workspace) -> Race:
    tree = workspace.cached("deepseek3-671b", 0, write_sparse_deepseek)
    command: list[str | Path] = [PROGRAM, "validate", tree, *DEEPSEEK, "--checks", "shapes,trace"]
    return Race(
        title="shapes and trace, DeepSeek-V3 671B",
        floor=Entry("Floor: `ls -lR`", ["ls", "-lR", tree], []),
        ours=[Entry("tensorferry", command, [], targets=Targets(seconds=0.2, peak_rss=64 * MIB))],
        peers=[],
        repeats=REPEATS,
    )


def races(workspace: Workspace) -> Iterator[Race]:
    yield metadata_race(workspace)
    shape = SMOKE if workspace.smoke else QWEN3_0_6B
    model = inputs.hf_model(workspace, shape)
    compressed = inputs.maxtext_checkpoint(workspace, shape)
    frames = inputs.zstd_frames(workspace, shape, compressed)
    raw = inputs.our_checkpoint(workspace, shape)
    for title, words, stored in [
        (
            "values, MaxText's zstd checkpoint",
            ["validate", compressed, "--checks", "values"],
            [frames],
        ),
        ("values, our raw checkpoint", ["validate", raw, "--checks", "values"], [raw]),
        ("compare, MaxText's zstd checkpoint", ["diff", compressed, model], [frames, model]),
        ("compare, our raw checkpoint", ["diff", raw, model], [raw, model]),
    ]:
        sources = [word for word in words if isinstance(word, Path)]
        command = [str(word) for word in (PROGRAM, *words)]
        yield Race(
            title=f"{title}, Qwen3-0.6B",
            floor=entries.read_floor(stored),
            ours=[Entry("tensorferry", command, sources, targets=entries.READING)],
            peers=[],
            repeats=REPEATS,
        )
