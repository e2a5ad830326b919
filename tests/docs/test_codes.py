"""Whoever sees a finding's code can look it up in docs/faults.md."""

import re

from manual_support import prose_of
from support import ROOT

# Codes travel through helpers and tables, so in these folders any hyphenated string counts as one.
FOLDERS = ["compare", "config/loader", "forward", "mesh", "report", "run_check", "validate"]
HYPHENATED = r'"([a-z][a-z0-9]*(?:-[a-z0-9]+)+)"'
NOT_CODES = {"near-tie", "top-k"}
# A code of one word is known by what stands before it.
ONE_WORD = r'(?:[.>](?:error|warning)\(|ShapeError\(|Severity::k\w+,)\s*"([a-z]+)",'
RULES_HEADING = r"(?m)^\[\w+ \w+ ([\w-]+)\]$"


def found(pattern, files):
    return {code for file in files for code in re.findall(pattern, file.read_text())}


def sources(folder):
    return [file for file in (ROOT / "src" / folder).rglob("*") if file.suffix in (".cc", ".h")]


def test_each_code_in_the_source_is_in_the_faults_page():
    codes = found(HYPHENATED, [file for folder in FOLDERS for file in sources(folder)])
    codes |= found(ONE_WORD, sources(""))
    codes |= found(RULES_HEADING, (ROOT / "data").glob("constraints*.txt"))
    assert {"rotary-order", "diverges", "remat-precondition"} <= codes
    tables = prose_of("docs/faults.md").partition("## Which check catches what")[0]
    first_cells = "".join(re.findall(r"(?m)^\| (.*?) \|", tables))
    assert sorted(code for code in codes - NOT_CODES if f"`{code}`" not in first_cells) == []


def test_a_code_that_is_explained_elsewhere_is_on_that_page():
    section = prose_of("docs/faults.md").partition("## Codes on other pages")[2].split("\n## ")[0]
    rows = re.findall(r"(?m)^\| (`.*?) \| .*\]\(([\w-]+\.md)", section)
    assert rows
    for codes, page in rows:
        prose = prose_of(f"docs/{page}")
        assert [code for code in codes.split(", ") if code not in prose] == [], page
