"""`guard drift`: whether code that was copied from one module to another is still the same."""

import ast
import difflib
import hashlib
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tensorferry.errors import InputError
from tensorferry.guard.report import TABLE, Finding, Project, Report
from tensorferry.guard.source import parse, read, unreadable
from tensorferry.guard.symbols import Definition, Module, aspects

MOST_LINES = 12
# A copy has to import from its own package, and types change no result.
HARMLESS = ("annotations", "import")
PAIR: dict[str, type] = {"a": str, "b": str, "symbols": list, "accept": list}


@dataclass
class DriftReport(Report):
    # For each symbol, what differs in it, and as "uses NAME" in the constants and helpers it needs.
    symbols: dict[str, list[str]] = field(default_factory=dict)

    def __str__(self) -> str:
        width = max(map(len, self.symbols), default=0) + 2
        rows = [
            f"{name:{width}}{', '.join(found) or 'same'}" for name, found in self.symbols.items()
        ]
        return "\n".join([*rows, self.verdict()])


def all_aspects(lines: list[ast.stmt]) -> dict[str, list[str]]:
    joined: dict[str, list[str]] = {}
    for line in lines:
        for aspect, texts in aspects(line).items():
            joined.setdefault(aspect, []).extend(texts)
    return joined


def members(sources: list[str]) -> set[str]:
    """What imports name, without the package that they take it from."""
    return {source[max(source.rfind("."), 0) :] for source in sources}


class Comparison:
    def __init__(self, a: Module, b: Module, renamed: dict[str, str]) -> None:
        self.a, self.b, self.renamed = a, b, renamed
        self.found: dict[str, list[Finding]] = {}

    def finding(self, name: str, aspect: str, first: list[str], second: list[str]) -> Finding:
        """Its id ends in a digest of both sides, so that a later change is not accepted too."""
        other = self.renamed.get(name, name)
        changes = difflib.unified_diff(first, second, n=0, lineterm="")
        lines = [line for line in list(changes)[2:] if not line.startswith("@@")]
        digest = hashlib.sha256(
            "\n".join([*first, "", *second]).encode(errors="replace")
        ).hexdigest()[:8]
        shown = lines[:MOST_LINES] + ["..."] * (len(lines) > MOST_LINES)
        message = "\n    ".join([f"{name} differs in its {aspect}", *shown])
        where = self.a.where(name) + self.b.where(other)
        severity = "warning" if aspect in HARMLESS else "error"
        return Finding(
            aspect, f"{name}:{aspect}:{digest}", message, "Make the two alike.", where, severity
        )

    def missing(self, name: str, lacking: Module, wanted: str) -> Finding:
        near = difflib.get_close_matches(wanted, lacking.own_names(), n=1, cutoff=0.8)
        fix = f"If it is {near[0]} there, pair them as OLD=NEW." if near else "Restore it."
        where = self.a.where(name) + self.b.where(self.renamed.get(name, name))
        return Finding("missing", f"{name}:missing", f"{lacking.label} has no {wanted}", fix, where)

    def compare(self, name: str) -> list[Finding]:
        other = self.renamed.get(name, name)
        first, second = self.a.find(name), self.b.find(other)
        if not first or not second:
            return [self.missing(name, *((self.b, other) if first else (self.a, name)))]
        sources = sorted(self.a.imports(name)), sorted(self.b.imports(other))
        if sources[0] and sources[1]:
            if sources[0] == sources[1]:
                return []
            # `numpy` for `jax.numpy`, or another function under the same alias, is no mere move.
            is_moved = members(sources[0]) == members(sources[1])
            return [self.finding(name, "import" if is_moved else "target", *sources)]
        if any(sources) or isinstance(first[0], Definition) != isinstance(second[0], Definition):
            heads = [ast.unparse(lines[0]).splitlines()[:1] for lines in (first, second)]
            return [self.finding(name, "kind", *heads)]
        ours, theirs = all_aspects(first), all_aspects(second)
        if other != name:
            theirs["value"] = [text.replace(other, name, 1) for text in theirs.get("value", [])]
        sides = {key: (ours.get(key, []), theirs.get(key, [])) for key in ours | theirs}
        return [self.finding(name, key, *pair) for key, pair in sides.items() if pair[0] != pair[1]]

    def of(self, name: str) -> list[Finding]:
        if name not in self.found:
            self.found[name] = self.compare(name)
        return self.found[name]

    def needs(self, name: str) -> list[str]:
        """The constants and helpers that both sides reach. One that only one side names has made
        the body that names it differ already."""
        reached = [name]
        for current in reached:
            other = self.renamed.get(current, current)
            named = [
                {getattr(n, "id", getattr(n, "attr", "")) for line in lines for n in ast.walk(line)}
                for lines in (self.a.find(current), self.b.find(other))
            ]
            for used in self.a.uses(current) + self.b.uses(other):
                short = used.split(".")[-1]
                is_shared = short in named[0] and self.renamed.get(short, short) in named[1]
                if is_shared and used not in reached:
                    reached.append(used)
        return reached[1:]


def compare_modules(a: Module, b: Module, symbols: list[str], report: DriftReport) -> None:
    pairs = [symbol.strip().partition("=") for symbol in symbols]
    comparison = Comparison(a, b, {name: other for name, _, other in pairs if other})
    names = [name for name, _, _ in pairs] or a.own_names()
    if not names:
        raise InputError(f"{a.label} defines nothing to compare. Name the file with the copies.")
    users: dict[str, list[str]] = {}
    for name in names:
        own = [finding.code for finding in comparison.of(name)]
        needed = [
            used
            for used in comparison.needs(name)
            if any(finding.severity == "error" for finding in comparison.of(used))
        ]
        report.symbols[name] = own + [f"uses {used}" for used in needed]
        for used in needed:
            users.setdefault(used, []).append(name)
    for name, findings in comparison.found.items():
        for finding in findings:
            head, *rest = finding.message.split("\n")
            used_by = f" (used by {', '.join(users[name])})" if name in users else ""
            finding.message = "\n".join([head + used_by, *rest])
        report.findings += findings


def compare_files(a: Path, b: Path, symbols: list[str]) -> DriftReport:
    report = DriftReport()
    for path in (a, b):
        if not path.is_file():
            raise InputError(f"{path} is not a file. Name two Python files.")
    trees = []
    for path in (a, b):
        source = read(path, str(path), report.findings)
        trees.append(None if source is None else parse(source, str(path), report.findings))
    first, second = trees
    try:
        if first and second:
            compare_modules(Module(first, str(a)), Module(second, str(b)), symbols, report)
    except RecursionError:
        report.findings.append(unreadable(f"{a} or {b}", "it is nested too deeply"))
    return report


def locate(project: Project, name: str) -> Path:
    """A path from the project's folder, or a module's name. The module is not imported."""
    if name.endswith(".py"):
        return project.folder / name
    for folder in [project.folder, project.folder / "src", *map(Path, sys.path)]:
        for ending in (".py", "/__init__.py"):
            if (path := folder / (name.replace(".", "/") + ending)).is_file():
                return path
    raise InputError(f"{project.file}: the module {name} is not installed. Install it.")


def listed_pairs(project: Project) -> list[dict]:
    tables = (
        project.table if isinstance(project.table, list) else [project.table] * bool(project.table)
    )
    pairs = [project.entry(table, PAIR) for table in tables]
    if not all("a" in pair and "b" in pair for pair in pairs):
        raise InputError(f"{project.file}: each [[{TABLE}.drift]] needs `a` and `b`. Add them.")
    return pairs


def is_named(project: Project, name: str, path: Path) -> bool:
    if name.endswith(".py"):
        return (project.folder / name).resolve() == path.resolve()
    module = path.resolve().with_suffix("").as_posix().removesuffix("/__init__")
    return module.endswith("/" + name.replace(".", "/"))


def drift(
    a: str | os.PathLike[str],
    b: str | os.PathLike[str],
    *,
    symbols: Iterable[str] = (),
    accept: Iterable[str] = (),
    pyproject: str | Path | None = None,
) -> DriftReport:
    """Compares `symbols`, or else all that `a` defines. OLD=NEW pairs one that was renamed.

    If pyproject.toml lists this pair, its symbols and accepted differences count too.
    """
    a, b = Path(a).expanduser(), Path(b).expanduser()
    project = Project.find("drift", pyproject, [a, Path()])
    wanted = symbols.split(",") if isinstance(symbols, str) else list(symbols)
    accepted = list(accept)
    for pair in listed_pairs(project):
        if is_named(project, pair["a"], a) and is_named(project, pair["b"], b):
            wanted = wanted or pair.get("symbols", [])
            accepted += pair.get("accept", [])
    report = compare_files(a, b, wanted)
    report.accept(accepted)
    return report


def drift_pairs(pyproject: str | Path | None = None) -> DriftReport:
    """Compares every pair that pyproject.toml lists."""
    project = Project.find("drift", pyproject, [Path()])
    pairs = listed_pairs(project)
    if not pairs:
        raise InputError(f"no pyproject.toml has [[{TABLE}.drift]]. Add one, or name two files.")
    whole = DriftReport()
    for pair in pairs:
        report = compare_files(
            locate(project, pair["a"]), locate(project, pair["b"]), pair.get("symbols", [])
        )
        report.accept(pair.get("accept", []))
        whole.findings += report.findings
        whole.accepted += report.accepted
        prefix = f"{pair['a']}:" if len(pairs) > 1 else ""
        whole.symbols |= {prefix + name: found for name, found in report.symbols.items()}
    return whole
