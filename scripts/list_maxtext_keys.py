"""Prints the name of every MaxText setting, for data/maxtext_keys.txt.

Usage: python scripts/list_maxtext_keys.py maxtext-*.whl > data/maxtext_keys.txt

Give it the wheels of several releases: users keep command lines longer than MaxText keeps keys.
"""

import ast
import re
import sys
import textwrap
import zipfile
from collections.abc import Iterator


def keys_in(wheel: zipfile.ZipFile) -> Iterator[str]:
    for name in wheel.namelist():
        if re.search(r"/configs/(post_train/)?(base|sft|rl|dpo)\.yml$", name):
            yield from re.findall(r"^(\w+):", wheel.read(name).decode(), re.MULTILINE)
        elif name.endswith("/configs/types.py"):
            for node in ast.parse(wheel.read(name)).body:
                for field in node.body if isinstance(node, ast.ClassDef) else []:
                    if isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name):
                        yield field.target.id


def main() -> None:
    keys = {key for path in sys.argv[1:] for key in keys_in(zipfile.ZipFile(path))}
    print(textwrap.fill(" ".join(sorted(keys)), width=100))


if __name__ == "__main__":
    main()
