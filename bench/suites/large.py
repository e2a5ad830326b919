"""Every job at about 12 GB, where stacked tensors outgrow the memory budget."""

from collections.abc import Iterator

from bench.jobs import Model
from bench.qwen3 import Shape
from bench.race import Race
from bench.workspace import Workspace

# A stacked MLP tensor is 1.9 GiB, just under the 2 GiB at which Orbax splits a chunk.
DENSE = Shape(4096, 10240, 24, heads=64, kv_heads=8, head_dim=128, vocab=151936, tied=False)
# Nine layers of Qwen3-30B-A3B, with 3.6 GB in each stack of experts.
MOE = Shape(2048, 768, 9, heads=32, kv_heads=4, head_dim=128, vocab=151936, tied=False, experts=128)


def races(workspace: Workspace) -> Iterator[Race]:
    for model in (Model(DENSE, "qwen3-8b"), Model(MOE, "qwen3-30b-a3b")):
        yield from model.races(workspace)
        workspace.forget(model.shape.name)
