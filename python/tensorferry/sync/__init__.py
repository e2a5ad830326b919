"""Sends weights from a trainer to a sampler in another process, and proves that they arrived.

    receiver = Receiver(load_tensor, "shm://sampler")      # in the sampler
    receiver.receive()

    sender = Sender("shm://sampler")                       # in the trainer
    sender.send(tensorferry.rollout.stream(params, ...), version=step)

An address is `shm://NAME` on one host, `tcp://HOST:PORT` or `tcp+tls://HOST:PORT` across hosts, or
`file:///FOLDER` or `gs://BUCKET/FOLDER` where the two ends do not meet.
"""

from tensorferry.errors import SyncError
from tensorferry.sync.digest import digest
from tensorferry.sync.link import Receipt
from tensorferry.sync.raiden import Transport, preflight, resolve_transport
from tensorferry.sync.receiver import Receiver
from tensorferry.sync.sender import Sender

__all__ = [
    "Receipt",
    "Receiver",
    "Sender",
    "SyncError",
    "Transport",
    "digest",
    "preflight",
    "resolve_transport",
]
