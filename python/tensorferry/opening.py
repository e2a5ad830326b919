"""Opens a checkpoint as it is stored, or as it would be exported."""

import os
from collections.abc import Mapping
from typing import Any, Literal, overload

from tensorferry.checkpoint import Checkpoint
from tensorferry.errors import InputError
from tensorferry.view import HfView


@overload
def open(
    path: str | os.PathLike[str], *, threads: int | None = None, step: int | None = None
) -> Checkpoint: ...


@overload
def open(
    path: str | os.PathLike[str],
    target: Literal["hf"],
    model: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    **options: Any,
) -> HfView: ...


def open(
    path: str | os.PathLike[str],
    target: Literal["hf"] | None = None,
    model: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    threads: int | None = None,
    step: int | None = None,
    **options: Any,
) -> Checkpoint | HfView:
    """Opens an Orbax run, step or tree, a Hugging Face folder or a safetensors file.

    Only metadata is read.

    Args:
        target: By default, the tensors are those that are stored. With "hf" they are those that
            `convert` would export, and the options that shape an export apply: `model`,
            `overrides`, `base`, `dtype`, `quantize`, `average`, `tokenizer`, `memory` and the like.
        threads: For later reads. By default, all available cores.
        step: Chooses among the steps of a run. By default, the latest finished one is opened.
    """
    options |= {"model": model, "overrides": overrides}
    if target == "hf":
        return HfView(path, threads=threads, step=step, **options)
    if target is not None:
        raise InputError(f"target must be 'hf' or left out, not {target!r}.")
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"{given[0]}= shapes an export. Give target='hf' too, or leave it out.")
    return Checkpoint(path, threads, step)
