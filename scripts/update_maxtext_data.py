"""Regenerates data/maxtext_*.txt from a MaxText checkout or installation.

Usage: python scripts/update_maxtext_data.py PATH/TO/maxtext [RELEASE]

PATH/TO/maxtext is the package's folder, which holds configs/. Its source is read, never imported.
Without RELEASE, it writes the data of the oldest version that is followed. With one, such as 0.2.7,
it writes what that release changes: a line that starts with a minus names what it has removed.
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
        paths += sorted((configs / folder).rglob("*.yml"))
    # MaxText still loads the models whose files it has moved aside.
    files = {
        p.relative_to(configs).as_posix().replace("deprecated/", ""): yaml.load(
            p.read_bytes(), Loader
        )
        for p in paths
    }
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


def sections_of(lines: list[str]) -> dict[str, list[str]]:
    sections: dict[str, list[str]] = {}
    for line in lines:
        if line.startswith("["):
            section = sections[line] = []
        else:
            section.append(line)
    return sections


def changes(old: list[str], new: list[str], words: int) -> list[str]:
    """The lines that differ. The first `words` of a line say what it is about."""

    def subject(line: str) -> str:
        return " ".join(line.split()[:words])

    kept, same = {subject(line) for line in new}, set(old)
    removed = [f"-{subject(line)}" for line in old if subject(line) not in kept]
    return removed + [line for line in new if line not in same]


def file_changes(old: list[str], new: list[str]) -> Iterator[str]:
    before, after = sections_of(old), sections_of(new)
    for heading, lines in after.items():
        if changed := changes(before.get(heading, []), lines, 1):
            yield from [heading, *changed]


def main() -> None:
    if len(sys.argv) < 2 or not Path(sys.argv[1], "configs/types.py").is_file():
        sys.exit(__doc__)
    package = Path(sys.argv[1])
    source = Source([*(package / name for name in TABLES), *modules_of(package / "configs")])
    schema = list(schema_lines(source))
    files = list(file_lines(package / "configs", source))
    # Users keep command lines longer than MaxText keeps keys, so no name is ever forgotten.
    seen = names_in(read("maxtext_schema.txt")) | set(" ".join(read("maxtext_keys.txt")).split())
    others = sorted(seen - names_in(schema + (read("maxtext_schema.txt") if sys.argv[2:] else [])))
    write(
        "maxtext_keys.txt",
        "Settings that only other releases have.",
        textwrap.wrap(" ".join(others), 100),
    )
    suffix = "".join(f"_{release}" for release in sys.argv[2:3])
    if suffix:
        schema = changes(read("maxtext_schema.txt"), schema, 2)
        files = list(file_changes(read("maxtext_files.txt"), files))
    write(f"maxtext_schema{suffix}.txt", "Name, schema, type, default.", schema)
    write(f"maxtext_files{suffix}.txt", "The values in MaxText's configs/ folder.", files)


if __name__ == "__main__":
    main()
