"""The trainer's end of a sync."""

import operator
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any, Self

from tensorferry.arrays import _readable
from tensorferry.errors import InputError, SyncError
from tensorferry.sync.link import Dialer, Options, Outgoing, Receipt
from tensorferry.sync.transports import transport_for

LONGEST_NAME = 1024


class Sender:
    """Sends versions of a model's weights to one `Receiver`. Keep it from step to step.

    Args:
        address: The receiver's `address`.
        token: The receiver's token, if it has one.
        certificate: For `grpc+tls`, the PEM certificate to trust, if not one of the system's.
        timeout: Seconds to wait for each answer, the first included: the receiver answers only
            inside `receive`.
        connect_timeout: Seconds to wait for the receiver to start listening.
        threads: For copying and digests. By default, all available cores.
    """

    def __init__(
        self,
        address: str,
        *,
        token: str | None = None,
        certificate: bytes | None = None,
        timeout: float = 600,
        connect_timeout: float = 60,
        threads: int | None = None,
    ) -> None:
        self.address = address
        self._options = Options(token, threads, timeout, certificate)
        self._connect_timeout = connect_timeout
        self._dialer: Dialer = transport_for(address, self._options).dialer(address, self._options)
        self._one_at_a_time = threading.Lock()

    def send(
        self, tensors: Mapping[str, Any] | Iterable[tuple[str, Any]], *, version: int
    ) -> Receipt:
        """Sends named arrays, and returns once the receiver has applied them all.

        `tensors` is a flat mapping or yields (name, array), as `rollout.stream` does. Each array is
        done with before the next is asked for. `version` must rise from sync to sync.

        Raises:
            SyncError: The receiver refused the sync, or went away.
        """
        try:
            version = operator.index(version)
        except TypeError:
            raise InputError(f"version must be a whole number, not {version!r}.") from None
        pairs = tensors.items() if isinstance(tensors, Mapping) else tensors
        with self._one_at_a_time:
            link = self._dial()
            succeeded = False
            try:
                receipt = self._send(link, pairs, version)
                succeeded = True
                return receipt
            finally:
                link.close(succeeded)

    def close(self) -> None:
        """Gives back the shared memory."""
        self._dialer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _dial(self) -> Outgoing:
        deadline = time.monotonic() + self._connect_timeout
        while True:
            try:
                return self._dialer.dial()
            except ConnectionError as error:
                if time.monotonic() >= deadline:
                    raise SyncError(
                        f"no receiver listens at {self.address} ({error}). Start it, or check the "
                        "address."
                    ) from None
            time.sleep(0.1)

    def _send(self, link: Outgoing, pairs: Iterable[tuple[str, Any]], version: int) -> Receipt:
        digests: dict[str, str] = {}
        size, last = 0, None
        self._talk(link.ask, {"kind": "begin", "version": version})
        start = time.perf_counter()
        for name, given in pairs:
            if not isinstance(name, str) or len(name) > LONGEST_NAME:
                raise InputError(f"{name!r:.80} is not a tensor's name. Give (name, array) pairs.")
            array = _readable(given, name, c_order=True)
            # Naming the one before lets the receiver say which tensor was lost.
            message = {
                "kind": "tensor",
                "after": last,
                "name": name,
                "dtype": array.dtype.name,
                "shape": array.shape,
            }
            self._talk(link.say_tensor, message, array)
            digests[name], last = str(message["digest"]), name
            size += array.nbytes
            del given, array  # A stream can then use their memory for the next.
        self._talk(link.ask, {"kind": "commit", "after": last})
        return Receipt(version, digests, size, time.perf_counter() - start)

    def _talk(self, action: Any, *arguments: Any) -> None:
        try:
            action(*arguments)
        except EOFError:
            raise SyncError(
                f"the receiver at {self.address} went away before it confirmed the sync."
            ) from None
        except TimeoutError:
            raise SyncError(
                f"the receiver at {self.address} did not answer in {self._options.timeout:g} s. "
                "Check that it calls `receive`, or raise `timeout`."
            ) from None
