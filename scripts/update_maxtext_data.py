"""Regenerates data/maxtext_*.txt from a MaxText checkout or installation.

Usage: python scripts/update_maxtext_data.py PATH/TO/maxtext

PATH/TO/maxtext is the package's folder, which holds configs/. Its source is read, never imported.
"""

import ast
import json
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

DATA = Path(__file__).resolve().parent.parent / "data"
HEADER = "# Written by scripts/update_maxtext_data.py. "
TRAINER_FILES = ["base.yml", "post_train/sft.yml", "post_train/dpo.yml", "post_train/rl.yml"]
MODULES = ["utils/globals", "utils/accelerator_to_spec_map", "common/common_types", "configs/types"]
SCHEMAS = {"train": "MaxTextConfig", "rl": "RLConfig"}
PLAIN_TYPES = {
    **{name: name for name in ("bool", "int", "float", "str", "list", "dict")},
    "Any": "any",
    "NonNegativeInt": "int>=0",
    "PositiveInt": "int>0",
    "NonNegativeFloat": "float>=0",
}
BOUNDS = {"ge": ">=", "gt": ">", "le": "<=", "lt": "<"}


class Loader(yaml.SafeLoader):
    """Reads 1e-6 as a number, as OmegaConf does."""


Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d[\d_]*(\.[\d_]*)?[eE][-+]?\d+$"), "-+0123456789"
)


def spell(value: Any) -> str:
    """One line of YAML, with quotes only where they are needed."""
    if isinstance(value, list | tuple):
        return "[" + ",".join(spell(item) for item in value) + "]"
    is_word = isinstance(value, str) and re.fullmatch(r"[A-Za-z_][\w./-]*", value)
    if is_word and yaml.load(value, Loader) == value:
        return str(value)
    return json.dumps(value, ensure_ascii=False)


def flatten(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


class Source:
    """The classes and constants of the modules that declare the settings."""

    def __init__(self, package: Path) -> None:
        self.classes: dict[str, ast.ClassDef] = {}
        self.constants: dict[str, ast.expr] = {}
        for module in MODULES:
            for node in ast.parse((package / f"{module}.py").read_bytes()).body:
                if isinstance(node, ast.ClassDef):
                    self.classes[node.name] = node
                elif isinstance(node, ast.Assign):
                    self.constants[ast.unparse(node.targets[0])] = node.value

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
                return "{" + ",".join(choices if isinstance(choices, tuple) else [choices]) + "}"
            case ast.Subscript(value=ast.Name(id="list"), slice=inner):
                return f"list[{self.type_of(inner)}]"
            case ast.Subscript(value=ast.Name(id="dict")):
                return "dict"
            case ast.Name(id=name) if name in PLAIN_TYPES:
                return PLAIN_TYPES[name]
            case ast.Name(id=name) if name in self.classes:
                values = dict.fromkeys(map(str, self.members(name).values()))
                return "{" + ",".join(values) + "}" if values else "section"
            case ast.Name(id=name) if name in self.constants:
                return self.type_of(self.constants[name])
        sys.exit(f"types.py:{node.lineno}: teach this script the type {ast.unparse(node)}")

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
            case ast.Call(func=ast.Attribute(attr="expanduser"), args=[path]):
                return self.value_of(path)
            case ast.Dict(keys=keys, values=values):
                pairs = zip(keys, values, strict=True)
                return {self.value_of(key): self.value_of(value) for key, value in pairs if key}
            case ast.Call(func=ast.Name(id="gettempdir")):
                return "/tmp"
            case ast.Name(id="MAXTEXT_ASSETS_ROOT"):
                return "src/maxtext/assets"
        try:
            return ast.literal_eval(node)
        except ValueError:
            sys.exit(f"types.py:{node.lineno}: teach this script the value {ast.unparse(node)}")

    def devices_per_slice(self) -> dict[str, int]:
        table = self.constants["UserFacingNameToSystemCharacteristics"]
        assert isinstance(table, ast.Dict)
        return {
            self.value_of(name): self.value_of(system.args[4])
            for name, system in zip(table.keys, table.values, strict=True)
            if name and isinstance(system, ast.Call)
        }

    def fields(self, name: str) -> dict[str, tuple[str, str]]:
        """The type and default of each field, with the members of sections as `section.name`."""
        found: dict[str, tuple[str, str]] = {}
        for base in map(ast.unparse, reversed(self.classes[name].bases)):
            found |= self.fields(base) if base in self.classes else {}
        for line in self.classes[name].body:
            if not isinstance(line, ast.AnnAssign) or line.value is None:
                continue
            key, kind = ast.unparse(line.target), self.type_of(line.annotation)
            options = {"default": line.value}
            if isinstance(line.value, ast.Call) and ast.unparse(line.value.func) == "Field":
                options = {str(keyword.arg): keyword.value for keyword in line.value.keywords}
                if line.value.args:
                    options["default"] = line.value.args[0]
            bounds = "".join(s + ast.unparse(options[b]) for b, s in BOUNDS.items() if b in options)
            kind = re.sub(r"\b(int|float)\b", rf"\g<1>{bounds}", kind)
            if "default" in options:
                found[key] = kind, spell(self.value_of(options["default"]))
            else:
                found[key] = kind, "[]" if "list" in kind else "{}"
            if kind == "section":
                inner = self.fields(ast.unparse(line.annotation))
                found |= {f"{key}.{member}": field for member, field in inner.items()}
        return found


def schema_lines(source: Source) -> Iterator[str]:
    schemas = {label: source.fields(name) for label, name in SCHEMAS.items()}
    for key in sorted(set().union(*schemas.values())):
        fields = {label: schema[key] for label, schema in schemas.items() if key in schema}
        if fields.get("train") == fields.get("rl"):
            fields = {"all": fields["train"]}
        for label, (kind, default) in fields.items():
            yield f"{key} {label} {kind} {default}"


def file_lines(configs: Path, source: Source) -> Iterator[str]:
    paths = [configs / name for name in TRAINER_FILES]
    for folder in ("custom_mesh_and_rule", "models"):
        paths += sorted((configs / folder).glob("*.yml"))
    files = {p.relative_to(configs).as_posix(): yaml.load(p.read_bytes(), Loader) for p in paths}
    files["tokenizers"] = source.value_of(source.constants["HF_IDS"])
    files["topologies"] = source.devices_per_slice()
    for name, values in files.items():
        yield f"[{name}]"
        yield from (f"{key} {spell(value)}" for key, value in flatten(values))


def names_in(lines: list[str]) -> set[str]:
    return {line.split()[0].split(".")[0] for line in lines}


def read(name: str) -> list[str]:
    path = DATA / name
    return path.read_text().splitlines()[1:] if path.exists() else []


def write(name: str, legend: str, lines: list[str]) -> None:
    (DATA / name).write_text("\n".join([HEADER + legend, *lines, ""]))


def main() -> None:
    if len(sys.argv) != 2 or not Path(sys.argv[1], "configs/types.py").is_file():
        sys.exit(__doc__)
    package = Path(sys.argv[1])
    source = Source(package)
    schema = list(schema_lines(source))
    files = list(file_lines(package / "configs", source))
    # Users keep command lines longer than MaxText keeps keys, so no name is ever forgotten.
    seen = names_in(read("maxtext_schema.txt")) | set(" ".join(read("maxtext_keys.txt")).split())
    others = textwrap.wrap(" ".join(sorted(seen - names_in(schema))), width=100)
    write("maxtext_keys.txt", "Settings that only other releases have.", others)
    write("maxtext_schema.txt", "Name, schema, type, default.", schema)
    write("maxtext_files.txt", "The values in MaxText's configs/ folder.", files)


if __name__ == "__main__":
    main()
