"""What someone at a terminal meets: help, hints, colour, and completion in real shells."""

import contextlib
import os
import pty
import re
import shutil
import subprocess
import sys

import pytest
import tensorferry
from support import PROGRAM, run

RED, GREEN, YELLOW, PLAIN = "\x1b[1;31m", "\x1b[1;32m", "\x1b[1;33m", "\x1b[0m"


def on_terminal(words, *streams, typed="", **variables):
    """Runs with these streams on a terminal. Returns what it shows, and what went to pipes."""
    ours, theirs = pty.openpty()
    ends = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | dict.fromkeys(streams, theirs)
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
    with subprocess.Popen(words, **ends, env=environment, start_new_session=True) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        with contextlib.suppress(OSError):  # How Linux says that the other end has closed.
            while block := os.read(ours, 65536):
                shown += block
        piped = b"".join(part or b"" for part in process.communicate())
    os.close(ours)
    return shown.decode(), piped.decode()


def test_every_help_has_an_example():
    commands = re.findall(r"^  (\w+) ", run("--help").stdout.split("Example")[0], re.MULTILINE)
    assert {"convert", "guard", "completion"} <= set(commands)
    for command in ["", *commands, "guard tags", "guard drift"]:
        usage, examples = re.split("\nExamples?:\n", run(*command.split(), "--help").stdout)
        assert f"tensorferry {command}" in examples
        if command not in ("", "guard"):
            assert all(flag in usage for flag in re.findall(r" (--[\w-]+)", examples))
    assert run("help", "convert").stdout == run("convert", "--help").stdout


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("convert Qwen/Qwen3-4B out", "hf://Qwen/Qwen3-4B"),
        ("validate . --reference Qwen/Qwen3-4B", "hf://Qwen/Qwen3-4B"),
        ("validate . ..", "--reference .."),
        ("blueprint --model meta-llama/Llama-3.1-8B", "Did you mean llama3.1-8b?"),
        ("convert a b --dry_run", "Did you mean --dry-run?"),
        ("convert a b --scan_layers=false", "scan_layers=VALUE"),
    ],
)
def test_likely_mistake_gets_its_remedy(typed, hint, tmp_path):
    assert hint in run(*typed.split(), status=2, cwd=tmp_path).stderr


def test_costs_are_left_out_where_the_mesh_fails():
    words = ["config", "check", "--model=qwen3-4b", "--devices=8"]
    assert re.search(r"\n  mlpwo +- +\d", run(*words).stdout)
    assert re.search(r"\n  mlpwo +-\n", run(*words, "ici_tensor_parallelism=3", status=1).stdout)


def test_json_says_what_kept_its_precision(golden, out):
    done = tensorferry.convert(golden("deepseek3").hf, out, dtype="bfloat16", to="hf", dry_run=True)
    assert done.kept_precision
    assert done.kept_precision == [k for k, v in done.tensors.items() if v["dtype"] == "float32"]


@pytest.fixture(params=["program", "package"])
def program(request):
    return [PROGRAM] if request.param == "program" else [sys.executable, "-m", "tensorferry"]


def test_each_stream_is_coloured_for_itself(program, golden):
    words = [*program, "validate", golden("qwen3") / "scanned", "--checks=shapes"]
    shown, _ = on_terminal(words, "stdout")
    assert f"shapes  {GREEN}SUCCESS{PLAIN}  " in shown
    assert f"\n{YELLOW}warning{PLAIN} [shapes" in shown
    assert f"\n{GREEN}SUCCESS{PLAIN}: 0 errors" in shown
    assert re.sub("\x1b.*?m|\r", "", shown) == on_terminal(words, "stderr")[1]
    assert "\x1b" not in on_terminal([*words, "--json"], "stdout")[0]
    assert on_terminal([*program, "nothing"], "stderr")[0].startswith(f"{RED}error{PLAIN}: ")
    assert on_terminal([*program, "nothing"], "stdout")[1].startswith("error: ")


def test_guard_is_coloured(program, tmp_path):
    (tmp_path / "a.py").write_text("def f(): return 1\n", "utf-8-sig", newline="\r\n")
    (tmp_path / "b.py").write_text("def f(): return 2\n")
    words = [*program, "guard", "drift", tmp_path / "a.py", tmp_path / "b.py"]
    assert f"{RED}FAILURE{PLAIN}: 1 error" in on_terminal(words, "stdout")[0]
    assert "\x1b" not in on_terminal(words, "stderr")[1]
    assert "\x1b" not in on_terminal(words, "stdout", NO_COLOR="1")[0]
    assert on_terminal(words[:-1], "stderr")[0].startswith(f"{RED}error{PLAIN}: ")


@pytest.mark.parametrize("variable", [{"NO_COLOR": "1"}, {"TERM": "dumb"}], ids=str)
def test_no_escape_codes_where_they_are_unwanted(variable, golden, out):
    qwen = golden("qwen3")
    for words in (["convert", qwen.hf, out], ["validate", out], ["nothing"]):
        shown, _ = on_terminal([PROGRAM, *words], "stdout", "stderr", **variable)
        assert shown
        assert "\x1b" not in shown


def test_completion_knows_the_guards_flags():
    helps = run("guard", "tags", "--help").stdout + run("guard", "drift", "--help").stdout
    (offered,) = re.findall(r"'guard '\*' -'\*\) choices='(.*)'", run("completion", "bash").stdout)
    assert set(offered.split()) == set(re.findall(r"--\w+", helps))


COMPLETED = {
    "conv\t": "convert",
    "convert a b --compr\t": "convert a b --compress",
    "convert a b --to m\t": "convert a b --to maxtext",
    "convert a b --to=h\t": "convert a b --to=hf",
    "validate --model gemma2-9\t": "validate --model gemma2-9b",
    "blueprint model_name=gemma2-9\t": "blueprint model_name=gemma2-9b",
    "config ch\tsome\t": "config check some.yml",
    "guard dr\t": "guard drift",
    "inspect some\t": "inspect some.yml",
}
STARTS = {
    "bash": "source <({} completion bash)",
    "zsh": "source <({} completion zsh)",
    "zsh fpath": "{} completion zsh > _tensorferry; fpath+=$PWD; autoload compinit; compinit -u",
}


@pytest.mark.parametrize("way", STARTS)
def test_tab_completes(way, tmp_path, monkeypatch):
    shell = way.split()[0]
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "some.yml").touch()
    start = STARTS[way].format(PROGRAM) + '\ntensorferry() { echo "$*" >> called; }\n'
    (tmp_path / f".{shell}rc").write_text(start)
    typed = "".join(f"tensorferry {line}\n" for line in COMPLETED) + "exit\n"
    words = ["timeout", "--foreground", "-sKILL", "60", shell, "-i"]
    home = {"HOME": str(tmp_path), "ZDOTDIR": str(tmp_path)}
    shown, _ = on_terminal(words, "stdin", "stdout", "stderr", typed=typed, **home)
    assert (tmp_path / "called").read_text().splitlines() == list(COMPLETED.values()), shown
