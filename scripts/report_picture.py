"""Draws docs/report.svg, the README's picture, from what the program prints on a terminal.

Run it after `make demo`, which leaves the broken checkpoint.
"""

import contextlib
import os
import pty
import re
import subprocess
import sys
from html import escape
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ARGUMENTS = ["validate", "build/demo/broken/0/items", "--reference", "examples/tiny-qwen3"]
COLUMNS, CELL_WIDTH, LINE_HEIGHT, MARGIN = 118, 7.8, 19, 16
PLAIN = "#e6edf3"
COLOURS = {"31": "#ff7b72", "32": "#56d364", "33": "#e3b341", "34": "#79c0ff", "36": "#76e3ea"}

Cell = tuple[str, str]  # A character and its colour.


def printed_on_a_terminal() -> str:
    reader, terminal = pty.openpty()
    command = ["build/bin/tensorferry", *ARGUMENTS]
    with subprocess.Popen(command, cwd=ROOT, stdout=terminal, env={"TERM": "xterm"}) as program:
        os.close(terminal)
        printed = b""
        with contextlib.suppress(OSError):  # A terminal ends with EIO.
            while block := os.read(reader, 4096):
                printed += block
    if program.returncode != 1:
        sys.exit("The broken checkpoint was not reported. Run `make demo` first.")
    return printed.decode()


def cells_of(line: str) -> list[Cell]:
    cells, colour = [], PLAIN
    for codes, character in re.findall(r"\x1b\[([\d;]*)m|(.)", line):
        if character:
            cells.append((character, colour))
        else:
            colour = COLOURS.get(codes.split(";")[-1], PLAIN)
    return cells


def wrapped(cells: list[Cell]) -> list[list[Cell]]:
    if len(cells) <= COLUMNS:
        return [cells]
    end = "".join(character for character, _ in cells).rindex(" ", 0, COLUMNS + 1)
    return [cells[:end], *wrapped([(" ", PLAIN)] * 2 + cells[end + 1 :])]


def drawn(row: list[Cell], y: int) -> str:
    spans = "".join(
        f'<tspan fill="{colour}">{escape("".join(character for character, _ in run))}</tspan>'
        for colour, run in groupby(row, key=lambda cell: cell[1])
    )
    # Viewers collapse ordinary spaces.
    spans = re.sub(r"(?<=>)[^<]+", lambda text: text[0].replace(" ", "\N{NO-BREAK SPACE}"), spans)
    return f'<text x="{MARGIN}" y="{y}">{spans}</text>\n'


def main() -> None:
    lines = [f"$ tensorferry {' '.join(ARGUMENTS)}", *printed_on_a_terminal().splitlines()]
    rows = [row for line in lines for row in wrapped(cells_of(line))]
    width, height = round(COLUMNS * CELL_WIDTH) + 2 * MARGIN, len(rows) * LINE_HEIGHT + 2 * MARGIN
    text = "".join(drawn(row, MARGIN + 14 + i * LINE_HEIGHT) for i, row in enumerate(rows) if row)
    (ROOT / "docs/report.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-size="13" '
        'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace">\n'
        f'<rect width="{width}" height="{height}" rx="8" fill="#161b22"/>\n{text}</svg>\n',
        encoding="utf-8",
    )


if __name__ == "__main__":
    main()
