"""Registers the compiled handlers with XLA."""

import ctypes
import functools
from pathlib import Path

import jax

from tensorferry import _core
from tensorferry.errors import MachineError

TARGET = "tensorferry_check_group_sizes"
FOLDER = Path(_core.__file__).parent


@functools.cache
def register() -> frozenset[str]:
    """Returns the platforms that have a handler."""
    platforms = set()
    for platform in ("cpu", "CUDA"):
        path = FOLDER / f"libxla_{platform.lower()}.so"
        if path.exists():
            handler = jax.ffi.pycapsule(getattr(ctypes.CDLL(str(path)), TARGET))
            jax.ffi.register_ffi_target(TARGET, handler, platform=platform)
            platforms.add(platform.lower())
    return frozenset(platforms)


def require_handler() -> None:
    """Says what is missing, where XLA would only report an unknown target."""
    backend = jax.default_backend()
    platform = "cuda" if backend == "gpu" else backend
    if platform in register():
        return
    needs = {"cpu": "jaxlib installed", "cuda": "jaxlib installed and nvcc on the PATH"}
    if platform not in needs:
        raise MachineError(f"group sizes can be checked on the CPU and CUDA, not on {platform}.")
    raise MachineError(
        f"tensorferry was built without its XLA handler for {platform}. "
        f"Install it from source, with {needs[platform]}."
    )
