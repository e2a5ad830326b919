"""Every job that reads a whole checkpoint, on one model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench import entries, inputs, verify
from bench.qwen3 import Shape
from bench.race import Entry, Race, Targets
from bench.workspace import PROGRAM, Workspace

REPEATS = 3
LARGEST_IN_ONE_PASS = 2 * 10**9
TOKENS = ",".join(map(str, range(32)))


@dataclass(frozen=True)
class Model:
    shape: Shape
    preset: str

    def shape_for(self, workspace: Workspace) -> Shape:
        small = replace(self.shape, embed=160, mlp=48, head_dim=16, vocab=1024)
        return small if workspace.smoke else self.shape

    def races(self, workspace: Workspace) -> Iterator[Race]:
        return Jobs(workspace, self.shape_for(workspace), self.preset).races()


@dataclass(frozen=True)
class Jobs:
    workspace: Workspace
    shape: Shape
    preset: str

    def race(
        self, job: str, floor: Entry | list[Entry], ours: list[Entry], peer: Entry | None = None
    ) -> Race:
        kind = "mixture of experts" if self.shape.experts else "dense model"
        title = f"{job}: a {kind} of {self.shape.size / 1e9:.2f} GB"
        peers = [replace(peer, once=True)] if peer else []
        return Race(title, floor, ours, peers, REPEATS, self.shape.size)

    def races(self) -> Iterator[Race]:
        original = inputs.hf_model(self.workspace, self.shape)
        yield self.import_race(original)
        sharded = inputs.orbax_checkpoint(self.workspace, self.shape, "fsdp")
        frames = inputs.zstd_frames(self.workspace, self.shape, sharded)
        yield self.export_race(original, sharded, frames)
        yield from self.reading_races(original, sharded, frames)

    def import_race(self, original: Path) -> Race:
        ours = partial(entries.tensorferry, self.workspace, original)
        check, target = partial(verify.imported, original), Targets(entries.IMPORT_RATIO)
        unscanned = ours(partial(check, scanned=False), target, options=["scan_layers=false"])
        return self.race(
            "Import",
            entries.physical_floor(self.workspace, self.shape.size),
            [ours(check, target), unscanned],
            entries.numpy_script("import", original, self.workspace.output, check=check),
        )

    def export_race(self, original: Path, sharded: Path, frames: Path) -> Race:
        output, check = self.workspace.output, partial(verify.exported, original)
        # The stacks of a large dense model outgrow the memory, and those of experts never need it.
        takes_two_passes = not self.shape.experts and self.shape.size > LARGEST_IN_ONE_PASS
        target = Targets(entries.TWO_PASS_RATIO if takes_two_passes else entries.ONE_PASS_RATIO)
        export = entries.tensorferry(self.workspace, sharded, check, target, model=self.preset)
        rollout = self.entry("rollout", sharded, output, "--target", "native", "--shards", "2")
        return self.race(
            "Export and rollout from FSDP shards",
            entries.physical_floor(self.workspace, self.shape.size, frames),
            [export, replace(rollout, check=partial(verify.rearranged, original))],
            entries.numpy_script("export", sharded, output, original, check=check),
        )

    def reading_races(self, original: Path, sharded: Path, frames: Path) -> Iterator[Race]:
        values = self.entry("validate", sharded, "--checks", "values")
        logits = self.workspace.output / "logits.safetensors"
        yield self.race(
            "values, and a forward pass over 32 tokens",
            entries.read_floor([frames]),
            [
                replace(values, targets=entries.READING),
                self.entry("logits", sharded, "--tokens", TOKENS, "--output", logits),
            ],
            entries.numpy_script("values", sharded, original),
        )
        both = [sharded, original]
        yield self.race(
            "compare",
            entries.read_floor([frames, original]),
            [replace(self.entry("diff", *both), sources=both, targets=entries.READING)],
            replace(entries.numpy_script("compare", *both), sources=both),
        )

    def entry(self, command: str, source: Path, *words: str | Path) -> Entry:
        return Entry(
            f"`{command}`",
            [PROGRAM, command, source, *words, "--model", self.preset],
            [source],
            targets=Targets(peak_rss=entries.DEFAULT_PEAK_RSS),
        )
