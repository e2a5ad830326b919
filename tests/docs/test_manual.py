"""The manual's examples run and print what it shows, and its links lead somewhere.

A page's blocks run in order, in a folder of tiny stand-ins. The language says how:

    sh        Each line is a command. It must exit with 0, or as its "# Exits with N" says.
    console   The same for lines after "$ ". The other lines are its output, where ... is anything.
    python    It runs with the names of the blocks before it.
    text      This is what the block before it printed.

A block with a file name after its language is written to that file, or, if the repository has the
file, must be an excerpt of it.
"""

import contextlib
import io
import os
import re
import subprocess
import sys
from concurrent.futures import Future
from threading import Thread

import pytest
from manual_support import (
    PAGES,
    Training,
    blocks_of,
    commands_in,
    is_shown,
    prose_of,
    write_workspace,
)
from support import PROGRAM, ROOT, assert_same, copy_of, full_size, run
from tensorferry.sync import Receiver

# What this test cannot run, and what does run it. A Python block goes by its first line.
NOT_RUN = {
    "make demo": ".ci/run",
    "make test": ".ci/run",
    "pip install dist/tensorferry-*-abi3-*.whl": "tests/install/test_installs.py",
    "tar -xzf dist/tensorferry-*-linux-x86_64.tar.gz": "tests/install/test_installs.py",
    "pip install .": "tests/install/test_installs.py",
    "cmake --install build --prefix $HOME/.local": "tests/include/test_cmake_package.py",
    "cmake -S examples/cpp -B build/example -DCMAKE_PREFIX_PATH=$HOME/.local": (
        "tests/include/test_cmake_package.py"
    ),
    "cmake --build build/example": "tests/include/test_cmake_package.py",
    "airflow dags trigger validate_checkpoint --conf $(cat trigger.json)": (
        "tests/interop/test_airflow.py"
    ),
    "vllm serve run/checkpoints --load-format tensorferry": "tests/interop/test_vllm_plugin.py",
    "from tensorferry import vllm as plugin": "tests/interop/test_vllm_plugin.py",
    "import ray": "tests/python/test_ray.py",
}
# The manual names these too, and they are vLLM's.
OTHER_FLAGS = {"--load-format", "--model-loader-extra-config"}
# A block that starts so waits for the next one, so it gets a thread.
IN_BACKGROUND = "# The sampler."


@pytest.fixture(scope="module")
def workspace(golden, runs, tmp_path_factory):
    return write_workspace(tmp_path_factory.mktemp("manual"), golden, runs)


class Reader:
    """Follows a page."""

    def __init__(self, names):
        self.names, self.printed, self.waiting = names, "", []

    def follow(self, block):
        if block.file:
            self.keep(block.file, block.text)
        elif block.language in ("sh", "console"):
            for command in commands_in(block):
                self.type(command)
        elif block.language == "python":
            self.execute(block.text)
        else:
            assert block.language == "text", f"Nothing tests this block:\n{block.text}"
            assert is_shown(block.text, self.printed), self.printed

    def keep(self, file, text):
        if file.startswith("src/"):
            assert is_shown(f"...{text}...", (ROOT / file).read_text())
        else:
            with open(file, "x") as new:
                new.write(text)

    def type(self, command):
        if command.words in NOT_RUN:
            return
        assert "tensorferry " in command.words, f"Add it to NOT_RUN: {command.words}"
        shell = ["bash", "-euo", "pipefail", "-c", command.line]
        done = subprocess.run(shell, capture_output=True, text=True, timeout=120)
        story = f"{command.line}\n{done.stdout}{done.stderr}"
        assert done.returncode == command.status, story
        assert not command.shown or is_shown(command.shown, done.stdout), story

    def execute(self, text):
        code = compile(text, "<example>", "exec")
        if text.startswith(IN_BACKGROUND):
            self.waiting.append(in_background(exec, code, dict(self.names)))
        elif text.splitlines()[0] not in NOT_RUN:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(code, self.names)
            self.printed = printed.getvalue()


def in_background(function, *arguments):
    """A daemon, so that a failed example does not keep the tests from ending."""
    future = Future()

    def work():
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    Thread(target=work, daemon=True).start()
    return future


@pytest.mark.filterwarnings("ignore::tensorferry.TensorferryWarning", "ignore:os.fork")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)])
def test_examples(page, workspace, golden, blueprints, bucket, hub, tmp_path, monkeypatch):
    folder = copy_of(workspace, tmp_path / "work")
    (folder / "llama/0").mkdir(parents=True)
    full_size(blueprints, "llama3.1-8b", folder / "llama/0/items")  # A copy would not be sparse.
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(PROGRAM.parent), prepend=os.pathsep)
    monkeypatch.setenv("TENSORFERRY_PYTHON", sys.executable)
    hub.publish("Qwen/Qwen3-4B", folder / "Qwen3-4B")
    bucket.upload(folder / "Qwen3-4B", "hf")
    if page == "docs/large-model.md":
        bucket.upload(golden("deepseek3").hf, "kimi-k2")
    training = Training(folder / "moe/checkpoints")
    reader = Reader(training.names())
    for block in blocks_of(page):
        reader.follow(block)
    for future in reader.waiting:
        future.result(timeout=60)
    if page == "docs/rollout.md":
        assert training.loaded
    if page == "docs/rl.md":
        late = Receiver(address="gs://bucket/syncs", delta=True)
        assert late.receive(timeout=60).version == 3
    if page == "docs/sync.md":
        assert len(training.rolled_out) == 2
        assert_same(training.rolled_out[-1], training.laid_out(reader.names["params"], target="hf"))


def test_all_that_is_not_run_is_in_the_manual_and_is_run_elsewhere():
    blocks = [block for page in PAGES for block in blocks_of(page)]
    found = {block.text.splitlines()[0] for block in blocks if block.language == "python"}
    found |= {c.words for block in blocks if block.language == "sh" for c in commands_in(block)}
    assert NOT_RUN.keys() <= found
    assert all((ROOT / file).is_file() for file in NOT_RUN.values())


def test_shown_output_must_match():
    assert is_shown("a  b\n... d", "a b c d\n")
    assert not is_shown("a ... d", "a b c d e")
    assert not is_shown("a c ...", "a b c")


def test_the_readme_lists_each_page():
    listed = re.findall(r"^\| \[.*?\]\((docs/[\w-]+\.md)\) \|", prose_of("README.md"), re.MULTILINE)
    assert sorted(listed) == PAGES[1:]


def anchors_of(file):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(file), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(folder, target):
    path, _, anchor = target.partition("#")
    return (folder / path).exists() and (not anchor or anchor in anchors_of(folder / path))


@pytest.mark.parametrize("page", [*PAGES, "tests/data/README.md"])
def test_links_paths_and_make_targets_exist(page):
    prose, file = prose_of(page), ROOT / page
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose)
    links = [file.name + link if link.startswith("#") else link for link in links]
    assert [link for link in links if not resolves(file.parent, link)] == []
    paths = re.findall(r"`((?:bench|data|docs|examples|python|scripts|src|tests)/[^` ]*)`", prose)
    patterns = [path.rstrip("/").replace("VERSION", "*") for path in paths]
    assert [path for path in patterns if not any(ROOT.glob(path))] == []
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"`make ([\w-]+)", prose)) <= set(targets)


def test_flags_in_the_prose_exist():
    commands = re.findall(r"^  ([a-z_]+)  ", run("--help").stdout, re.MULTILINE)
    helps = [run(*name.split(), "--help").stdout for name in ["", "guard drift", *commands]]
    known = set(re.findall(r"--[\w-]+", "".join(helps)))
    spans = [span for page in PAGES for span in re.findall(r"`([^`]+)`", prose_of(page))]
    ours = [span for span in spans if span.split()[0] in commands or span.startswith("--")]
    assert set(re.findall(r"--[\w-]+", " ".join(ours))) - known - OTHER_FLAGS == set()


def test_pages_that_the_code_names_exist():
    folders = ["bench", "cmake", "data", "examples", "faults", "python", "scripts", "src", "tests"]
    kinds = {".py", ".cc", ".h", ".sh", ".txt", ".yml", ".cmake"}
    files = [f for folder in folders for f in (ROOT / folder).rglob("*") if f.suffix in kinds]
    named = {
        (file.name, target)
        for file in files
        for target in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", file.read_text(errors="replace"))
    }
    assert named
    assert [entry for entry in named if not resolves(ROOT, entry[1])] == []
