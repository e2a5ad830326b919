"""An import from FP8, and the plans of the largest models."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import entries, fp8, headers
from bench.qwen3 import Shape, tensors
from bench.race import Entry, Race, Targets
from bench.suites.large import MOE
from bench.workspace import MIB, PROGRAM, Workspace

SMOKE = replace(MOE, embed=160, mlp=48, head_dim=16, vocab=1024)
QWEN3_235B = replace(MOE, embed=4096, mlp=1536, layers=94, heads=64)
REPEATS = 3


def races(workspace: Workspace) -> Iterator[Race]:
    yield from plan_races(workspace)
    yield fp8_race(workspace, SMOKE if workspace.smoke else MOE)
    workspace.forget(MOE.name)


def fp8_race(workspace: Workspace, shape: Shape) -> Race:
    source = workspace.cached(f"{shape.name}/fp8", shape.size, partial(fp8.write_model, shape))
    check, target = partial(fp8.imported, shape), Targets(floor_ratio=2)
    return Race(
        title=f"Import a Qwen3-MoE of {shape.size / 1e9:.2f} GB from FP8",
        floor=entries.physical_floor(workspace, shape.size),
        ours=[entries.tensorferry(workspace, source, check, target)],
        peers=[],
        repeats=REPEATS,
        output_size=shape.size,
    )


def plan_race(
    workspace: Workspace, title: str, make: Callable[[Path], None], targets: Targets, *words: str
) -> Race:
    source = workspace.cached("headers/" + title.replace(" ", "-"), 0, make)
    plan = [PROGRAM, "convert", source, workspace.output, "--dry-run", *words]
    # 80 kB of a file is about its header.
    script = 'find "$1" -type f -exec head -q -c 80000 {} + | wc -c'
    floor = Entry("Floor: read the headers", ["sh", "-c", script, "sh", source], [])
    ours = Entry("tensorferry `--dry-run`", [*map(str, plan)], [], targets=targets)
    return Race(f"Plan {title}", floor, [ours], peers=[], repeats=REPEATS)


def plan_races(workspace: Workspace) -> Iterator[Race]:
    race = partial(plan_race, workspace)

    def hf(listing: headers.Listing, config: dict[str, object], files: int) -> partial[None]:
        return partial(headers.write_hf, listing=listing, config=config, files=files)

    deepseek = hf(headers.deepseek_listing(headers.DEEPSEEK_V3), headers.DEEPSEEK_V3, 163)
    yield race("the import of DeepSeek-V3", deepseek, Targets(seconds=2, peak_rss=256 * MIB))

    # A run takes its buffers from what the plan leaves of the budget.
    half = Targets(peak_rss=entries.DEFAULT_MEMORY_MIB // 2 * MIB)
    kimi = hf(headers.deepseek_listing(headers.KIMI_K2), headers.KIMI_K2, 61)
    yield race("the import of Kimi-K2", kimi, half)
    qwen = {name: ("BF16", t.hf_shape) for t in tensors(QWEN3_235B) for name in t.hf_names}
    yield race("the import of Qwen3-235B", hf(qwen, QWEN3_235B.config(), 118), half)
    for model in ("kimi-k2-1t", "qwen3-235b-a22b"):
        make = partial(headers.write_orbax, model=model)
        yield race(f"the export of {model}", make, half, "--model", model)
