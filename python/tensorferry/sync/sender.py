"""The trainer's end of a sync."""

import operator
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Self

import numpy as np

from tensorferry.arrays import _readable
from tensorferry.errors import InputError, MachineError, SyncError
from tensorferry.sync.delta import Base, Delta
from tensorferry.sync.link import Dialer, Message, Options, Outgoing, Receipt
from tensorferry.sync.transports import transport_for

LONGEST_NAME = 1024
WAIT_SECONDS = 0.1  # Between the messages that tell a receiver to wait for the others.


class Sender:
    """Sends versions of a model's weights to each `Receiver`. Keep it from step to step.

    Args:
        address: The receiver's `address`, or a list of several. They are served side by side.
        token: The receivers' token, if they have one.
        certificate: For TLS, the PEM certificate to trust, if not one of the system's.
        timeout: Seconds to wait for each answer, the first included: the receiver answers only
            inside `receive`.
        connect_timeout: Seconds to wait for the receiver to start listening.
        threads: For copying and digests. By default, all available cores.
        delta: Send only the elements that changed to a receiver that holds the last sync. This
            keeps one copy of the weights in host memory.
    """

    def __init__(
        self,
        address: str | Sequence[str],
        *,
        token: str | None = None,
        certificate: bytes | None = None,
        timeout: float = 600,
        connect_timeout: float = 60,
        threads: int | None = None,
        delta: bool = False,
    ) -> None:
        self.address = address
        addresses: list[Any] = list(address) if isinstance(address, list | tuple) else [address]
        if not addresses or len(set(addresses)) < len(addresses):
            raise InputError("give the address of each receiver once.")
        self._options = Options(token, threads, timeout, certificate)
        self._connect_timeout = connect_timeout
        self._dialers: dict[str, Dialer] = {
            each: transport_for(each, self._options).dialer(each, self._options)
            for each in addresses
        }
        self._base = Base(threads) if delta else None
        self._one_at_a_time = threading.Lock()

    def send(
        self, tensors: Mapping[str, Any] | Iterable[tuple[str, Any]], *, version: int
    ) -> Receipt:
        """Sends named arrays, and returns once every receiver has applied them all.

        `tensors` is a flat mapping or yields (name, array), as `rollout.stream` does. Each array is
        done with before the next is asked for. `version` must rise from sync to sync.

        Raises:
            SyncError: A receiver refused the sync, or went away. Its `failed` has the reason for
                each such address, and every other receiver has applied the sync.
        """
        try:
            version = operator.index(version)
        except TypeError:
            raise InputError(f"version must be a whole number, not {version!r}.") from None
        pairs = tensors.items() if isinstance(tensors, Mapping) else tensors
        calls = [_Call(address, self._options.timeout) for address in self._dialers]
        with self._one_at_a_time, ThreadPoolExecutor(len(calls)) as pool:
            try:
                return self._send(_Calls(calls, pool), pairs, version)
            finally:
                for call in calls:
                    call.close()

    def close(self) -> None:
        """Gives back the shared memory, and the copy that deltas are taken against."""
        for dialer in self._dialers.values():
            dialer.close()
        if self._base is not None:
            self._base.keep_only({})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _dial(self, address: str) -> Outgoing:
        deadline = time.monotonic() + self._connect_timeout
        while True:
            try:
                return self._dialers[address].dial()
            except ConnectionError as error:
                if time.monotonic() >= deadline:
                    raise SyncError(
                        f"no receiver listens at {address} ({error}). Start it, or check the "
                        "address."
                    ) from None
            time.sleep(0.1)

    def _send(self, calls: "_Calls", pairs: Iterable[tuple[str, Any]], version: int) -> Receipt:
        base = self._base
        digests: dict[str, str] = {}
        size = 0
        calls.each(lambda call: call.begin(self._dial, version, base.digest() if base else None))
        start = time.perf_counter()
        for name, given in pairs:
            if not isinstance(name, str) or len(name) > LONGEST_NAME:
                raise InputError(f"{name!r:.80} is not a tensor's name. Give (name, array) pairs.")
            array = _readable(given, name, c_order=True)
            wants_delta = any(call.takes_delta for call in calls.going)
            delta = base.update(name, array, wants_delta) if base else None
            calls.each(partial(_Call.send, name=name, array=array, delta=delta))
            digests[name] = calls.going[0].digest
            size += array.nbytes
            del given, array  # A stream can then use their memory for the next.
        if base:
            base.keep_only(digests)
        calls.each(_Call.commit)
        calls.raise_failures()
        sent = max(call.sent_bytes for call in calls.going)
        return Receipt(version, digests, size, time.perf_counter() - start, sent)


class _Call:
    """One sync with one receiver."""

    link: Outgoing

    def __init__(self, address: str, timeout: float) -> None:
        self.address, self.timeout = address, timeout
        self.takes_delta = self.is_open = self.succeeded = False
        self.last: str | None = None
        self.digest = ""  # Of the last tensor.
        self.sent_bytes = 0

    def begin(self, dial: Callable[[str], Outgoing], version: int, base: str | None) -> None:
        self.link, self.is_open = dial(self.address), True
        answer = self.link.ask({"kind": "begin", "version": version, "offers_delta": bool(base)})
        self.takes_delta = base is not None and answer.get("base") == base

    def send(self, name: str, array: np.ndarray, delta: Delta | None) -> None:
        # Naming the one before lets the receiver say which tensor was lost.
        place = {"kind": "tensor", "after": self.last, "name": name}
        whole = message = place | _form_of(array)
        if delta is not None and self.takes_delta:
            whole, array = _form_of(array) | {"digest": delta.digest}, delta.data
            message = place | _form_of(array) | {"patches": whole}
        self.link.say_tensor(message, array)
        self.last, self.digest = name, str(whole["digest"])
        self.sent_bytes += array.nbytes

    def hold_on(self) -> None:
        self.link.ask({"kind": "wait"})

    def commit(self) -> None:
        self.link.ask({"kind": "commit", "after": self.last})
        self.succeeded = True

    def failure_of(self, step: Callable[["_Call"], None]) -> Exception | None:
        try:
            step(self)
        except (SyncError, MachineError) as error:
            return error
        except EOFError:
            return SyncError(
                f"the receiver at {self.address} went away before it confirmed the sync."
            )
        except TimeoutError:
            return SyncError(
                f"the receiver at {self.address} did not answer in {self.timeout:g} s. "
                "Check that it calls `receive`, or raise `timeout`."
            )
        return None

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.link.close(self.succeeded)


class _Calls:
    """A receiver that fails drops out, and the others go on."""

    def __init__(self, calls: list[_Call], pool: ThreadPoolExecutor) -> None:
        self.going, self.count, self.pool = calls, len(calls), pool
        self.failures: dict[str, Exception] = {}

    def each(self, step: Callable[[_Call], None]) -> None:
        busy, all_done = set(self.going), threading.Event()

        def step_and_wait(call: _Call) -> Exception | None:
            try:
                failure = call.failure_of(step)
            finally:
                busy.discard(call)
                if not busy:
                    all_done.set()
            while failure is None and not call.succeeded and not all_done.wait(WAIT_SECONDS):
                failure = call.failure_of(_Call.hold_on)
            return failure

        others = [self.pool.submit(step_and_wait, call) for call in self.going[1:]]
        failures = [step_and_wait(self.going[0]), *(other.result() for other in others)]
        for call, failure in zip(self.going, failures, strict=True):
            if failure is not None:
                self.failures[call.address] = failure
                call.close()
        self.going = [call for call in self.going if call.address not in self.failures]
        if not self.going:
            self.raise_failures()

    def raise_failures(self) -> None:
        if not self.failures:
            return
        reasons = {address: str(error) for address, error in self.failures.items()}
        lines = "".join(f"\n  {address}: {reason}" for address, reason in reasons.items())
        (error, *_) = self.failures.values()
        if self.count > 1:
            error = SyncError(
                f"the sync failed for {len(reasons)} of {self.count} receivers:{lines}"
            )
        if isinstance(error, SyncError):
            error.failed = reasons
        raise error


def _form_of(array: np.ndarray) -> Message:
    return {"dtype": array.dtype.name, "shape": array.shape}
