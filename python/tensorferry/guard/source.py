"""Finds and parses Python files."""

import ast
import bisect
import os
import re
import symtable
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from tensorferry.guard.report import Finding

Parsed = TypeVar("Parsed")
PARAMETERS = rb"\[(?:[^\[\]]|\[[^\[\]]*\])*\]"


def unreadable(where: str, reason: object) -> Finding:
    """It has no id, so it cannot be accepted: nobody knows what the file holds."""
    return Finding("unparsed", "", f"{where} cannot be parsed: {reason}", "Mend it.", [where])


def lower(line: bytes) -> bytes:
    """Rewrites what Python 3.12 added, and MaxText uses, so that 3.11 can parse it."""
    line = re.sub(rb"^(\s*)type (\w+)(?:%s)? *=" % PARAMETERS, rb"\1\2 =", line)
    line = re.sub(rb"\b(def|class) (\w+)%s" % PARAMETERS, rb"\1 \2", line)
    for quote, other in ((b'"', b"'"), (b"'", b'"')):
        before, start, rest = line.partition(b"f" + quote)
        parts = re.split(rb"(\{[^{}]*\})", rest)
        parts[1::2] = [field.replace(quote, other) for field in parts[1::2]]
        line = before + start + b"".join(parts)
    return line


def attempt(parser: Callable[[bytes], Parsed], source: bytes) -> Parsed:
    lowered: set[int] = set()
    while True:
        try:
            return parser(source)
        except SyntaxError as error:
            lines = source.splitlines(keepends=True)
            at = (error.lineno or 0) - 1
            if sys.version_info >= (3, 12) or at in lowered or not 0 <= at < len(lines):
                raise
            lowered.add(at)
            source = b"".join([*lines[:at], lower(lines[at]), *lines[at + 1 :]])


def read(path: Path, label: str, findings: list[Finding]) -> bytes | None:
    try:
        if path.exists() and not path.is_file():
            raise OSError("it is no ordinary file")
        return path.read_bytes()
    except OSError as error:
        findings.append(unreadable(label, error))
        return None


def run_parser(
    parser: Callable[[bytes], Parsed], source: bytes, label: str, findings: list[Finding]
) -> Parsed | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of odd escapes, which are not ours to judge.
            return attempt(parser, source)
    except SyntaxError as error:
        findings.append(unreadable(f"{label}:{error.lineno or 1}", error.msg))
    except (ValueError, RecursionError, MemoryError) as error:
        findings.append(unreadable(label, error))
    return None


def parse(source: bytes, label: str, findings: list[Finding]) -> ast.Module | None:
    return run_parser(ast.parse, source, label, findings)


def check_syntax(source: bytes, label: str, findings: list[Finding]) -> None:
    """Takes half as long as `parse`, since it builds no tree of Python objects."""
    parser: Any = symtable.symtable  # It takes bytes too, whatever its stub says.
    run_parser(lambda text: parser(text, label, "exec"), source, label, findings)


def lines_with(source: bytes, words: Iterable[str]) -> list[int]:
    text = source.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines, number, counted = [], 1, 0
    for match in re.finditer("|".join(map(re.escape, words)).encode(), text):
        number += text.count(b"\n", counted, match.start())
        counted = match.start()
        lines.append(number)
    return lines


def nodes_near(
    tree: ast.Module, source: bytes, words: Iterable[str]
) -> Iterator[tuple[str, ast.AST]]:
    """Walks only the statements whose lines hold one of the words, which is far quicker than all.

    Each node comes with the class and function, or else the constant, that it stands in.
    """
    lines = lines_with(source, words)
    stack: list[tuple[str, ast.AST]] = [("", tree)]
    while stack:
        scope, node = stack.pop()
        if isinstance(node, ast.stmt):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
            if bisect.bisect_left(lines, first) == bisect.bisect_right(
                lines, node.end_lineno or first
            ):
                continue
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            scope = f"{scope}.{node.name}".lstrip(".")
        elif isinstance(node, ast.Assign | ast.AnnAssign) and not scope:
            scope = target_of(node)
        yield scope, node
        stack += [(scope, child) for child in reversed(list(ast.iter_child_nodes(node)))]


def target_of(line: ast.Assign | ast.AnnAssign) -> str:
    return ast.unparse(line.targets[0] if isinstance(line, ast.Assign) else line.target)


def python_files(root: Path, findings: list[Finding]) -> Iterator[Path]:
    """Leaves out hidden folders and virtual environments."""
    if not root.is_dir():
        yield root
        return

    def refuse(error: OSError) -> None:
        findings.append(unreadable(error.filename, error.strerror))

    seen = {root.resolve()}
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        wanted = []
        for name in sorted(folders, key=lambda name: (Path(folder, name).is_symlink(), name)):
            real = Path(folder, name).resolve()
            is_new = real not in seen and real not in root.resolve().parents
            if is_new and name[0] != "." and not os.path.exists(real / "pyvenv.cfg"):
                wanted.append(name)
            seen.add(real)
        folders[:] = wanted
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(".py"))
