import subprocess

import pytest
from support import run


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("con", ["convert", "config"]),
        ("convert a b --com", ["--compress", "--commit"]),
        ("inspect --com", []),
        ("validate --model gemma2-2", ["gemma2-2b", "gemma2-27b"]),
        ("convert some/pa", []),
    ],
)
def test_bash(typed, offered):
    script = run("completion", "bash").stdout
    script += f"COMP_WORDS=(tensorferry {typed}); COMP_CWORD={len(typed.split())}\n"
    script += '_tensorferry; echo "${COMPREPLY[@]}"'
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == offered


def test_unknown_shell():
    assert "bash or zsh" in run("completion", "csh", status=2).stderr
