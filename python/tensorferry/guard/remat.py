"""`guard tags`: the calls that name remat tensors, the declared keys, and the lists of them."""

import ast
import fnmatch
import gc
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tensorferry.errors import InputError
from tensorferry.guard.report import Finding, Project, Report
from tensorferry.guard.source import check_syntax, nodes_near, parse, python_files, read, target_of

FUNCTION = "checkpoint_name"
KEY_TYPE = "RematLocation"
# The layers' inputs are kept under every policy, so only a list of all the keys names them.
ANCHOR = "decoder_layer_input"


@dataclass
class Copy:
    """A list of the selectable tensors. `name` is the class and function that it stands in."""

    name: str
    where: str
    names: list[str]


@dataclass
class TagReport(Report):
    tags: dict[str, list[str]] = field(default_factory=dict)
    dynamic: list[str] = field(default_factory=list)
    declared: dict[str, str] = field(default_factory=dict)
    copies: list[Copy] = field(default_factory=list)
    files: int = 0

    def __str__(self) -> str:
        lines = [
            f"{tag:28}{len(places):3}  {', '.join(places[:2])}{', ...' * (len(places) > 2)}"
            for tag, places in self.tags.items()
        ]
        lines += [f"built at run time: {place}" for place in self.dynamic]
        lines += [f"list of {len(c.names)}: {c.name} ({c.where})" for c in self.copies]
        calls = sum(map(len, self.tags.values())) + len(self.dynamic)
        lines.append(
            f"files: {self.files}, calls: {calls}, tags: {len(self.tags)}, "
            f"declared keys: {len(self.declared)}"
        )
        return "\n".join([*lines, self.verdict()])


def last_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else None


def literal(node: ast.AST | None) -> str | None:
    if isinstance(node, ast.JoinedStr) and len(node.values) == 1:
        return literal(node.values[0])
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def aliases_in(nodes: list[ast.AST]) -> set[str]:
    names = {FUNCTION}
    for node in nodes:
        if isinstance(node, ast.alias) and node.name.split(".")[-1] == FUNCTION and node.asname:
            names.add(node.asname)
        elif isinstance(node, ast.Assign) and last_name(node.value) == FUNCTION:
            names.update(filter(None, map(last_name, node.targets)))
    return names


def calls_in(tree: ast.Module, source: bytes) -> Iterator[tuple[int, ast.expr | None]]:
    """The line of each call, and what it is given as the name."""
    names = aliases_in([node for _, node in nodes_near(tree, source, [FUNCTION])])
    for _, node in nodes_near(tree, source, names):
        if not isinstance(node, ast.Call):
            continue
        arguments = node.args
        if last_name(node.func) == "partial" and arguments and last_name(arguments[0]) in names:
            arguments = arguments[1:]
        elif last_name(node.func) not in names:
            continue
        name = next((keyword.value for keyword in node.keywords if keyword.arg == "name"), None)
        if name is None and len(arguments) > 1 and not isinstance(arguments[0], ast.Starred):
            name = arguments[1]
        yield node.lineno, name


def strings_of(node: ast.AST) -> list[str]:
    """The items of a list, tuple or set, or the keys of a dict, if all are strings."""
    items: list[ast.expr | None] = list(node.keys) if isinstance(node, ast.Dict) else []
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        items = list(node.elts)
    names = [name for name in map(literal, items) if name is not None]
    return names if len(names) == len(items) else []


class Scan:
    def __init__(self) -> None:
        self.report = TagReport()
        self.constants: set[str] = set()  # Names that reach a call through a module's constant.
        self.sources: dict[str, tuple[bytes, ast.Module | None]] = {}

    def add(self, source: bytes, label: str) -> None:
        has_keys = KEY_TYPE.encode() in source
        problems = len(self.report.findings)
        tree = None
        if has_keys or FUNCTION.encode() in source:
            tree = parse(source, label, self.report.findings)
        else:
            check_syntax(source, label, self.report.findings)
        if tree:
            self.add_calls(tree, source, label)
        if tree and has_keys:
            self.add_keys(tree, source, label)
        if len(self.report.findings) == problems:
            self.sources[label] = source, tree if has_keys else None

    def add_calls(self, tree: ast.Module, source: bytes, label: str) -> None:
        lines = [line for line in tree.body if isinstance(line, ast.Assign | ast.AnnAssign)]
        constants = {target_of(line): text for line in lines if (text := literal(line.value))}
        for number, name in sorted(calls_in(tree, source), key=lambda call: call[0]):
            tag = literal(name)
            places = self.report.dynamic if tag is None else self.report.tags.setdefault(tag, [])
            places.append(f"{label}:{number}")
            if isinstance(name, ast.Name) and name.id in constants:
                self.constants.add(constants[name.id])

    def add_keys(self, tree: ast.Module, source: bytes, label: str) -> None:
        for _, node in nodes_near(tree, source, [KEY_TYPE]):
            for line in node.body if isinstance(node, ast.ClassDef) else []:
                if not isinstance(line, ast.AnnAssign):
                    continue
                if KEY_TYPE in map(last_name, ast.walk(line.annotation)):
                    self.report.declared.setdefault(target_of(line), f"{label}:{line.lineno}")

    def find_lists(self) -> None:
        keys = set(self.report.declared)
        literals = [quote + key for quote in "\"'" for key in keys]
        quoted = re.compile(rb"""["'](%s)["']""" % "|".join(map(re.escape, keys)).encode())
        for label, (source, known_tree) in self.sources.items() if keys else []:
            # A test's list is its own affair.
            if is_test(label) or len(set(quoted.findall(source))) < max(2, len(keys) / 3):
                continue
            tree = known_tree or parse(source, label, self.report.findings)
            variable = ""
            for scope, node in nodes_near(tree, source, literals) if tree else []:
                if isinstance(node, ast.stmt):
                    variable = (
                        target_of(node) if isinstance(node, ast.Assign | ast.AnnAssign) else ""
                    )
                if is_copy(node, variable, keys):
                    where = f"{label}:{getattr(node, 'lineno', 1)}"
                    self.report.copies.append(
                        Copy(scope or Path(label).stem, where, strings_of(node))
                    )


def is_copy(node: ast.AST, variable: str, keys: set[str]) -> bool:
    """A preset policy lists some of the keys too, on purpose, and is no copy."""
    names = strings_of(node)
    known = len(keys.intersection(names))
    if known < max(2, len(keys) / 3) or 2 * known <= len(names):
        return False
    return ANCHOR in names or "tensor" in variable.lower() or known >= 2 * len(keys) / 3


def is_test(label: str) -> bool:
    name = Path(label).name
    return name.startswith("test_") or name.endswith("_test.py")


def judge_names(report: TagReport, constants: set[str]) -> None:
    listed = {name: copy.where for copy in report.copies for name in copy.names}
    in_a_copy = set(listed)
    for name, where in (listed | report.declared).items():
        if name not in report.tags and name not in constants:
            what = "declared" if name in report.declared else "listed"
            message = f"{name} is {what}, but no {FUNCTION} call names it"
            fix = "Tag a tensor with it, or remove it."
            report.findings.append(Finding("no-call", f"no-call:{name}", message, fix, [where]))
        elif name not in report.declared:
            message = f"{name} is listed, but is no declared key"
            finding = Finding("undeclared", f"undeclared:{name}", message, "Declare it.", [where])
            report.findings.append(finding)
        elif report.copies and name not in in_a_copy:
            message = f"{name} is declared and emitted, but in no list, so setting it does nothing"
            finding = Finding("unlisted", f"unlisted:{name}", message, "List it.", [where])
            report.findings.append(finding)


def judge_copies(report: TagReport) -> None:
    """Each name that one list has and another lacks is a finding, so each is accepted by itself."""
    for copy in report.copies:
        others = {name: other for other in reversed(report.copies) for name in other.names}
        for name in sorted(others.keys() - set(copy.names)):
            message = f"the list in {copy.name} lacks {name}, which {others[name].name} has"
            where = [copy.where, others[name].where]
            fix = "Make the lists one constant."
            report.findings.append(
                Finding("copy-differs", f"copy-differs:{copy.name}:{name}", message, fix, where)
            )


def tags(
    folder: str | os.PathLike[str],
    *,
    accept: Iterable[str] = (),
    exclude: Iterable[str] = (),
    pyproject: str | Path | None = None,
) -> TagReport:
    """Scans a folder, or one file. `exclude` takes patterns of paths relative to the folder."""
    root = Path(folder).expanduser()
    if not root.exists():
        raise InputError(f"{root} does not exist. Name a folder of Python source.")
    project = Project.find("tags", pyproject, [root, Path()])
    options = project.entry(project.table or {}, {"accept": list, "exclude": list})
    patterns = [*exclude, *options.get("exclude", [])]

    scan = Scan()
    report = scan.report
    was_collecting = gc.isenabled()
    gc.disable()  # Syntax trees have no cycles, and looking for some takes a third of the time.
    try:
        for path in python_files(root, report.findings):
            label = path.as_posix()
            inside = path.relative_to(root).as_posix()
            if not any(fnmatch.fnmatch(inside, pattern) for pattern in patterns):
                report.files += 1
                if (source := read(path, label, report.findings)) is not None:
                    scan.add(source, label)
        scan.find_lists()
    finally:
        if was_collecting:
            gc.enable()
    if report.files == 0 and not report.findings:
        raise InputError(f"{root} holds no Python files. Name a folder of Python source.")
    report.tags = dict(sorted(report.tags.items()))
    judge_names(report, scan.constants)
    judge_copies(report)
    report.accept([*accept, *options.get("accept", [])])
    return report
