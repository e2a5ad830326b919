"""The sampler's end of a sync."""

import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from tensorferry import _core
from tensorferry.arrays import empty, to_dtype, to_numpy
from tensorferry.errors import InputError, SyncError
from tensorferry.sync.digest import digest, digest_of_all
from tensorferry.sync.ledger import Ledger, expectation_of, require_digest, some
from tensorferry.sync.link import Incoming, Listener, Message, Options, Receipt, bytes_of
from tensorferry.sync.messages import require_kind
from tensorferry.sync.transports import is_folder, transport_for


def _writable(name: str, array: Any) -> np.ndarray:
    """Of an array on a device, `to_numpy` would give a copy."""
    if isinstance(array, np.ndarray) or getattr(array, "is_cpu", False):
        view = to_numpy(array)
        if view.flags.carray and view.dtype.isnative:
            return view
    raise InputError(
        f"into[{name!r}] is not a writable array in host memory, in C order. Use a callback."
    )


class Receiver:
    """Takes versions of a model's weights from a `Sender`, and hands each tensor to a callback.

    Args:
        callback: Called with a name and a NumPy array whose digest has matched, on the thread that
            calls `receive`. The array may be read-only. It can be kept, but it is faster to copy
            it into the model and let it go.
        address: `shm://NAME`, `tcp://HOST:PORT`, `tcp+tls://HOST:PORT`, `file:///FOLDER` or
            `gs://BUCKET/FOLDER`. By default, shared memory under a new name. Without a host it is
            loopback; without a port, a free one.
        into: The model's NumPy or PyTorch arrays by name, if they are in host memory. Tensors are
            written straight there as their digests are taken, which saves a pass over the memory.
            It takes the place of `expect`, and makes the callback optional.
        expect: The tensors that every sync must hold: names, or anything with a `shape` and a
            `dtype` by name, such as `dict(model.named_parameters())`. By default, those of the
            first sync.
        partial: Accept a sync that leaves tensors out.
        hold: Call back only when the whole sync has matched. That takes the memory of a second
            model, but a broken sync then leaves the first untouched.
        token: A secret that the sender must know. Required beyond loopback.
        certificate: For TLS, this end's certificate in PEM.
        key: Its private key, in PEM.
        timeout: Seconds of silence after which a sync that has begun is given up.
        threads: For digests. By default, all available cores.
        delta: Keep a copy of the last sync in host memory, as `weights`, so that a sender can send
            only what changed. The callback is then optional, and is called as with `hold`. A
            receiver with `into` takes deltas without this, and needs no copy.
        check: With `hold` or `delta`, called with the receipt and all the tensors by name once they
            have matched. If it raises, the sync is refused at both ends.

    Attributes:
        address: What to give the sender.
        version: That of the last sync that was applied, or None.
    """

    def __init__(
        self,
        callback: Callable[[str, np.ndarray], object] | None = None,
        address: str | None = None,
        *,
        into: Mapping[str, Any] | None = None,
        expect: Mapping[str, Any] | Iterable[str] | None = None,
        partial: bool = False,
        hold: bool = False,
        token: str | None = None,
        certificate: bytes | None = None,
        key: bytes | None = None,
        timeout: float = 600,
        threads: int | None = None,
        delta: bool = False,
        check: Callable[[Receipt, Mapping[str, np.ndarray]], object] | None = None,
    ) -> None:
        if not callable(callback) and (callback is not None or (into is None and not delta)):
            raise InputError("give a callback, which takes a name and an array, or `into`.")
        if into is not None:
            if hold or expect is not None:
                raise InputError("`into` goes with neither `hold` nor `expect`. Use a callback.")
            for name in into:
                _writable(name, into[name])
            expect = into
        if check is not None and (into is not None or not (hold or delta)):
            raise InputError("`check` needs the whole sync. Set `hold` or `delta`, without `into`.")
        if partial and is_folder(address):
            raise InputError(
                f"a receiver at {address} may skip versions, so each must be whole. Leave "
                "`partial` out."
            )
        self._check = check
        self._into = into
        self._copy: dict[str, np.ndarray] | None = {} if delta and into is None else None
        self._is_copy_whole = False
        self._base_names: list[str] = []  # Those of the last sync that was applied.
        self.version: int | None = None
        self._callback = callback
        self._expected = None if expect is None else expectation_of(expect)
        self._partial = partial
        self._hold = hold
        self._closed = False
        self._stray: set[str] = set()  # Handed over by a sync that was not applied.
        self._options = Options(token, threads, timeout, certificate, key)
        address = f"shm://{secrets.token_hex(8)}" if address is None else address
        self._listener: Listener = transport_for(address, self._options).listen(
            address, self._options
        )
        self.address = self._listener.address

    @property
    def torn(self) -> bool:
        """Whether the model holds tensors of a sync that is unfinished, or that broke off."""
        return bool(self._stray)

    @property
    def weights(self) -> Mapping[str, np.ndarray]:
        """With `delta`, the tensors of the last sync. The next `receive` changes them in place."""
        if self._copy is None or not self._is_copy_whole:
            raise SyncError("the receiver holds no whole sync. Set `delta`, and call `receive`.")
        return {name: self._copy[name] for name in self._base_names}

    def receive(self, timeout: float | None = None) -> Receipt:
        """Waits for one sync, and returns when all of it has arrived, matched and been handed over.

        From a folder or a bucket, it takes the latest version.

        Raises:
            TimeoutError: No sender came within `timeout` seconds.
            SyncError: The sync was refused or broke off. `version` is unchanged, and the next
                call takes a new one.
        """
        link = self._accept(timeout)
        try:
            receipt = self._receive(link)
            link.answer({})
            return receipt
        except BaseException as error:
            told = str(error) if isinstance(error, SyncError) else f"it raised {error!r:.2000}"
            link.answer({"error": told})
            raise
        finally:
            link.close()

    def require(self, version: int) -> None:
        """Raises SyncError unless the model is exactly this version. Call it before a rollout."""
        if self.torn:
            raise SyncError(
                f"the model is a mixture: {some(sorted(self._stray))} came from a sync that was "
                "not applied. Sync again."
            )
        if self.version != version:
            held = "no sync was applied" if self.version is None else f"it is {self.version}"
            raise SyncError(f"the model should be version {version}, but {held}. Sync first.")

    def close(self) -> None:
        """Stops listening. A `receive` that waits on another thread raises SyncError."""
        if not self._closed:
            self._closed = True
            self._listener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _accept(self, timeout: float | None) -> Incoming:
        try:
            if not self._closed:
                return self._listener.accept(timeout)
        except TimeoutError:
            if not self._closed:
                raise TimeoutError(f"no sender came to {self.address} in {timeout:g} s.") from None
        except (EOFError, OSError):
            if not self._closed:
                raise
        raise SyncError(f"the receiver at {self.address} is closed.")

    def _receive(self, link: Incoming) -> Receipt:
        ledger = Ledger(self._expected, self._partial)
        begin = require_kind(self._hear(link, ledger), "begin")
        version = begin["version"]
        if self.version is not None and version <= self.version:
            raise SyncError(f"version {version} is stale: version {self.version} is applied.")
        if begin.get("needs_base") and self._into is None and self._copy is None:
            raise SyncError(
                f"version {version} is a delta. Give the receiver `into`, or set its `delta`."
            )
        link.answer({"base": self._base_digest()} if begin.get("offers_delta") else {})
        start = time.perf_counter()
        held: dict[str, np.ndarray] = {}
        sent_bytes = 0
        while True:
            message = require_kind(self._hear(link, ledger), "tensor", "wait", "commit")
            if message["kind"] == "tensor":
                self._take(link, message, ledger, held)
                sent_bytes += bytes_of(message)
            elif message["kind"] == "commit":
                ledger.close(message)
                if not message.get("more"):
                    break
                ledger, held = Ledger(self._expected, self._partial), {}
            link.answer({})
        if left := sorted(self._stray - ledger.seen.keys()):
            raise SyncError(f"it leaves out {some(left)}, which a broken sync overwrote.")

        def receipt() -> Receipt:
            seconds = time.perf_counter() - start
            return Receipt(version, ledger.digests, ledger.bytes, seconds, sent_bytes)

        if self._check is not None:
            self._check(receipt(), dict(held))
        if self._copy is None:
            for name in list(held):
                self._hand_over(name, held.pop(name))
        elif self._callback is not None:
            for name in ledger.seen:  # The callback may keep its array, and a delta changes ours.
                self._hand_over(name, self._copy[name].copy())

        self.version = version
        self._stray.clear()
        self._base_names, self._is_copy_whole = list(ledger.seen), True
        if self._expected is None and not self._partial:
            self._expected = ledger.seen
        return receipt()

    def _take(
        self, link: Incoming, message: Message, ledger: Ledger, held: dict[str, np.ndarray]
    ) -> None:
        name = message["name"]
        whole = message | message["patches"] if "patches" in message else message
        ledger.admit(whole)

        def use(array: np.ndarray, found: str) -> None:
            ledger.match(whole, found)
            is_held = self._hold or self._copy is not None
            (held.__setitem__ if is_held else self._hand_over)(name, array)

        def patch(delta: np.ndarray, found: str) -> None:
            require_digest(message, found)
            array = self._place_for(whole)
            is_patched = array is not None and _core.sync.apply_delta(delta, array)
            found = digest(name, array, threads=self._options.threads) if is_patched else ""
            if array is None or found != whole["digest"]:
                raise SyncError(f"the base of {name} is damaged. Sync again, and it is replaced.")
            use(array, found)

        if whole is message:
            link.lend(message, use, self._place_for(message))
        else:
            link.lend(message, patch, None)

    def _base_digest(self) -> str | None:
        """Of what the arrays hold now, so that damage since the last sync shows too."""
        arrays = self._copy if self._into is None else self._into
        if arrays is None or not self._base_names:
            return None
        threads = self._options.threads
        return digest_of_all(
            {name: digest(name, arrays[name], threads=threads) for name in self._base_names}
        )

    def _hand_over(self, name: str, array: np.ndarray) -> None:
        self._stray.add(name)
        if self._callback is not None:
            self._callback(name, array)

    def _place_for(self, message: Message) -> np.ndarray | None:
        name, shape, dtype = message["name"], tuple(message["shape"]), to_dtype(message["dtype"])
        if self._into is not None:
            self._stray.add(name)  # It is overwritten before its digest is known.
            return _writable(name, self._into[name])
        if self._copy is None:
            return empty(shape, dtype) if self._hold else None
        self._is_copy_whole = False
        old = self._copy.get(name)
        if old is None or (old.shape, old.dtype) != (shape, dtype):
            self._copy[name] = empty(shape, dtype)
        return self._copy[name]

    def _hear(self, link: Incoming, ledger: Ledger) -> Message:
        try:
            return link.hear(self._options.timeout)
        except EOFError:
            what = "went away"
        except TimeoutError:
            what = f"was silent for {self._options.timeout:g} s"
        when = "before its first tensor" if ledger.last is None else f"after {ledger.last}"
        raise SyncError(f"the sender {what} {when}, so the sync is not applied.")
