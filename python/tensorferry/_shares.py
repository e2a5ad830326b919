"""One validation as several tasks: `validate --part`, and then `validate --merge`."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

from tensorferry import _core
from tensorferry._arguments import Path, as_path, fill
from tensorferry.commands import validate
from tensorferry.errors import InputError
from tensorferry.results import Report

CHECKS = tuple(_core.commands.check_names().split(","))


def measure(path: Path | None, check: str, part: str, options: Mapping[str, Any]) -> str | None:
    """One part of one check, or None for bad input, which `merge` meets again and reports."""
    try:
        arguments = fill(
            _core.commands.ValidateArguments(), {**options, "checks": check}, path=as_path(path)
        )
        return _core.commands.measure_part(arguments, part)
    except InputError:
        return None


def merge(path: Path | None, shares: Iterable[str], options: Mapping[str, Any]) -> Report:
    """The report. A check of which there is no share is run here."""
    with tempfile.TemporaryDirectory(prefix="tensorferry-") as folder:
        file = os.path.join(folder, "parts.jsonl")
        with open(file, "w", encoding="utf-8") as lines:
            lines.writelines(shares)
        return validate(path, **options, merge=file)
