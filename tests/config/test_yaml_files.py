"""A settings file is read as PyYAML reads it, or refused. It is never taken for empty."""

import json

import pytest
import yaml
from support import run

LINES = ["# my run", "base_config: base.yml", "steps: 77  # few", "scan_layers: false", ""]


def shown(tmp_path, data, status=0):
    (tmp_path / "run.yml").write_bytes(data)
    return run("config", "show", tmp_path / "run.yml", "--json", status=status)


@pytest.mark.parametrize("line_break", ["\r", "\r\n", "\x85"], ids=ascii)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le"])
def test_line_breaks(line_break, encoding, tmp_path):
    text = line_break.join(LINES)
    settings = json.loads(shown(tmp_path, text.encode(encoding)).stdout)
    assert (settings["steps"], settings["scan_layers"]) == (yaml.safe_load(text)["steps"], False)


@pytest.mark.parametrize("start", ["# one\u2028", "# one\u2029", "---\n", "%YAML 1.1\n---\n"])
def test_what_may_come_first(start, tmp_path):
    text = start + "\n".join(LINES[2:]) + "...\n"
    assert json.loads(shown(tmp_path, text.encode()).stdout)["steps"] == 77


@pytest.mark.parametrize(
    "start",
    ["---\n---\n", "steps: 1\n---\n", "  steps: 1\n", "# a\n\0\n", "\x04\n", "~\n...\n", ",\n"],
)
def test_text_that_would_be_passed_over_is_refused(start, tmp_path):
    text = start + "\n".join(LINES)
    with pytest.raises(yaml.YAMLError):
        yaml.safe_load(text)
    assert "run.yml" in shown(tmp_path, text.encode(), status=2).stderr
