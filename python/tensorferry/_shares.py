"""One validation as several tasks: `validate --part`, and then `validate --merge`."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

from tensorferry._arguments import Path, run
from tensorferry.commands import validate
from tensorferry.errors import InputError
from tensorferry.results import Report

CHECKS = ("shapes", "trace", "values", "config", "compare", "forward")


def measure(path: Path | None, check: str, part: str, options: Mapping[str, Any]) -> str | None:
    """One part of one check, or None for bad input, which `merge` meets again and reports."""
    flags = {**options, "checks": check, "part": part, "report": None}
    try:
        return run("validate", [] if path is None else [path], flags)
    except InputError:
        return None


def merge(path: Path | None, shares: Iterable[str], options: Mapping[str, Any]) -> Report:
    """The report. A check of which there is no share is run here."""
    with tempfile.TemporaryDirectory(prefix="tensorferry-") as folder:
        file = os.path.join(folder, "parts.jsonl")
        with open(file, "w", encoding="utf-8") as lines:
            lines.writelines(shares)
        return validate(path, **options, merge=file)
