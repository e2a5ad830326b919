"""Keeps a sync's sockets from forked children, such as a data loader's workers.

A child that outlives the sampler would otherwise hold its address, and keep a sender waiting.
"""

import os
import weakref
from typing import Protocol


class Holder(Protocol):
    def leave_to_parent(self) -> None:
        """Called in a new child. Lets go of the sockets, without shutting them down."""


_holders: weakref.WeakSet[Holder] = weakref.WeakSet()


def keep_from_children(holder: Holder) -> None:
    _holders.add(holder)


def _after_fork() -> None:
    for holder in list(_holders):
        holder.leave_to_parent()


os.register_at_fork(after_in_child=_after_fork)
