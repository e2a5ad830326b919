"""Chooses the transport for an address. Each is imported on first use, since Flight is an extra."""

from types import ModuleType

from tensorferry.errors import InputError
from tensorferry.sync.link import Options


def transport_for(address: str, options: Options) -> ModuleType:
    """The module with the address's `listen` and `dialer`."""
    scheme = address.partition("://")[0]
    if (options.certificate or options.key) and scheme != "grpc+tls":
        raise InputError(f"{address} would not use the certificate. Write grpc+tls://HOST:PORT.")
    if scheme == "shm":
        from tensorferry.sync import shared_memory

        return shared_memory
    if scheme not in ("grpc", "grpc+tls"):
        raise InputError(
            f"'{address}' is not an address. Write shm://NAME on one host, or grpc://HOST:PORT."
        )
    try:
        from tensorferry.sync import flight
    except ImportError as error:
        raise InputError(
            f"{address} needs Arrow Flight ({error}). Install the `flight` extra, which is pyarrow."
        ) from error
    return flight
