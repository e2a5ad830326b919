"""The package as users get it, in new environments outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

JOB = """
import sys, threading
import numpy as np
import tensorferry

assert tensorferry.__file__.startswith(sys.prefix)
tensorferry.convert("model", "again")
report = tensorferry.validate("again", reference="model")
assert [check.status for check in report.checks] == ["SUCCESS"] * 6, str(report)

original, arrived = tensorferry.open("model"), {}
with tensorferry.sync.Receiver(arrived.__setitem__, expect=original) as receiver:
    tensors = tensorferry.rollout.stream("again", target="hf")
    send = tensorferry.sync.Sender(receiver.address).send
    threading.Thread(target=send, args=[tensors], kwargs={"version": 1}, daemon=True).start()
    receiver.receive(60)
name = "model.layers.1.mlp.up_proj.weight"
assert np.array_equal(arrived[name], original[name])
print(open("/proc/self/maps").read())
"""


def run(*words, cwd, status=0, **env):
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(words, cwd=cwd, env=clean | env, capture_output=True, text=True)
    output = done.stdout + done.stderr
    assert done.returncode == status, output[-6000:]
    return output


@pytest.fixture
def programs(tmp_path):
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    return tmp_path / "env/bin"


def run_main_job(programs, folder):
    """Returns the memory map of a process that did it."""
    shutil.copytree(ROOT / "examples/tiny-qwen3", folder / "model")
    command = programs / "tensorferry"
    run(command, "convert", "model", "maxtext", cwd=folder)
    assert "SUCCESS: 0 errors" in run(
        command, "validate", "maxtext", "--reference", "model", cwd=folder
    )
    run(command, "convert", "maxtext", "hf", cwd=folder)
    run(command, "diff", "hf", "model", cwd=folder)
    run(command, "guard", "--help", cwd=folder)
    (package,) = programs.parent.glob("lib/*/site-packages/tensorferry")
    assert (package / "py.typed").exists() and (package / "_core/commands.pyi").exists()
    return run(programs / "python", "-c", JOB, cwd=folder)


def test_wheel_is_self_contained(programs, tmp_path):
    (wheel,) = (ROOT / "dist").glob("tensorferry-*manylinux*.whl")
    run(programs / "pip", "install", wheel, cwd=tmp_path)
    mapped = {line.split()[-1] for line in run_main_job(programs, tmp_path).splitlines() if line}
    for library in ("dnnl", "fmt", "gomp", "hwy", "isal", "msgpack", "yaml-cpp", "zstd"):
        folders = {Path(file).parent.name for file in mapped if f"/lib{library}" in file}
        assert folders == {"tensorferry.libs"}, library


def test_install_from_a_git_url(programs, tmp_path):
    """It takes the last commit. The settings only let ccache recognise the objects of build/."""
    cache = (ROOT / "build/CMakeCache.txt").read_text()
    werror = "ON" if "TENSORFERRY_WERROR:BOOL=ON" in cache else "OFF"
    settings = ["-Cbuild-dir=build", f"-Ccmake.define.TENSORFERRY_WERROR={werror}"]
    clone = {"TMPDIR": str(tmp_path), "CCACHE_BASEDIR": str(tmp_path), "CXX": "c++"}
    run(programs / "pip", "install", *settings, f"git+{ROOT.as_uri()}", cwd=tmp_path, **clone)
    run_main_job(programs, tmp_path)


def test_missing_libraries_are_named(programs, tmp_path):
    """The compiler is one to which two libraries' headers are unknown."""
    compiler = tmp_path / "c++"
    compiler.write_text('#!/bin/sh\n! grep -qE "dnnl|hwy"\n')
    compiler.chmod(0o755)
    output = run(programs / "pip", "install", ROOT, cwd=tmp_path, status=1, CXX=str(compiler))
    assert "sudo apt-get install libdnnl-dev libhwy-dev\n" in output
