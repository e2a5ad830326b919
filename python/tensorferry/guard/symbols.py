"""The definitions of a module, reduced to what decides their behaviour."""

import ast
import symtable
from collections.abc import Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef


class Normalise(ast.NodeTransformer):
    """Drops docstrings and other lone strings, and the `u` of u"text"."""

    def visit_Constant(self, node: ast.Constant) -> ast.Constant:
        node.kind = None
        return node

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        body = getattr(node, "body", None)
        if isinstance(body, list) and not isinstance(node, ast.Module):
            kept = [line for line in body if not is_inert(line)]
            body[:] = kept or [ast.Pass()]
        return node


def is_inert(line: ast.stmt) -> bool:
    is_constant = isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)
    return is_constant or isinstance(line, ast.Pass)


def root_name(node: ast.expr) -> str | None:
    """`TABLE` in `TABLE["a"].append`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def bindings(line: ast.stmt) -> Iterator[tuple[str, ast.stmt]]:
    """The names that a top-level statement defines or changes, each with the statement."""
    if isinstance(line, Definition):
        yield line.name, line
    elif isinstance(line, ast.Import):
        for alias in line.names:
            yield (
                alias.asname or alias.name.split(".")[0],
                ast.copy_location(ast.Import([alias]), line),
            )
    elif isinstance(line, ast.ImportFrom):
        for alias in line.names:
            one = ast.ImportFrom(line.module, [alias], line.level)
            yield alias.asname or alias.name, ast.copy_location(one, line)
    elif isinstance(line, ast.Assign | ast.AnnAssign | ast.AugAssign):
        for target in line.targets if isinstance(line, ast.Assign) else [line.target]:
            for part in target.elts if isinstance(target, ast.Tuple | ast.List) else [target]:
                if name := root_name(part):
                    yield name, line
    elif isinstance(line, ast.Expr) and isinstance(line.value, ast.Call):
        if isinstance(line.value.func, ast.Attribute) and (name := root_name(line.value.func)):
            yield name, line
    elif not (isinstance(line, ast.If) and "__main__" in ast.unparse(line.test)):
        # Under an `if` or `try`, the condition is part of a constant's definition.
        for child in ast.iter_child_nodes(line):
            for inner in child.body if isinstance(child, ast.ExceptHandler) else [child]:
                for name, found in bindings(inner) if isinstance(inner, ast.stmt) else []:
                    yield (
                        name,
                        found
                        if isinstance(found, Definition | ast.Import | ast.ImportFrom)
                        else line,
                    )


def imported(line: ast.stmt) -> str | None:
    """The dotted name that an import binds."""
    if isinstance(line, ast.ImportFrom):
        return "." * line.level + ".".join(filter(None, [line.module, line.names[0].name]))
    if isinstance(line, ast.Import):
        return line.names[0].name if line.names[0].asname else line.names[0].name.split(".")[0]
    return None


class Module:
    def __init__(self, tree: ast.Module, label: str) -> None:
        self.label = label
        self.definitions: dict[str, list[ast.stmt]] = {}
        for line in Normalise().visit(tree).body:
            for name, found in bindings(line):
                # `logging.basicConfig()` sets a library up; it does not define `logging`.
                is_set_up = isinstance(found, ast.Expr) and (
                    name not in self.definitions or self.imports(name)
                )
                if not is_set_up and found not in self.definitions.get(name, []):
                    self.definitions.setdefault(name, []).append(found)

    def find(self, name: str) -> list[ast.stmt]:
        """The statements that define a name, or a member such as Class.method."""
        first, *members = name.split(".")
        lines = self.definitions.get(first, [])
        for member in members:
            bodies = [line.body for line in lines if isinstance(line, ast.ClassDef)]
            lines = [
                found
                for body in bodies
                for line in body
                for key, found in bindings(line)
                if key == member
            ]
        return lines

    def imports(self, name: str) -> set[str]:
        """Where a name comes from, if it is only imported."""
        sources = {imported(line) for line in self.find(name)}
        return set() if None in sources else {source for source in sources if source}

    def own_names(self) -> list[str]:
        return [
            name
            for name in self.definitions
            if not self.imports(name) and not name.startswith("__")
        ]

    def uses(self, name: str) -> list[str]:
        """The module's names that a definition reads, less those that a local name hides."""
        found: set[str] = set()
        for line in self.find(name):
            try:
                tables = [symtable.symtable(ast.unparse(line), self.label, "exec")]
            except SyntaxError:  # Out of its context, as `import *` is. Take every name.
                found.update(node.id for node in ast.walk(line) if isinstance(node, ast.Name))
                continue
            for table in tables:
                tables += table.get_children()
                found.update(
                    s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()
                )
            # A method's helpers are the members that it reaches through self.
            for node in ast.walk(line) if "." in name else []:
                if isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "cls"):
                    found.add(f"{name.rpartition('.')[0]}.{node.attr}")
        return sorted(other for other in found - {name} if self.find(other))

    def where(self, name: str) -> list[str]:
        return [f"{self.label}:{line.lineno}" for line in self.find(name)[:1]]


def parameters(function: Function) -> list[tuple[str, ast.arg | None, ast.expr | None]]:
    """Each parameter as it is written, with `/` and `*`; its node; and its default."""
    given = function.args
    positional = given.posonlyargs + given.args
    defaults = [None] * (len(positional) - len(given.defaults)) + list(given.defaults)
    rows: list[tuple[str, ast.arg | None, ast.expr | None]] = [
        (one.arg, one, default) for one, default in zip(positional, defaults, strict=True)
    ]
    if given.posonlyargs:
        rows.insert(len(given.posonlyargs), ("/", None, None))
    if given.vararg or given.kwonlyargs:
        rows.append(("*" + (given.vararg.arg if given.vararg else ""), given.vararg, None))
    rows += [(a.arg, a, d) for a, d in zip(given.kwonlyargs, given.kw_defaults, strict=True)]
    return rows + ([("**" + given.kwarg.arg, given.kwarg, None)] if given.kwarg else [])


def lines_of(statements: list[ast.stmt]) -> list[str]:
    return [text for line in statements for text in ast.unparse(line).splitlines()]


def aspects(line: ast.stmt) -> dict[str, list[str]]:
    """The parts of a definition that are compared, each as lines of text."""
    if isinstance(line, ast.AnnAssign) and line.value:
        return {"value": [f"{ast.unparse(line.target)} = {ast.unparse(line.value)}"]}
    if not isinstance(line, Definition):
        return {"value": lines_of([line])}
    parts = {
        "decorators": [f"@{ast.unparse(one)}" for one in line.decorator_list],
        "body": lines_of(line.body),
    }
    if isinstance(line, ast.ClassDef):
        return parts | {"bases": [ast.unparse(base) for base in [*line.bases, *line.keywords]]}
    rows = parameters(line)
    types = [
        f"{name}: {ast.unparse(one.annotation)}" for name, one, _ in rows if one and one.annotation
    ]
    return parts | {
        "kind": ["async def"] if isinstance(line, ast.AsyncFunctionDef) else [],
        "parameters": [", ".join(name for name, _, _ in rows)],
        "defaults": [f"{name}={ast.unparse(default)}" for name, _, default in rows if default],
        "annotations": types + ([f"-> {ast.unparse(line.returns)}"] if line.returns else []),
    }
