"""Every job at about 1.2 GB."""

from collections.abc import Iterator

from bench.jobs import Model
from bench.qwen3 import QWEN3_0_6B, Shape
from bench.race import Race
from bench.workspace import Workspace

MOE = Shape(1024, 512, 5, 16, kv_heads=4, head_dim=128, vocab=32768, tied=False, experts=64)
MODELS = [Model(QWEN3_0_6B, "qwen3-0.6b"), Model(MOE, "qwen3-30b-a3b")]


def races(workspace: Workspace) -> Iterator[Race]:
    for model in MODELS:
        yield from model.races(workspace)
