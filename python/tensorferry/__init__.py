"""Converts, proves and syncs LLM checkpoints between MaxText and Hugging Face."""

import importlib
from typing import Any

from tensorferry import _core
from tensorferry.errors import DamageError, Error, InputError, MachineError, TensorferryWarning

__all__ = ["DamageError", "Error", "InputError", "MachineError", "TensorferryWarning"]
__version__: str = _core.version


def __getattr__(name: str) -> Any:
    """Imports a subpackage on first use, so that no framework loads before it is needed."""
    if name.isidentifier() and not name.startswith("_"):
        try:
            return importlib.import_module(f"{__name__}.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"{__name__}.{name}":
                raise
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
