"""What the guards find, and the exceptions that a project has accepted."""

import tomllib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tensorferry.errors import InputError

TABLE = "tool.tensorferry.guard"


@dataclass
class Finding:
    """`id` is what a list of accepted exceptions calls it."""

    code: str
    id: str
    message: str
    fix: str
    where: list[str] = field(default_factory=list)
    severity: str = "error"


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    accepted: list[Finding] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    @property
    def status(self) -> str:
        return "SUCCESS" if self.ok else "FAILURE"

    def __bool__(self) -> bool:
        return self.ok

    def check(self) -> None:
        """Raises an AssertionError that lists the findings, unless the guard passes."""
        if not self.ok:
            raise AssertionError(self.verdict())

    def accept(self, ids: Iterable[str]) -> None:
        """Sets aside the findings with these ids. An id covers those that add `:more` to it."""
        for entry in ids:
            covered = [
                finding
                for finding in self.findings + self.accepted
                if f"{finding.id}:".startswith(f"{entry}:") and finding.id
            ]
            self.accepted += [finding for finding in covered if finding in self.findings]
            self.findings = [finding for finding in self.findings if finding not in covered]
            if not covered:
                message = f"the accepted exception {entry!r} matches nothing"
                self.findings.append(Finding("stale", "", message, "Remove it.", [], "warning"))

    def verdict(self) -> str:
        lines = []
        for finding in self.findings:
            lines.append(f"{finding.severity} [{finding.code}] {finding.message}")
            lines += [f"  at {', '.join(finding.where)}"] if finding.where else []
            accept = f" Or accept it: --accept {finding.id}" if finding.id else ""
            lines.append(f"  fix: {finding.fix}{accept}")
        errors = sum(finding.severity == "error" for finding in self.findings)
        count = f"{errors} error{'' if errors == 1 else 's'}"
        return "\n".join([*lines, f"{self.status}: {count}, {len(self.accepted)} accepted"])

    def as_json(self) -> dict[str, Any]:
        return {"schema": 1, "status": self.status, **asdict(self)}


@dataclass
class Project:
    """One guard's table in a pyproject.toml."""

    file: Path | None = None
    table: Any = None

    @classmethod
    def find(cls, guard: str, file: str | Path | None, starts: Iterable[Path]) -> "Project":
        """Reads `file`, or else the nearest pyproject.toml above `starts` that has the table."""
        folders = [up for start in starts for up in (start.resolve(), *start.resolve().parents)]
        nearby = [up / "pyproject.toml" for up in folders if (up / "pyproject.toml").is_file()]
        for path in [Path(file).expanduser()] if file else nearby:
            try:
                table: Any = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            except (OSError, ValueError) as error:
                raise InputError(f"{path} cannot be read: {error}. Correct it.") from None
            for name in [*TABLE.split("."), guard]:
                table = table.get(name) if isinstance(table, dict) else None
            if table is not None:
                return cls(path, table)
        return cls()

    def entry(self, table: Any, kinds: dict[str, type]) -> dict[str, Any]:
        """Checks that a table has only these keys, each a string or a list of strings."""
        if not isinstance(table, dict):
            raise InputError(f"{self.file}: {TABLE} must hold tables. Correct it.")
        for key, value in table.items():
            if key not in kinds:
                raise InputError(f"{self.file}: {TABLE} has no {key!r}. Use {', '.join(kinds)}.")
            items = value if isinstance(value, list) else []
            if not isinstance(value, kinds[key]) or not all(isinstance(v, str) for v in items):
                wanted = "a string" if kinds[key] is str else "a list of strings"
                raise InputError(f"{self.file}: {key} in {TABLE} must be {wanted}.")
        return table

    @property
    def folder(self) -> Path:
        return self.file.parent if self.file else Path()
