"""Regenerates data/maxtext_*.txt from a MaxText checkout or installation.

Usage: python scripts/update_maxtext_data.py PATH/TO/maxtext [MODEL...]

PATH/TO/maxtext is the package's folder, which holds configs/. Its source is read, never imported.
With names of models, it adds only their presets, as for a model that a later MaxText brings.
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
from maxtext_declarations import SCHEMAS, Source, modules_of

DATA = Path(__file__).resolve().parent.parent / "data"
HEADER = "# Written by scripts/update_maxtext_data.py. "
TRAINER_FILES = ["base.yml", "post_train/sft.yml", "post_train/dpo.yml", "post_train/rl.yml"]
# The tables of tokenizers and of topologies.
TABLES = ["utils/globals.py", "utils/accelerator_to_spec_map.py"]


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


def devices_per_slice(source: Source) -> dict[str, int]:
    table = source.constants["UserFacingNameToSystemCharacteristics"]
    assert isinstance(table, ast.Dict)
    return {
        source.value_of(name): source.value_of(system.args[4])
        for name, system in zip(table.keys, table.values, strict=True)
        if name and isinstance(system, ast.Call)
    }


def schema_lines(source: Source) -> Iterator[str]:
    schemas = {label: source.fields(name) for label, name in SCHEMAS.items()}
    for key in sorted(set().union(*schemas.values())):
        fields = {label: schema[key] for label, schema in schemas.items() if key in schema}
        if fields.get("train") == fields.get("rl"):
            fields = {"all": fields["train"]}
        for label, field in fields.items():
            for lacking in {"type", "default"} - field.keys():
                sys.exit(f"Teach maxtext_declarations.py to read the {lacking} of {key}.")
            yield f"{key} {label} {field['type']} {spell(field['default'])}"


def file_lines(configs: Path, source: Source) -> Iterator[str]:
    paths = [configs / name for name in TRAINER_FILES]
    for folder in ("custom_mesh_and_rule", "models"):
        paths += sorted((configs / folder).glob("*.yml"))
    files = {p.relative_to(configs).as_posix(): yaml.load(p.read_bytes(), Loader) for p in paths}
    files["tokenizers"] = source.value_of(source.constants["HF_IDS"])
    files["topologies"] = devices_per_slice(source)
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


def add_presets(configs: Path, names: list[str]) -> None:
    schema, files = read("maxtext_schema.txt"), read("maxtext_files.txt")
    for name in names:
        heading = f"[models/{name}.yml]"
        if heading in files:
            sys.exit(f"The data has {name} already.")
        values = yaml.load((configs / f"models/{name}.yml").read_bytes(), Loader)
        end = files.index("[tokenizers]")
        files[end:end] = [heading, *(f"{key} {spell(value)}" for key, value in flatten(values))]
        schema = [re.sub(r"^(model_name [^}]*)", rf"\1,{name}", line) for line in schema]
    write_schema_and_files(schema, files)


def write_schema_and_files(schema: list[str], files: list[str]) -> None:
    write("maxtext_schema.txt", "Name, schema, type, default.", schema)
    write("maxtext_files.txt", "The values in MaxText's configs/ folder.", files)


def main() -> None:
    if len(sys.argv) < 2 or not Path(sys.argv[1], "configs/types.py").is_file():
        sys.exit(__doc__)
    package = Path(sys.argv[1])
    if names := sys.argv[2:]:
        return add_presets(package / "configs", names)
    source = Source([*(package / name for name in TABLES), *modules_of(package / "configs")])
    schema = list(schema_lines(source))
    files = list(file_lines(package / "configs", source))
    # Users keep command lines longer than MaxText keeps keys, so no name is ever forgotten.
    seen = names_in(read("maxtext_schema.txt")) | set(" ".join(read("maxtext_keys.txt")).split())
    others = textwrap.wrap(" ".join(sorted(seen - names_in(schema))), width=100)
    write("maxtext_keys.txt", "Settings that only other releases have.", others)
    write_schema_and_files(schema, files)


if __name__ == "__main__":
    main()
