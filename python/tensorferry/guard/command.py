"""`tensorferry guard`."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Sequence

from tensorferry.errors import Error, InputError
from tensorferry.guard.copies import drift, drift_pairs
from tensorferry.guard.remat import tags
from tensorferry.guard.report import Report


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="tensorferry guard", description="Reads Python source, and never runs it."
    )
    guards = root.add_subparsers(dest="guard", required=True)
    of_tags = guards.add_parser(
        "tags", help="find checkpoint_name calls, and check the lists of remat tensors"
    )
    of_tags.add_argument("folder", metavar="DIR")
    of_tags.add_argument(
        "--exclude", action="append", default=[], metavar="PATTERN", help="paths to leave out"
    )
    of_drift = guards.add_parser(
        "drift", help="compare copied symbols; without files, the pairs in pyproject.toml"
    )
    of_drift.add_argument("a", metavar="A.py", nargs="?")
    of_drift.add_argument("b", metavar="B.py", nargs="?")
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
            from tensorferry._core import storage

            copy = os.path.join(folder, name, os.path.basename(url.rstrip("/")))
            storage.download(url, copy, ".py")
            setattr(given, name, copy)
            urls[copy] = url.rstrip("/")
    return urls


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
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 3
    text = json.dumps(report.as_json(), indent=2) if given.json else str(report)
    for copy, url in urls.items():
        text = text.replace(copy, json.dumps(url)[1:-1] if given.json else url)
    # Names come from files, and must not drive the terminal.
    print("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text))
    return 0 if report.ok else 1
