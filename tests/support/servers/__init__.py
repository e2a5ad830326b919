"""Loopback stand-ins for Cloud Storage, Google's token servers and the Hub."""

from .bucket import crc32c
from .files import files_in, write_files
from .google import google_cloud
from .hub import hugging_face
from .loopback import HANG_UP, Reply, as_json, error

__all__ = [
    "HANG_UP",
    "Reply",
    "as_json",
    "crc32c",
    "error",
    "files_in",
    "google_cloud",
    "hugging_face",
    "write_files",
]
