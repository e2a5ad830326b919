"""Reads the settings that MaxText declares in configs/types.py, without importing it.

update_maxtext_data.py makes the built-in schema with this. The library has it compiled in and runs
it on a MaxText on disk, so it must need nothing beyond the standard library. As a program, it takes
the path of configs/ on its standard input, and prints JSON.
"""

import ast
import json
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

SCHEMAS = {"train": "MaxTextConfig", "rl": "RLConfig"}
# From configs/. Older versions keep common_types.py one folder higher.
MODULES = ["../common_types.py", "../common/common_types.py", "types.py"]
PLAIN_TYPES = {
    **{name: name for name in ("bool", "int", "float", "str", "list", "dict")},
    "Any": "any",
    "NonNegativeInt": "int>=0",
    "PositiveInt": "int>0",
    "NonNegativeFloat": "float>=0",
    "PositiveFloat": "float>0",
}
BOUNDS = {"ge": ">=", "gt": ">", "le": "<=", "lt": "<"}
# What a form that is not known here ends in. Names that lead back to themselves recurse.
UNREADABLE = (ValueError, TypeError, KeyError, RecursionError)

# A setting's "type" and "default". One that cannot be read is left out, and never guessed.
Field = dict[str, Any]


class Source:
    """The classes and constants of some modules. Of two with one name, the later counts."""

    def __init__(self, modules: Iterable[Path]) -> None:
        self.classes: dict[str, ast.ClassDef] = {}
        self.constants: dict[str, ast.expr] = {}
        for module in modules:
            for node in ast.parse(module.read_bytes(), module.name).body:
                match node:
                    case ast.ClassDef(name=name):
                        self.classes[name] = node
                    case (
                        ast.Assign(targets=[ast.Name(id=name), *_], value=value)
                        | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
                    ):
                        self.classes.pop(name, None)
                        self.constants[name] = value

    def members(self, name: str) -> dict[str, Any]:
        """An enumeration's values by name. Empty for any other class."""
        node = self.classes[name]
        if not any(ast.unparse(base).endswith("Enum") for base in node.bases):
            return {}
        assignments = [line for line in node.body if isinstance(line, ast.Assign)]
        return {ast.unparse(a.targets[0]): ast.literal_eval(a.value) for a in assignments}

    def type_of(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(value=None):
                return "null"
            case ast.BinOp(left=left, right=right):
                return f"{self.type_of(left)}|{self.type_of(right)}"
            case ast.Subscript(value=ast.Name(id="Optional"), slice=inner):
                return f"{self.type_of(inner)}|null"
            case ast.Subscript(value=ast.Name(id="Literal"), slice=inner):
                choices = ast.literal_eval(inner)
                return one_of(choices if isinstance(choices, tuple) else [choices])
            case ast.Subscript(value=ast.Name(id="list"), slice=inner):
                try:
                    return f"list[{self.type_of(inner)}]"
                except UNREADABLE:
                    return "list"
            case ast.Subscript(value=ast.Name(id="dict")):
                return "dict"
            case ast.Name(id=name) if name in PLAIN_TYPES:
                return PLAIN_TYPES[name]
            case ast.Name(id=name) if name in self.classes:
                members = self.members(name)
                return one_of(members.values()) if members else "section"
            case ast.Name(id=name):
                return self.type_of(self.constants[name])
        raise ValueError(ast.unparse(node))

    def value_of(self, node: ast.expr) -> Any:
        match node:
            case ast.Attribute(value=ast.Name(id=name), attr=member) if name in self.classes:
                return self.members(name)[member]
            case ast.Attribute(value=inner, attr="value"):
                return self.value_of(inner)
            case ast.BinOp(left=left, op=ast.Mult(), right=right):
                return self.value_of(left) * self.value_of(right)
            case ast.Call(func=function, args=parts) if ast.unparse(function) == "os.path.join":
                return "/".join(self.value_of(part) for part in parts)
            case ast.Call(func=ast.Attribute(attr="expanduser" | "deepcopy"), args=[inner]):
                return self.value_of(inner)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self.value_of(item) for item in items]
            case ast.Dict(keys=keys, values=values):
                pairs = zip(keys, values, strict=True)
                return {self.value_of(key): self.value_of(value) for key, value in pairs if key}
            case ast.Call(func=ast.Name(id="gettempdir")):
                return "/tmp"
            case ast.Name(id="MAXTEXT_ASSETS_ROOT"):
                return "src/maxtext/assets"
            case ast.Name(id=name):
                return self.value_of(self.constants[name])
        value = ast.literal_eval(node)
        json.dumps(value, allow_nan=False)  # Refuses a set, bytes and the `...` of "no default".
        return value

    def default_of(self, options: dict[str, ast.expr]) -> Any:
        match options.get("default_factory"):
            case ast.Lambda(body=body):
                return self.value_of(body)
            case ast.Name(id="list"):
                return []
            case ast.Name(id=name) if name == "dict" or name in self.classes:
                return {}
        return self.value_of(options["default"])

    def field_of(self, annotation: ast.expr, value: ast.expr) -> Field:
        options = {"default": value}
        if isinstance(value, ast.Call) and ast.unparse(value.func) == "Field":
            options = {str(keyword.arg): keyword.value for keyword in value.keywords}
            if value.args:
                options["default"] = value.args[0]
        field: Field = {}
        with suppress(*UNREADABLE):
            bounds = "".join(
                f"{sign}{self.value_of(options[name])}"
                for name, sign in BOUNDS.items()
                if name in options
            )
            field["type"] = re.sub(r"\b(int|float)\b", rf"\g<1>{bounds}", self.type_of(annotation))
        with suppress(*UNREADABLE):
            field["default"] = self.default_of(options)
        return field

    def fields(self, name: str, outer: tuple[str, ...] = ()) -> dict[str, Field]:
        """The fields of a class and of its bases, with members of sections as `section.name`."""
        found: dict[str, Field] = {}
        if name not in self.classes or name in outer:
            return found
        for base in reversed(self.classes[name].bases):
            found |= self.fields(ast.unparse(base), (*outer, name))
        for line in self.classes[name].body:
            if not isinstance(line, ast.AnnAssign) or line.value is None:
                continue
            key = ast.unparse(line.target)
            found[key] = self.field_of(line.annotation, line.value)
            if found[key].get("type") == "section":
                inner = self.fields(ast.unparse(line.annotation), (*outer, name))
                found |= {f"{key}.{member}": field for member, field in inner.items()}
        return found

    def remat_tensors(self, name: str) -> list[str]:
        """The list of remat tensors in a class's methods, if it has one of its own."""
        for node in ast.walk(self.classes[name]) if name in self.classes else ():
            match node:
                case ast.Assign(targets=[ast.Name(id="tensors")], value=ast.List(elts=[_, *_])):
                    with suppress(*UNREADABLE):
                        return [str(tensor) for tensor in self.value_of(node.value)]
        return []


def one_of(choices: Iterable[Any]) -> str:
    return "{" + ",".join(dict.fromkeys(map(str, choices))) + "}"


def modules_of(configs: Path) -> list[Path]:
    return [configs / name for name in MODULES if (configs / name).is_file()]


def declarations(configs: Path) -> dict[str, Any]:
    source = Source(modules_of(configs))
    return {
        label: {"fields": source.fields(name), "remat_tensors": source.remat_tensors(name)}
        for label, name in SCHEMAS.items()
    }


if __name__ == "__main__":
    print(json.dumps(declarations(Path(os.fsdecode(sys.stdin.buffer.read())))))
