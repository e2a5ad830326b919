"""Converts, proves and syncs LLM checkpoints between MaxText and Hugging Face.

Importing it loads no framework, and not even NumPy: each part is imported when it is first used.
"""

import importlib

from tensorferry import _core
from tensorferry.errors import (
    DamageError,
    Error,
    InputError,
    MachineError,
    SyncError,
    TensorferryWarning,
)

__version__: str = _core.version

__all__ = [
    "Change", "Check", "Checkpoint", "Conversion", "DamageError", "Error", "Finding", "Generation",
    "HfView", "InputError", "Inspection", "MachineError", "Model", "Perplexity", "Report",
    "SyncError", "Tensor", "TensorferryWarning", "blueprint", "check_config", "convert", "diff",
    "generate", "inspect", "logits", "models", "open", "perplexity", "show_config", "validate",
]  # fmt: skip

TYPE_CHECKING = False  # Importing `typing` would slow every start of the command.
if TYPE_CHECKING:
    from tensorferry import arrays as arrays
    from tensorferry import jax as jax
    from tensorferry import mxfp8 as mxfp8
    from tensorferry import ray as ray
    from tensorferry import rollout as rollout
    from tensorferry import sync as sync
    from tensorferry import vllm as vllm
    from tensorferry.checkpoint import Checkpoint, Tensor
    from tensorferry.commands import (
        blueprint,
        check_config,
        convert,
        diff,
        generate,
        inspect,
        logits,
        models,
        perplexity,
        show_config,
        validate,
    )
    from tensorferry.opening import open
    from tensorferry.results import (
        Change,
        Check,
        Conversion,
        Finding,
        Generation,
        Inspection,
        Model,
        Perplexity,
        Report,
    )
    from tensorferry.view import HfView
else:

    def __getattr__(name):
        if name in __all__:
            for part in ("results", "commands", "opening", "checkpoint"):
                module = importlib.import_module(f"{__name__}.{part}")
                if hasattr(module, name):
                    return globals().setdefault(name, getattr(module, name))
        elif name.isidentifier() and not name.startswith("_"):
            try:
                return importlib.import_module(f"{__name__}.{name}")
            except ModuleNotFoundError as error:
                if error.name != f"{__name__}.{name}":
                    raise
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
