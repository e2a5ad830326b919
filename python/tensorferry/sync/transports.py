"""Chooses the transport for an address. Each is imported on first use."""

import importlib
from types import ModuleType

from tensorferry.errors import InputError
from tensorferry.sync.link import Options

# The grpc schemes are release 0.1.0's names for the links between hosts.
TLS_SCHEMES = ("tcp+tls", "grpc+tls")
FOLDER_SCHEMES = ("file", "gs")
MODULES = {
    "shm": "shared_memory",
    **dict.fromkeys(("tcp", "grpc", *TLS_SCHEMES), "tcp"),
    **dict.fromkeys(FOLDER_SCHEMES, "folder"),
}


def is_folder(address: object) -> bool:
    """Whether syncs are stored there, in a folder or a bucket, for any number of receivers."""
    scheme, separator, _ = str(address).partition("://")
    return bool(separator) and scheme in FOLDER_SCHEMES


def transport_for(address: str, options: Options) -> ModuleType:
    """The module with the address's `listen` and `dialer`."""
    scheme, separator, _ = str(address).partition("://")
    if scheme not in MODULES or not separator:
        raise InputError(
            f"'{address}' is not an address. Write shm://NAME on one host, tcp://HOST:PORT across "
            "hosts, or file:///FOLDER or gs://BUCKET/FOLDER."
        )
    if (options.certificate or options.key) and scheme not in TLS_SCHEMES:
        raise InputError(
            f"{address} would not use the certificate. Write tcp+tls://HOST:PORT, or its other "
            "name, grpc+tls://HOST:PORT."
        )
    return importlib.import_module(f"tensorferry.sync.{MODULES[scheme]}")
