"""The CUDA handler: on a mock stream wherever it is built, and on a GPU where there is one."""

import ctypes
import importlib.util
import os
import pkgutil
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.errors import JaxRuntimeError
from tensorferry.jax import _check, _handlers, check_group_sizes

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


def test_it_is_built_and_loads_without_a_gpu():
    assert _handlers.register() == {"cpu", "cuda"}


@pytest.fixture(scope="module")
def mock_target():
    library = ctypes.CDLL(str(Path(__file__).parents[2] / "build/libxla_mock_cuda.so"))
    jax.ffi.register_ffi_target("mock_cuda", jax.ffi.pycapsule(library.check_on_mock_stream))
    return "mock_cuda"


def test_on_a_mock_stream(mock_target, monkeypatch):
    monkeypatch.setattr(_check, "TARGET", mock_target)
    # No other test has this shape, so JAX holds no trace of it with the real target.
    check = partial(check_group_sizes, recipe="mxfp8", shape=(256, 384, 640))
    with pytest.raises(JaxRuntimeError, match=r"INVALID_ARGUMENT.*sizes\[1\] = 96"):
        check([128, 96])
    sizes = np.array([[128, 0, 128], [0, 256, 0]], np.int32)
    np.testing.assert_array_equal(jax.vmap(check)(sizes), sizes)
    monkeypatch.setenv("MOCK_CUDA_FAILS", "1")
    with pytest.raises(JaxRuntimeError, match="INTERNAL.*from the GPU: mock failure"):
        check([128, 128])


ON_A_GPU = """
import jax, jax.numpy as jnp, pytest
from tensorferry.jax import check_group_sizes

def loss(w, sizes):
    x = jnp.ones((256, 128))
    sizes = check_group_sizes(sizes, recipe="mxfp8", shape=(256, 128, 128))
    return jax.lax.ragged_dot(x, w, sizes).sum()

assert jax.default_backend() == "gpu"
w, good, bad = jnp.ones((2, 128, 128)), jnp.array([128, 128]), jnp.array([160, 96])
for run in loss, jax.jit(loss), jax.jit(jax.grad(jax.checkpoint(loss))):
    before = jax.block_until_ready(run(w, good))
    with pytest.raises(Exception, match="Invalid group sizes.* = 96"):
        jax.block_until_ready(run(w, bad))
    assert (run(w, good) == before).all()
assert loss(w, good) == 256 * 128 * 128
"""


def has_gpu():
    plugins = importlib.util.find_spec("jax_plugins")
    modules = pkgutil.iter_modules(plugins.submodule_search_locations) if plugins else []
    return Path("/dev/nvidiactl").exists() and any("cuda" in module.name for module in modules)


@pytest.mark.skipif(not has_gpu(), reason="needs a GPU and jax[cuda]")
def test_on_a_gpu():
    # This process is held to the CPU.
    environment = os.environ | {"JAX_PLATFORMS": "cuda", "XLA_FLAGS": ""}
    subprocess.run([sys.executable, "-c", ON_A_GPU], env=environment, check=True)
