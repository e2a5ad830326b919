"""Across hosts: each sync is one TCP connection, in the clear or under TLS."""

import contextlib
import ipaddress
import queue
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

import numpy as np

from tensorferry import _core
from tensorferry.errors import InputError, MachineError, SyncError
from tensorferry.sync.forks import keep_from_children
from tensorferry.sync.framing import TensorReader, read_message, write_message, write_tensor
from tensorferry.sync.link import WRONG_TOKEN, Message, Options, Outgoing, Use, has_hung_up
from tensorferry.sync.transports import TLS_SCHEMES

GREETING_SECONDS = 10
LINGER_SECONDS = 1
MOST_GREETINGS = 64  # At once, each on a thread of its own.


def parse(address: str) -> tuple[str, str, int]:
    """The scheme, host and port. With no host, it is loopback."""
    try:
        parts = urlsplit(address)
        return parts.scheme, parts.hostname or "127.0.0.1", parts.port or 0
    except ValueError as error:
        raise InputError(f"{address}: {error}. Write tcp://HOST:PORT.") from None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@contextlib.contextmanager
def usable_pem(address: str) -> Iterator[None]:
    try:
        yield
    except (ssl.SSLError, ValueError, TypeError) as error:
        raise InputError(
            f"the certificate or key for {address} cannot be used ({type(error).__name__}). Give "
            "the bytes of a matching pair in PEM, without a password."
        ) from None


class Connection:
    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        keep_from_children(self)

    def leave_to_parent(self) -> None:
        self.socket.close()

    def fill(self, target: memoryview) -> None:
        while target:
            try:
                count = self.socket.recv_into(target)
            except TimeoutError:
                raise
            except OSError:
                count = 0
            if count == 0:
                raise EOFError
            target = target[count:]

    def say(self, message: Message) -> None:
        """If the other end has gone, the next read says so."""
        with contextlib.suppress(OSError):
            write_message(self.socket.sendall, message)

    def close_gently(self) -> None:
        """Closing with bytes unread resets the connection, and could lose the last answer."""
        deadline = time.monotonic() + LINGER_SECONDS
        with self.socket, contextlib.suppress(OSError):
            self.socket.settimeout(LINGER_SECONDS)
            while self.socket.recv(2**16) and time.monotonic() < deadline:
                pass


class TcpDialer:
    def __init__(self, address: str, options: Options) -> None:
        scheme, self.host, self.port = parse(address)
        if self.port == 0:
            raise InputError(f"{address} has no port. Give the receiver's `address`.")
        self.options = options
        self.tls: ssl.SSLContext | None = None
        if scheme in TLS_SCHEMES:
            with usable_pem(address):
                trusted = options.certificate.decode() if options.certificate else None
                self.tls = ssl.create_default_context(cadata=trusted)

    def dial(self) -> Outgoing:
        with contextlib.ExitStack() as on_failure:
            try:
                plain = socket.create_connection((self.host, self.port), GREETING_SECONDS)
                connection = Connection(plain)
                on_failure.callback(lambda: connection.socket.close())
                if self.tls is not None:
                    connection.socket = self.tls.wrap_socket(plain, server_hostname=self.host)
                connection.socket.settimeout(self.options.timeout)
                writer = TcpWriter(connection)
                writer.ask({"credential": self.options.credential})
            except ssl.SSLCertVerificationError as error:
                raise SyncError(
                    f"the certificate of {self.host} is not trusted ({error.verify_message}). Give "
                    "the receiver's as `certificate`, and use a host name that it has."
                ) from None
            except EOFError:
                raise ConnectionError("it hung up, as it does if only one end uses TLS") from None
            except OSError as error:
                raise ConnectionError(error.strerror or str(error)) from None
            on_failure.pop_all()
            return writer

    def close(self) -> None:
        pass


class TcpWriter(Outgoing):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self.connection = connection

    def say(self, message: Message) -> None:
        self.connection.say(message)

    def say_tensor(self, message: Message, array: np.ndarray) -> None:
        self.wait_while(lambda: False)
        self.unanswered.append(range(0))
        try:
            write_tensor(self.connection.socket.sendall, message, array)
        except TimeoutError:
            raise
        except OSError:
            self.wait_while(lambda: True)  # The receiver's last words say why.
            raise EOFError from None

    def hear(self) -> Message:
        return read_message(self.connection.fill)

    def close(self, succeeded: bool) -> None:
        self.connection.socket.close()


class TcpReader:
    def __init__(self, connection: Connection, tensors: TensorReader) -> None:
        self.connection, self.tensors = connection, tensors

    def hear(self, timeout: float) -> Message:
        self.connection.socket.settimeout(timeout)
        return read_message(self.connection.fill)

    def lend(self, message: Message, use: Use, into: np.ndarray | None) -> None:
        self.tensors.lend(self.connection.fill, message, use, into)

    def answer(self, message: Message) -> None:
        self.connection.say(message)

    def close(self) -> None:
        threading.Thread(target=self.connection.close_gently, daemon=True).start()


def server_context(address: str, options: Options) -> ssl.SSLContext:
    if not (options.certificate and options.key):
        raise InputError(f"{address} needs `certificate` and `key`, both in PEM.")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    # OpenSSL wants a file, and the key must not reach a disk.
    with open(_core.sync.memory_file(), "wb", 0) as file, usable_pem(address):
        file.write(options.certificate + b"\n" + options.key)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password=b"")
    return context


class TcpListener:
    """Greets senders on threads of its own, so that a wrong token never reaches `receive`."""

    def __init__(self, address: str, options: Options) -> None:
        scheme, host, port = parse(address)
        if options.token is None and not is_loopback(host):
            raise InputError(
                f"other hosts can reach {address}, so it needs a token. Give both ends the same "
                "one, such as `secrets.token_hex()`."
            )
        self.options = options
        self.tls = server_context(address, options) if scheme in TLS_SCHEMES else None
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self.socket = socket.create_server(
                (host, port), family=family, dualstack_ipv6=host == "::"
            )
        except OSError as error:
            raise MachineError(
                f"cannot listen at {address} ({error.strerror}). Choose a free port of this host."
            ) from None
        named = f"[{host}]" if ":" in host else host
        self.address = f"{scheme}://{named}:{self.socket.getsockname()[1]}"
        self.waiting: queue.Queue[TcpReader | None] = queue.Queue()
        self.tensors = TensorReader()
        self.greetings = threading.Semaphore(MOST_GREETINGS)
        self.is_open = True
        keep_from_children(self)
        self.serving = threading.Thread(target=self.serve, daemon=True)
        self.serving.start()

    def leave_to_parent(self) -> None:
        self.socket.close()

    def serve(self) -> None:
        while self.is_open:
            try:
                connection = Connection(self.socket.accept()[0])
            except OSError:
                time.sleep(0.01)  # It was closed, or the process has no descriptor to spare.
                continue
            if self.greetings.acquire(blocking=False):
                threading.Thread(target=self.greet, args=[connection], daemon=True).start()
            else:
                connection.socket.close()

    def greet(self, connection: Connection) -> None:
        try:
            connection.socket.settimeout(GREETING_SECONDS)
            if self.tls is not None:
                connection.socket = self.tls.wrap_socket(connection.socket, server_side=True)
            is_admitted = self.options.admits(read_message(connection.fill)["credential"])
        except (EOFError, OSError, SyncError, ValueError, LookupError, TypeError, AttributeError):
            return connection.socket.close()
        finally:
            self.greetings.release()
        connection.say({} if is_admitted else {"error": WRONG_TOKEN})
        if not is_admitted:
            return connection.close_gently()
        self.waiting.put(TcpReader(connection, self.tensors))
        if not self.is_open:
            self.turn_away()

    def accept(self, timeout: float | None) -> TcpReader:
        start = time.monotonic()
        while True:
            left = None if timeout is None else max(timeout - (time.monotonic() - start), 0)
            try:
                reader = self.waiting.get(timeout=left)
            except queue.Empty:
                raise TimeoutError from None
            if reader is None:
                raise EOFError
            if not has_hung_up(reader.connection.socket):
                return reader
            reader.connection.socket.close()

    def turn_away(self) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                if reader := self.waiting.get_nowait():
                    reader.answer({"error": "it has closed."})
                    reader.close()
        self.waiting.put(None)

    def close(self) -> None:
        self.is_open = False
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # Wakes the thread that is in `accept`.
        self.serving.join()
        self.socket.close()
        self.tensors.spare = None
        self.turn_away()


listen = TcpListener
dialer = TcpDialer
