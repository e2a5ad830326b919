"""Writes tests/data/chat-ids.json: transformers' ids for each case of tests/support/chat_cases.py.

build/peers/maxtext/bin/python tests/interop/peers/make_chat_ids.py
"""

import json
import runpy
import tempfile
from pathlib import Path

from run_text import chat_ids

TESTS = Path(__file__).resolve().parents[2]

if __name__ == "__main__":
    cases = runpy.run_path(str(TESTS / "support/chat_cases.py"))
    lines = []
    for name, files in cases["CASES"].items():
        with tempfile.TemporaryDirectory() as folder:
            cases["write_case"](Path(folder), files)
            lines.append(f'"{name}": {json.dumps(chat_ids(folder, cases["PROMPT"])["ids"])}')
    (TESTS / "data/chat-ids.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
