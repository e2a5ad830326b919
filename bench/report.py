"""Results as Markdown."""

import os
import platform
import re
import subprocess
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from bench.race import Race, Result, Targets
from bench.workspace import CORES, MAXTEXT_ENV, MIB, Workspace


def machine(folder: Path) -> str:
    named = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    filesystem = subprocess.check_output(["df", "--output=fstype", folder], text=True).split()[-1]
    return (
        f"{named[1] if named else platform.machine()}, {CORES} cores, {memory / 2**30:.0f} GiB, "
        f"{filesystem}, {platform.system()} {platform.release()}"
    )


def versions() -> str:
    found = [f"{name} {metadata.version(name)}" for name in ("orbax-checkpoint", "tensorstore")]
    peer_path = [str(path) for path in MAXTEXT_ENV.glob("lib/*/site-packages")]
    found += [
        f"maxtext {d.version}" for d in metadata.distributions(name="maxtext", path=peer_path)
    ]
    found.append("zstd " + subprocess.check_output(["zstd", "-qV"], text=True).strip())
    found.append(subprocess.check_output(["fio", "--version"], text=True).strip())
    return ", ".join(found)


def preamble(workspace: Workspace) -> str:
    text = (
        f"Machine: {machine(workspace.folder)}.\n"
        f"Peers: {versions()}.\n\n"
        "Each time is a whole process and a `sync`, with the input first read into memory:\n"
        "the median of interleaved runs, then their range. Peak RSS is the largest of any run.\n"
        "The first output of each converter is compared with the original, bit for bit.\n"
    )
    if workspace.smoke:
        text += "\n**Smoke run: the models are tiny and these figures mean nothing.**\n"
    return text


def verdicts(
    targets: Targets, result: Result, floor: Result, results: dict[str, Result]
) -> Iterator[str]:
    def verdict(target: str, met: bool) -> str:
        return f"{target}: {'met' if met else '**missed**'}"

    if (ratio := targets.floor_ratio) is not None:
        yield verdict(f"≤ {ratio:g}× floor", result.seconds <= ratio * floor.seconds)
    if (extra := targets.over_floor) is not None:
        yield verdict(f"≤ floor + {extra:g} s", result.seconds <= floor.seconds + extra)
    if targets.speedup is not None:
        peer, factor = targets.speedup
        target = f"≥ {factor:g}× {peer}"
        if peer in results:
            yield verdict(target, result.seconds * factor <= results[peer].seconds)
        else:
            yield f"{target}: not measured"
    if targets.seconds is not None:
        yield verdict(f"≤ {targets.seconds:g} s", result.seconds <= targets.seconds)
    if (limit := targets.peak_rss) is not None:
        yield verdict(f"≤ {limit // MIB} MiB", result.peak_rss <= limit)


def seconds(result: Result) -> str:
    times = [sample.seconds for sample in result.samples]
    spread = f"{min(times):.2f}–{max(times):.2f}" if len(times) > 1 else "one run"
    return f"{result.seconds:.2f} ({spread})"


def table(race: Race, results: dict[str, Result]) -> str:
    floor = max((results[entry.label] for entry in race.floors), key=lambda each: each.seconds)
    speedups = [f"Speed-up over {peer.label}" for peer in race.peers]
    rows = [
        ["", "Seconds", "× floor", *speedups, "Peak RSS", "Targets"],
        ["---", "---:", "---:", *["---:" for _ in speedups], "---:", "---"],
    ]
    for entry in race.entries:
        result = results[entry.label]
        rows.append(
            [
                entry.label,
                seconds(result),
                f"{result.seconds / floor.seconds:.2f}",
                *[
                    f"{results[peer.label].seconds / result.seconds:.1f}×"
                    if entry in race.ours
                    else ""
                    for peer in race.peers
                ],
                f"{result.peak_rss / MIB:.0f} MiB",
                "; ".join(verdicts(entry.targets, result, floor, results)),
            ]
        )
    runs = len(floor.samples)
    lines = [f"### {race.title} ({runs} {'run' if runs == 1 else 'runs'})", ""]
    return "\n".join([*lines, *[f"| {' | '.join(row)} |" for row in rows], ""])
