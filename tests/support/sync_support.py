"""Both ends of a sync in one process."""

from concurrent.futures import ThreadPoolExecutor

from tensorferry.sync import Sender, SyncError


def sync(receiver, tensors, version, sender=None, **options):
    """Both ends' receipts. If the receiver refuses, the sender must hear of it too."""
    sender = sender or Sender(receiver.address, timeout=60, **options)
    with ThreadPoolExecutor(1) as trainer:
        sent = trainer.submit(sender.send, tensors, version=version)
        try:
            received = receiver.receive(60)
        except SyncError as error:
            assert str(error) in str(sent.exception())
            raise
        return sent.result(), received


def copying_to(model):
    return lambda name, array: model.update({name: array.copy()})
