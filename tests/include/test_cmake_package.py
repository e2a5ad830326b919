"""The C++ library as another project gets it: installed, moved, and found by CMake."""

import subprocess

import numpy as np
import pytest
from support import ROOT, load_hf, run

MODEL = ROOT / "examples/tiny-qwen3"


def execute(*words, status=0):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def test_the_example_builds_against_a_moved_install(tmp_path, out):
    execute("cmake", "--install", ROOT / "build", "--prefix", tmp_path / "installed")
    prefix = (tmp_path / "installed").rename(tmp_path / "moved here")
    assert execute(prefix / "bin/tensorferry", "--version").stdout == run("--version").stdout
    assert [path.name for path in (prefix / "include").iterdir()] == ["tensorferry"]
    assert not (prefix / "include/tensorferry/cli").exists()
    package = [file.read_text() for file in prefix.rglob("*.cmake")]
    assert package and not any(str(ROOT) in text or "/usr/" in text for text in package)

    # The user's own base/, config/ and so on come first on the include path.
    own, ours = tmp_path / "own", prefix / "include/tensorferry"
    for header in ours.rglob("*.h"):
        twin = own / header.relative_to(ours)
        twin.parent.mkdir(parents=True, exist_ok=True)
        twin.write_text("#error the user's header was taken for ours\n")
    build = tmp_path / "build"
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_FLAGS=-I{own}"]
    execute("cmake", "-S", ROOT / "examples/cpp", "-B", build, "-G", "Ninja", *settings)
    execute("cmake", "--build", build)

    first, *checks = execute(build / "import_model", MODEL, out).stdout.splitlines()
    norm = load_hf(MODEL)["model.norm.weight"].astype(np.float64)
    described, total = first.split(" and sums to ")
    assert described == f"params.params.decoder.decoder_norm.scale is [{norm.size}]"
    assert float(total) == pytest.approx(norm.sum(), rel=1e-5)
    names = ["shapes", "trace", "values", "config", "compare", "forward"]
    assert checks == [f"{name}: SUCCESS" for name in names]
    assert str(out) in execute(build / "import_model", MODEL, out, status=2).stderr
