"""Ranks that hold parts of one model must all load the same weights, or none."""

from typing import Any, Self

import torch
from vllm.distributed import get_dp_group, get_pp_group, get_tp_group

from tensorferry.errors import SyncError


class Agreement:
    """Each rank enters one, and then either calls `require` or raises. All learn of it."""

    def __enter__(self) -> Self:
        self.has_spoken = False
        return self

    def require(self, got: str) -> None:
        """Raises unless every rank got the same."""
        outcomes = self.gather(False, got)
        if reasons := [text for has_failed, text in outcomes if has_failed]:
            raise SyncError(f"another of vLLM's ranks failed: {reasons[0]}")
        if len(outcomes) > 1:
            found = " and ".join(text for _, text in outcomes)
            raise SyncError(f"the ranks got {found}, so none loads its weights. Try again.")

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self.has_spoken:
            self.gather(True, str(error))

    def gather(self, has_failed: bool, text: str) -> list[tuple[bool, str]]:
        self.has_spoken = True
        outcomes = [(has_failed, text)]
        # Data-parallel ranks are in one group only where they share a model's experts.
        for group in (get_tp_group(), get_pp_group(), get_dp_group()):
            gathered: list[Any] = [None] * group.world_size
            torch.distributed.all_gather_object(gathered, outcomes, group.cpu_group)
            outcomes = sorted({outcome for theirs in gathered for outcome in theirs})
        return outcomes
