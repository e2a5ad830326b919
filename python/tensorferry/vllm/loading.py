"""Puts tensors into vLLM's model, and keeps a model that got only some of them from answering."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np
import torch
from vllm.distributed import get_pp_group, get_tp_group
from vllm.model_executor.model_loader.reload import finish_reload, start_reload

from tensorferry.arrays import to_torch
from tensorferry.errors import InputError, SyncError
from tensorferry.sync.ledger import some

Result = TypeVar("Result")
Shapes = Mapping[str, Sequence[int]]
Weights = Iterable[tuple[str, np.ndarray]]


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
    """If it fails part of the way, the model refuses to compute until a later one succeeds."""
    own = model.__dict__
    own["compute_logits"] = _refuse  # This step is outside any compiled graph.
    start_reload(model)
    try:
        load(model, model_config, weights)
    except BaseException:
        with contextlib.suppress(Exception):  # It would only say that tensors are missing.
            finish_reload(model, model_config, device)
        raise
    finish_reload(model, model_config, device)
    del own["compute_logits"]


def _refuse(*given: Any, **named: Any) -> NoReturn:
    raise SyncError("the model is a mixture, since loading new weights failed. Load them again.")


def require_shapes(found: Shapes, expected: Shapes, source: str) -> None:
    for name in (*expected, *found):
        if name not in found:
            raise SyncError(f"{source} lacks {name}, which the engine's model has.")
        if name not in expected:
            raise SyncError(f"{name} of {source} is not a tensor of the engine's model.")
        if list(found[name]) != list(expected[name]):
            raise SyncError(
                f"{name} of {source} is {list(found[name])}, but the engine's is "
                f"{list(expected[name])}."
            )


def on_every_rank(prepare: Callable[[], Result], label: Callable[[Result], object]) -> Result:
    """Raises on all of the engine's ranks unless each prepared the same thing.

    Ranks that loaded different weights would be a mixture too.
    """
    failure: Exception | None = None
    try:
        result = prepare()
        outcomes = [(False, str(label(result)))]
    except Exception as error:
        failure, outcomes = error, [(True, str(error))]
    for group in (get_tp_group(), get_pp_group()):
        gathered: list[Any] = [None] * group.world_size
        torch.distributed.all_gather_object(gathered, outcomes, group.cpu_group)
        outcomes = sorted({outcome for theirs in gathered for outcome in theirs})
    if failure is not None:
        raise failure
    if reasons := [text for has_failed, text in outcomes if has_failed]:
        raise SyncError(f"another rank failed, so no rank loads the weights: {reasons[0]}")
    if len(outcomes) > 1:
        found = " and ".join(text for _, text in outcomes)
        raise SyncError(f"the ranks got {found}, so none loads its weights. Try again.")
    return result
