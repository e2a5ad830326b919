"""Puts tensors into vLLM's model, and keeps a model that got only some of them from answering."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import numpy as np
from vllm.model_executor.model_loader.reload import finish_reload, start_reload

from tensorferry.arrays import to_torch
from tensorferry.errors import InputError, SyncError
from tensorferry.sync.ledger import some
from tensorferry.vllm.agreement import Agreement

Weights = Iterable[tuple[str, np.ndarray]]

# These steps are outside any compiled graph.
LOGITS_METHODS = ("compute_logits", "compute_logits_local")
WIDE_FLOATS = {"float32", "bfloat16", "float16"}


def load(model: Any, model_config: Any, weights: Weights) -> None:
    loaded = model.load_weights((name, to_torch(array)) for name, array in weights)
    # Quantised layers have parameters that no checkpoint holds.
    if loaded is None or model_config.quantization is not None:
        return
    # As in vLLM's own loader, so have attention layers, for the scales of their cache.
    names = (name for name, x in model.named_parameters() if x.ndim > 0 and name not in loaded)
    if missing := [name for name in names if not name.endswith("_scale")]:
        raise InputError(f"no tensor was given for vLLM's {some(missing)}. Check the model.")


def reload(model: Any, model_config: Any, device: Any, weights: Weights) -> None:
    """If it fails on any rank, the model refuses to compute until a later one succeeds."""
    own = model.__dict__
    guarded = [name for name in LOGITS_METHODS if hasattr(model, name)]
    own.update(dict.fromkeys(guarded, _refuse))
    with Agreement() as ranks:
        start_reload(model)
        try:
            load(model, model_config, weights)
        except BaseException:
            with contextlib.suppress(Exception):  # It would only say that tensors are missing.
                finish_reload(model, model_config, device)
            raise
        finish_reload(model, model_config, device)
        ranks.require("the weights")
    for name in guarded:
        del own[name]


def _refuse(*given: Any, **named: Any) -> NoReturn:
    raise SyncError(
        "the model is a mixture, since loading failed. Load a step, or send a new sync."
    )


def require_forms(found: Mapping[str, Any], expected: Mapping[str, Any], source: str) -> None:
    """The values have a shape and a dtype. vLLM casts by value, which suits only wide floats."""
    for name in dict.fromkeys((*expected, *found)):
        if name not in found:
            raise SyncError(f"{source} lacks {name}, which the engine's model has.")
        if name not in expected:
            raise SyncError(f"{name} of {source} is not a tensor of the engine's model.")
        new, old = found[name], expected[name]
        is_castable = {new.dtype.name, old.dtype.name} <= WIDE_FLOATS or new.dtype == old.dtype
        if new.shape != old.shape or not is_castable:
            raise SyncError(
                f"{name} of {source} is {new.dtype} {list(new.shape)}, but the engine's is "
                f"{old.dtype} {list(old.shape)}."
            )
