"""Prints a Markdown table of which check caught each fault. Exits 1 on a miss or a false alarm."""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

from faults import experts, goldens, lora, quantised  # noqa: F401  (they add to the catalogue)
from faults.catalogue import CATALOGUE, Fault
from faults.models import DENSE, FAMILIES, GOLDENS, SPARSE
from faults.trial import DTYPES, Outcome, run_clean, run_fault

CHECKS = ["shapes", "trace", "values", "config", "compare", "forward"]


def complain(what: str, outcome: Outcome) -> None:
    print(what, *outcome.findings[:6], sep="\n    ", file=sys.stderr)


def try_fault(fault: Fault, first_seed: int) -> list[Outcome]:
    outcomes = []
    cases = itertools.product(fault.families, ["float32"] if fault.float32_only else DTYPES)
    for seed, (family, dtype) in enumerate(cases, first_seed):
        with tempfile.TemporaryDirectory() as folder:
            outcomes.append(run_fault(Path(folder), fault, family, dtype, seed))
        if not outcomes[-1].named:
            complain(f"not named: {fault.title}, {family}, {dtype}, seed {seed}", outcomes[-1])
    return outcomes


def try_clean(seed: int) -> list[Outcome]:
    outcomes = []
    kinds = [*itertools.product(DTYPES, ["import", "export"]), ("float32", "cast")]
    cases = list(itertools.product([*FAMILIES, *SPARSE, *GOLDENS], kinds))
    cases += itertools.product(DENSE, itertools.product(DTYPES, ["quantised"]))
    for family, (dtype, kind) in cases:
        with tempfile.TemporaryDirectory() as folder:
            outcomes.append(run_clean(Path(folder), family, dtype, kind, seed))
        if outcomes[-1].findings:
            complain(f"false alarm: {family}, {dtype}, {kind}", outcomes[-1])
    return outcomes


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed

    row("Fault", "Trials", *CHECKS, "Named", "Code")
    row("---", *["---:"] * (len(CHECKS) + 2), "---")
    everything: list[Outcome] = []
    for fault in sorted(CATALOGUE, key=lambda fault: fault.kind):
        outcomes = try_fault(fault, 1000 * seed + len(everything))
        everything += outcomes
        caught = [sum(check in o.failed_checks for o in outcomes) or "" for check in CHECKS]
        named = sum(outcome.named for outcome in outcomes)
        row(fault.title, len(outcomes), *caught, named, f"`{fault.code}`")

    clean = try_clean(seed)
    alarms = sum(bool(outcome.findings) for outcome in clean)
    named = sum(outcome.named for outcome in everything)
    print(
        f"\nOf {len(everything)} faults, {sum(bool(o.failed_checks) for o in everything)} were "
        f"caught and {named} named. {alarms} of {len(clean)} clean conversions had any finding."
    )
    return 0 if named == len(everything) and alarms == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
