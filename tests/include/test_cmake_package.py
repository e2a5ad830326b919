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


def files_below(folder):
    return {file.relative_to(folder): file.read_text() for file in folder.rglob("*.h")}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    execute("cmake", "--install", ROOT / "build", "--prefix", folder / "installed")
    return (folder / "installed").rename(folder / "moved here")


def built(project, prefix, folder):
    # The user's own base/, config/ and so on come first on the include path.
    own = folder / "own"
    for header in files_below(prefix / "include/tensorferry"):
        (own / header).parent.mkdir(parents=True, exist_ok=True)
        (own / header).write_text("#error the user's header was taken for ours\n")
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_FLAGS=-I{own}"]
    execute("cmake", "-S", ROOT / project, "-B", folder / "build", "-G", "Ninja", *settings)
    execute("cmake", "--build", folder / "build")
    return folder / "build"


def test_the_public_headers_are_installed_as_they_are(prefix):
    assert execute(prefix / "bin/tensorferry", "--version").stdout == run("--version").stdout
    headers = files_below(prefix / "include")
    assert headers == files_below(ROOT / "include")
    assert not any('#include "' in text for text in headers.values())
    package = [file.read_text() for file in prefix.rglob("*.cmake")]
    assert package and not any(str(ROOT) in text or "/usr/" in text for text in package)


def test_the_eight_headers_of_the_first_release_still_work(prefix, tmp_path, out):
    execute(built("tests/include/old_headers", prefix, tmp_path) / "old_headers", MODEL, out)


# The second is the example as release 0.1.0 had it, and is never edited.
@pytest.mark.parametrize("project", ["examples/cpp", "tests/include/release_0_1_0"])
def test_the_example_builds_against_a_moved_install(project, prefix, tmp_path, out):
    build = built(project, prefix, tmp_path)
    first, *checks = execute(build / "import_model", MODEL, out).stdout.splitlines()
    norm = load_hf(MODEL)["model.norm.weight"].astype(np.float64)
    described, total = first.split(" and sums to ")
    assert described == f"params.params.decoder.decoder_norm.scale is [{norm.size}]"
    assert float(total) == pytest.approx(norm.sum(), rel=1e-5)
    names = ["shapes", "trace", "values", "config", "compare", "forward"]
    assert checks == [f"{name}: SUCCESS" for name in names]
    assert str(out) in execute(build / "import_model", MODEL, out, status=2).stderr
