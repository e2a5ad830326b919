"""Every job that reads a whole checkpoint, on one model."""

import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench import entries, inputs, verify
from bench.qwen3 import Shape
from bench.race import Entry, Race, Targets
from bench.workspace import PROGRAM, Workspace

REPEATS = 3
TOKENS = ",".join(map(str, range(32)))


@dataclass(frozen=True)
class Model:
    shape: Shape
    preset: str

    def races(self, workspace: Workspace) -> Iterator[Race]:
        small = replace(self.shape, embed=160, mlp=48, head_dim=16, vocab=1024)
        return Jobs(workspace, small if workspace.smoke else self.shape, self.preset).races()


@dataclass(frozen=True)
class Jobs:
    workspace: Workspace
    shape: Shape
    preset: str

    def race(self, job: str, floor: Entry, *ours: Entry) -> Race:
        kind = "mixture of experts" if self.shape.experts else "dense model"
        title = f"{job}: a {kind} of {self.shape.size / 1e9:.2f} GB"
        return Race(title, floor, list(ours), [], REPEATS, self.shape.size)

    def races(self) -> Iterator[Race]:
        original = inputs.hf_model(self.workspace, self.shape)
        yield self.import_race(original)
        scanned = inputs.orbax_checkpoint(self.workspace, self.shape)
        frames = inputs.zstd_frames(self.workspace, self.shape, scanned)
        yield from self.reading_races(original, scanned, frames)
        yield self.export_race(original, scanned, frames)

    def import_race(self, original: Path) -> Race:
        ours = partial(entries.tensorferry, self.workspace, original)
        check, target = partial(verify.imported, original), Targets(entries.ONE_PASS_RATIO)
        return self.race(
            "Import",
            entries.copy_floor(self.workspace, original),
            ours(check, target),
            ours(partial(check, scanned=False), target, options=["scan_layers=false"]),
        )

    def export_race(self, original: Path, scanned: Path, frames: Path) -> Race:
        def export(label: str, source: Path) -> Entry:
            plan = [PROGRAM, "convert", source, self.workspace.output, "--model", self.preset]
            words = [*map(str, plan), "--dry-run", "--json"]
            planned = subprocess.run(words, capture_output=True, check=True)
            # A lone head in scratch does not make it a run of two passes.
            spills = json.loads(planned.stdout)["scratch_bytes"] > self.shape.size / 4
            target = Targets(entries.TWO_PASS_RATIO if spills else entries.ONE_PASS_RATIO)
            check = partial(verify.exported, original)
            entry = entries.tensorferry(self.workspace, source, check, target, model=self.preset)
            return replace(entry, label=label + (", in two passes" if spills else ""))

        rollout = self.entry(
            "rollout", scanned, self.workspace.output, "--target", "native", "--shards", "2"
        )
        return self.race(
            "Export and rollout",
            entries.zstd_floor(self.workspace, frames, self.shape.size),
            export("scanned", scanned),
            replace(rollout, check=partial(verify.rearranged, original)),
            export("unscanned", inputs.orbax_checkpoint(self.workspace, self.shape, "unscanned")),
        )

    def reading_races(self, original: Path, scanned: Path, frames: Path) -> Iterator[Race]:
        values = self.entry("validate", scanned, "--checks", "values")
        logits = self.workspace.output / "logits.safetensors"
        yield self.race(
            "values, and a forward pass over 32 tokens",
            entries.read_floor([frames]),
            replace(values, targets=entries.READING),
            self.entry("logits", scanned, "--tokens", TOKENS, "--output", logits),
        )
        compare = self.entry("diff", scanned, original)
        yield self.race(
            "compare",
            entries.read_floor([frames, original]),
            replace(compare, sources=[scanned, original], targets=entries.READING),
        )

    def entry(self, command: str, source: Path, *words: str | Path) -> Entry:
        return Entry(
            f"`{command}`",
            [PROGRAM, command, source, *words, "--model", self.preset],
            [source],
            targets=Targets(peak_rss=entries.DEFAULT_PEAK_RSS),
        )
