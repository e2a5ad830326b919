"""Fails if a folder of src/ includes from one that is not above it in the architecture's table."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path


def violations(root: Path) -> Iterator[str]:
    page = (root / "docs/architecture.md").read_text()
    table = page[page.index("| Folder |") :].split("\n\n")[0]
    rows = [re.findall(r"`(\w+)`", row.split("|")[1]) for row in table.splitlines()]
    rank = {folder: number for number, row in enumerate(rows) for folder in row}
    for file in sorted((root / "src").rglob("*.[ch]*")):
        name = file.relative_to(root)
        own = name.parts[1]
        if own not in rank:
            yield f"{name}: docs/architecture.md does not list {own}."
            continue
        for other in re.findall(r'^#include "(\w+)/', file.read_text(), re.MULTILINE):
            if other != own and rank.get(other, -1) >= rank[own]:
                yield f"{name} includes from {other}, which is not above {own}."


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parents[1])) or 0)
