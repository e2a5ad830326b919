"""The command line."""

import argparse
import shutil
import sys
from pathlib import Path

from bench import report
from bench.race import run
from bench.suites import SUITES
from bench.workspace import PROGRAM, ROOT, BenchError, Workspace


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Time tensorferry and print a Markdown report. A failed command or a wrong "
        "output ends the run with status 1; a missed target is only reported.",
    )
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--repeats", type=int, help="runs of each command (default: per suite)")
    parser.add_argument("--smoke", action="store_true", help="tiny models, to try the harness")
    parser.add_argument("--no-maxtext", action="store_true", help="do not time MaxText's tools")
    parser.add_argument(
        "--dir", type=Path, default=ROOT / "build/bench", help="work here, on the disk to measure"
    )
    arguments = parser.parse_args()
    for name in arguments.suites:
        if name not in SUITES:
            parser.error(f"no suite '{name}': choose from {', '.join(SUITES)}")
    if arguments.repeats is not None and arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    return arguments


def require_tools() -> None:
    if not PROGRAM.exists():
        raise BenchError(f"{PROGRAM} is missing: run `make build`")
    for tool in ("time", "zstd", "fio"):
        if shutil.which(tool) is None:
            raise BenchError(f"the program `{tool}` is missing: install the package of that name")


def main() -> None:
    arguments = parse_arguments()
    require_tools()
    workspace = Workspace(
        folder=arguments.dir.resolve(),
        smoke=arguments.smoke,
        time_maxtext=not arguments.no_maxtext,
    )
    workspace.folder.mkdir(parents=True, exist_ok=True)

    print(report.preamble(workspace), flush=True)
    for name in arguments.suites or SUITES:
        for race in SUITES[name](workspace):
            print(report.table(race, run(race, workspace, arguments.repeats)), flush=True)


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(f"bench: {error}")
