"""The package as users get it, in new environments outside the checkout."""

import os
import re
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


SYSTEM_LIBRARIES = {"ld-linux-x86-64.so.2", "libc.so.6", "libm.so.6", "libdl.so.2", "librt.so.1"}
SYSTEM_LIBRARIES |= {"libpthread.so.0", "libresolv.so.2", "libgcc_s.so.1"}


def wheel_for(minor):
    (wheel,) = (ROOT / "dist").glob(f"*-{'cp311' if minor == 11 else 'abi3'}-manylinux_2_28_*.whl")
    return wheel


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
    assert "# prove it, or find the fault\n" in run(command, "--help", cwd=folder)
    (package,) = programs.parent.glob("lib/*/site-packages/tensorferry")
    assert (package / "py.typed").exists() and (package / "_core/commands.pyi").exists()
    return run(programs / "python", "-c", JOB, cwd=folder)


def test_wheel_is_self_contained(programs, tmp_path):
    run(programs / "pip", "install", wheel_for(sys.version_info.minor), cwd=tmp_path)
    mapped = {line.split()[-1] for line in run_main_job(programs, tmp_path).splitlines() if line}
    for library in ("dnnl", "fmt", "gomp", "hwy", "isal", "msgpack", "stdc++", "yaml-cpp", "zstd"):
        folders = {Path(x).parent.name for x in mapped if f"/libtensorferry_{library}" in x}
        assert folders == {"tensorferry.libs"}, library


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    for packed in (ROOT / "dist").glob("tensorferry-*"):
        kind = "zip" if packed.suffix == ".whl" else None
        shutil.unpack_archive(packed, folder / packed.name, kind)
    assert len(list(folder.iterdir())) == 3
    return folder


def test_nothing_depends_on_the_machine_that_built_it(unpacked):
    prefix = bytes(ROOT / "build/release/toolchain")
    assert [file for file in unpacked.rglob("*.so.*") if prefix in file.read_bytes()] == []
    assert [file.name for file in unpacked.rglob("libxla_*")] == ["libxla_cpu.so"] * 2


def test_each_file_has_the_licences_of_its_libraries(unpacked):
    for release in unpacked.iterdir():
        (licenses,) = release.rglob("THIRD-PARTY-LICENSES.txt")
        named = set(re.findall(r"^==== (\S+)", licenses.read_text(), re.MULTILINE))
        assert {
            "cli11",
            "libcurl",
            "libgomp",
            "libstdcxx",
            "mimalloc",
            "onednn",
            "openssl",
        } <= named


def test_nothing_needs_more_than_manylinux_2_28_has(unpacked, tmp_path):
    files = [*unpacked.rglob("*.so*"), *unpacked.rglob("bin/tensorferry")]
    assert len(files) > 50
    carried = {file.name for file in files}
    for file in files:
        described = run("objdump", "-p", file, cwd=tmp_path)
        assert set(re.findall(r"NEEDED +(\S+)", described)) <= carried | SYSTEM_LIBRARIES, file
        assert all(int(minor) <= 28 for minor in re.findall(r"GLIBC_2\.(\d+)", described)), file


@pytest.fixture(scope="module")
def old_debian(tmp_path_factory):
    """Debian 11 with nothing installed, and a function that runs a command in it."""
    if os.geteuid() != 0:
        pytest.skip("debootstrap needs root")
    root = tmp_path_factory.mktemp("debian") / "root"
    run("debootstrap", "--variant=minbase", "bullseye", root, cwd=root.parent)
    shutil.copytree(ROOT / "examples/tiny-qwen3", root / "model")

    def inside(*words, status=0):
        enter = ["unshare", "--pid", "--fork", f"--root={root}", "--mount-proc"]
        return run(*enter, *words, cwd=root, status=status)

    return root, inside


def test_the_program_runs_on_an_old_system(old_debian):
    root, inside = old_debian
    (archive,) = (ROOT / "dist").glob("*.tar.gz")
    shutil.unpack_archive(archive, root)
    program = f"/{archive.name.removesuffix('.tar.gz')}/bin/tensorferry"
    inside(program, "convert", "model", "maxtext")
    assert "SUCCESS: 0 errors" in inside(program, "validate", "maxtext", "--reference", "model")
    inside(program, "convert", "maxtext", "hf")
    inside(program, "diff", "hf", "model")


@pytest.mark.parametrize("minor", [11, 12, 13])
def test_the_wheels_run_on_an_old_system(old_debian, minor):
    root, inside = old_debian
    prefix = root / f"python3.{minor}"
    create = ["micromamba", "create", "--yes", "--override-channels", "--channel", "conda-forge"]
    run(*create, "--prefix", prefix, f"python=3.{minor}", "pip", cwd=root)
    run(prefix / "bin/python", "-m", "pip", "install", wheel_for(minor), cwd=root)
    shutil.rmtree(root / "again", ignore_errors=True)
    inside(f"/{prefix.name}/bin/python", "-c", JOB)


def test_an_old_system_is_pointed_to_the_wheel(old_debian):
    root, inside = old_debian
    shutil.copy(ROOT / "scripts/system-packages.sh", root)
    assert "make wheel" in inside("/system-packages.sh", "build", status=3)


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
