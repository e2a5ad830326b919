"""Loading Qwen3-0.6B into real vLLM through the plugin, beside exporting it first."""

from collections.abc import Iterator
from pathlib import Path

from bench import inputs
from bench.qwen3 import QWEN3_0_6B
from bench.race import Entry, Race
from bench.suites.convert import SMOKE
from bench.workspace import ROOT, Workspace

PYTHON = ROOT / "build/peers/vllm/bin/python"


def races(workspace: Workspace) -> Iterator[Race]:
    shape = SMOKE if workspace.smoke else QWEN3_0_6B
    original = inputs.hf_model(workspace, shape)
    sharded = inputs.orbax_checkpoint(workspace, shape, "fsdp")

    def entry(label: str, way: str, source: Path) -> Entry:
        words: list[str | Path] = [way, source, workspace.output, original]
        return Entry(
            label, [PYTHON, "-m", "bench.peers.vllm_load", *words], [source], times_itself=True
        )

    yield Race(
        title=f"vLLM loads Qwen3-0.6B, {shape.size / 1e9:.2f} GB, from FSDP shards",
        floor=entry("Floor: vLLM loads safetensors that exist", "files", original),
        ours=[entry("`--load-format tensorferry`", "plugin", sharded)],
        peers=[entry("`convert`, and then vLLM's own loader", "export", sharded)],
        repeats=1,
        output_size=shape.size,
    )
