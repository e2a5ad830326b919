"""A race: several commands that do one job, timed in turn."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.timer import Command, Sample, measure, warm
from bench.workspace import BenchError, Workspace, log, remove


@dataclass(frozen=True)
class Targets:
    floor_ratio: float | None = None  # At most this many times the floor's time.
    speedup: tuple[str, float] | None = None  # At least this many times as fast as that peer.
    peak_rss: int | None = None
    seconds: float | None = None
    over_floor: float | None = None  # At most this many seconds more than the floor.


@dataclass(frozen=True)
class Entry:
    label: str
    command: Command
    sources: Sequence[Path]  # Read into the page cache before each run.
    check: Callable[[Path], None] | None = None  # Raises BenchError if the output is wrong.
    targets: Targets = Targets()
    once: bool = False  # Too slow to repeat.
    times_itself: bool = False  # Prints "seconds: N" for the part that counts.


@dataclass(frozen=True)
class Race:
    title: str
    floor: Entry | list[Entry]  # Of several, the slowest counts.
    ours: list[Entry]
    peers: list[Entry]
    repeats: int
    output_size: int = 0

    @property
    def floors(self) -> list[Entry]:
        return self.floor if isinstance(self.floor, list) else [self.floor]

    @property
    def entries(self) -> list[Entry]:
        return [*self.floors, *self.ours, *self.peers]


@dataclass(frozen=True)
class Result:
    samples: list[Sample]

    @property
    def seconds(self) -> float:
        return statistics.median(sample.seconds for sample in self.samples)

    @property
    def peak_rss(self) -> int:
        return max(sample.peak_rss for sample in self.samples)


def run(race: Race, workspace: Workspace, repeats: int | None) -> dict[str, Result]:
    """Returns results by label. Repeats are interleaved, so a slow spell hits every entry."""
    log(race.title)
    remove(workspace.output)
    workspace.require_space(race.output_size, "the output")
    results = {entry.label: Result([]) for entry in race.entries}
    for repeat in range(repeats or race.repeats):
        for entry in race.entries:
            if entry.once and repeat > 0:
                continue
            for source in entry.sources:
                warm(source)
            sample = measure(entry.command, entry.times_itself)
            log(f"  {sample.seconds:7.2f} s  {entry.label}")
            results[entry.label].samples.append(sample)
            if entry.check and repeat == 0:
                try:
                    entry.check(workspace.output)
                except BenchError as error:
                    raise BenchError(f"wrong output from {entry.label}: {error}") from error
            remove(workspace.output)
    return results
