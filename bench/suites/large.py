"""Every job at about 10 GB, where stacked tensors outgrow the memory budget."""

from collections.abc import Iterator

from bench.jobs import Model
from bench.qwen3 import Shape
from bench.race import Race
from bench.workspace import Workspace

# A stacked MLP tensor is 1.7 GiB.
QWEN3_4B = Shape(2560, 9728, 36, heads=32, kv_heads=8, head_dim=128, vocab=151936, tied=True)
# Nine layers of Qwen3-30B-A3B, with 3.6 GB in each stack of experts.
MOE = Shape(2048, 768, 9, heads=32, kv_heads=4, head_dim=128, vocab=151936, tied=False, experts=128)


def races(workspace: Workspace) -> Iterator[Race]:
    for model in (Model(QWEN3_4B, "qwen3-4b"), Model(MOE, "qwen3-30b-a3b")):
        yield from model.races(workspace)
        workspace.forget(model.shape.name)
