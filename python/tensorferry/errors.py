"""What tensorferry raises, and how it passes on notes."""

import sys
import warnings


class Error(Exception):
    """The base of every error of ours."""


class InputError(Error, ValueError):
    """Bad usage or bad input. The message names the file, tensor or setting, and the remedy."""


class DamageError(InputError):
    """Stored bytes are absent or fail their checksum."""


class MachineError(Error, OSError):
    """The environment failed: disk, memory, permissions or the network."""


class SyncError(Error):
    """A weight sync was refused or broke off, so its version is not applied.

    Attributes:
        failed: At the sender, the reason for each address that did not apply it.
    """

    failed: dict[str, str] = {}


class TensorferryWarning(UserWarning):
    """Something that deserves attention but does not stop the work."""


def _pass_on(text: str, is_warning: bool) -> None:
    if not is_warning:
        import logging  # Here, since the command line would pay for it at every start.

        logging.getLogger("tensorferry").info(text)
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tensorferry."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, TensorferryWarning, stacklevel=level)
