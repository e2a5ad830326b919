"""`tensorferry guard`."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Sequence
from typing import Any, TextIO

from tensorferry import _core
from tensorferry.errors import Error, InputError
from tensorferry.guard.copies import drift, drift_pairs
from tensorferry.guard.remat import tags
from tensorferry.guard.report import Report

TAGS_EXAMPLE = "tensorferry guard tags src/maxtext --exclude 'tests/*'"
DRIFT_EXAMPLE = "tensorferry guard drift ours.py theirs.py --symbols shard,Model.load"


def with_examples(*examples: str) -> dict[str, Any]:
    heading = "Examples:" if len(examples) > 1 else "Example:"
    return {
        "epilog": "\n  ".join([heading, *examples]),
        "formatter_class": argparse.RawDescriptionHelpFormatter,
    }


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="tensorferry guard",
        description="Reads Python source, and never runs it.",
        **with_examples(TAGS_EXAMPLE, DRIFT_EXAMPLE),
    )
    guards = root.add_subparsers(dest="guard", required=True)
    of_tags = guards.add_parser(
        "tags",
        help="find checkpoint_name calls, and check the lists of remat tensors",
        **with_examples(TAGS_EXAMPLE),
    )
    of_tags.add_argument("folder", metavar="DIR", help="the folder of Python sources")
    of_tags.add_argument(
        "--exclude", action="append", default=[], metavar="PATTERN", help="paths to leave out"
    )
    of_drift = guards.add_parser(
        "drift",
        help="compare copied symbols; without files, the pairs in pyproject.toml",
        **with_examples(DRIFT_EXAMPLE),
    )
    of_drift.add_argument("a", metavar="A.py", nargs="?", help="one file")
    of_drift.add_argument("b", metavar="B.py", nargs="?", help="the file with its copies")
    of_drift.add_argument(
        "--symbols",
        default="",
        metavar="LIST",
        help="such as f,Class.method,old=new (default: all that A.py defines)",
    )
    for guard in (of_tags, of_drift):
        guard.add_argument(
            "--accept", action="append", default=[], metavar="ID", help="a finding to let pass"
        )
        guard.add_argument(
            "--pyproject", metavar="FILE", help="default: the nearest with a guard table"
        )
        guard.add_argument("--json", action="store_true", help="print JSON")
    return root


def run(given: argparse.Namespace) -> Report:
    if given.guard == "tags":
        return tags(
            given.folder, accept=given.accept, exclude=given.exclude, pyproject=given.pyproject
        )
    symbols = [symbol for symbol in given.symbols.split(",") if symbol.strip()]
    if given.b:
        return drift(
            given.a, given.b, symbols=symbols, accept=given.accept, pyproject=given.pyproject
        )
    if given.a or symbols:
        raise InputError("drift needs two files. With none, it takes the pairs in pyproject.toml.")
    report = drift_pairs(given.pyproject)
    report.accept(given.accept)
    return report


def download_urls(given: argparse.Namespace, folder: str) -> dict[str, str]:
    """Puts local copies in the place of URLs, and returns the URL of each copy."""
    urls = {}
    for name in ("folder", "a", "b", "pyproject"):
        url = getattr(given, name, None) or ""
        if "://" in url:
            copy = os.path.join(folder, name, os.path.basename(url.rstrip("/")))
            _core.storage.download(url, copy, ".py")
            setattr(given, name, copy)
            urls[copy] = url.rstrip("/")
    return urls


def show(text: str, stream: TextIO) -> None:
    # Names come from files, and must not drive the terminal.
    text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    print(_core.program.coloured(text) if stream.isatty() else text, file=stream)


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 if the guard passes, 1 if not, and 2 or 3 as other commands do."""
    try:
        given = parser().parse_args(argv)
        with tempfile.TemporaryDirectory(prefix="tensorferry-") as folder:
            urls = download_urls(given, folder)
            report = run(given)
    except SystemExit as request:
        return int(request.code or 0)
    except Error as error:
        show(f"error: {error}", sys.stderr)
        return 2 if isinstance(error, InputError) else 3
    text = json.dumps(report.as_json(), indent=2) if given.json else str(report)
    for copy, url in urls.items():
        text = text.replace(copy, json.dumps(url)[1:-1] if given.json else url)
    show(text, sys.stdout)
    return 0 if report.ok else 1
