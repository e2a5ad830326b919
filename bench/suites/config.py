"""`config check` on the largest model, and `guard tags` on all of the installed MaxText."""

import sys
from collections.abc import Iterator

from bench.race import Entry, Race, Targets
from bench.suites.convert import REPEATS
from bench.workspace import MAXTEXT_ENV, PROGRAM, Workspace

CHECK = ["config", "check", "model_name=deepseek3-671b", "--devices", "256"]
# MaxText's lists do differ, so the guard's own status is 1.
SCAN = "import sys; from tensorferry import guard; assert guard.tags(sys.argv[1]).tags"
PARSE = """
import ast, contextlib, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.py"):
    with contextlib.suppress(SyntaxError):
        ast.parse(path.read_bytes())
"""


def races(workspace: Workspace) -> Iterator[Race]:
    quick = Targets(seconds=0.05)
    # Without a version, the check starts Python to look for an installed MaxText.
    named = ["--maxtext-version", "0.2.7"]
    yield Race(
        title="config check, DeepSeek-V3 671B",
        floor=Entry("Floor: `--version`", [PROGRAM, "--version"], []),
        ours=[
            Entry("tensorferry", [PROGRAM, *CHECK], [], targets=quick),
            Entry(f"tensorferry `{' '.join(named)}`", [PROGRAM, *CHECK, *named], [], targets=quick),
        ],
        peers=[],
        repeats=REPEATS,
    )
    for source in MAXTEXT_ENV.glob("lib/*/site-packages/maxtext"):
        scan = [sys.executable, "-c", SCAN, str(source)]
        yield Race(
            title="guard tags, all of MaxText",
            floor=Entry("Floor: `ast.parse`", [sys.executable, "-c", PARSE, source], [source]),
            ours=[Entry("tensorferry", scan, [source], targets=Targets(seconds=5))],
            peers=[],
            repeats=REPEATS,
        )
