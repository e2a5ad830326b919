"""Which way Raiden should move weights: by its FFI, through host staging, or by neither.

These functions decide and explain. They neither import Raiden nor read the environment.
"""

from dataclasses import dataclass

from tensorferry.errors import InputError

ON = ("1", "true", "yes")
OFF = ("0", "false", "no")


@dataclass(frozen=True)
class Transport:
    """A choice of transport. `reason` says why, and names any request that was overruled."""

    ffi: bool
    host_stage: bool
    reason: str

    @property
    def mode(self) -> str:
        """Raiden's own name for it: "ffi" or "tcp"."""
        return "ffi" if self.ffi else "tcp"


def resolve_transport(
    *, proxy: bool, use_ffi: str | bool | None, wheel: bool, host_stage: bool | None = None
) -> Transport:
    """Chooses the transport of one side.

    Args:
        proxy: Whether JAX runs under Pathways: `JAX_PLATFORMS` contains "proxy".
        use_ffi: The value of `RAIDEN_USE_FFI`. None or "" is unset.
        wheel: Whether Raiden's FFI module imports.
        host_stage: Whether host staging is requested, declined or, with None, left open.
    """
    asked = _switch(use_ffi)
    wanted = proxy if asked is None else asked
    ffi = wanted and wheel
    if asked is None:
        reason = f"RAIDEN_USE_FFI is unset, which means {'on under' if proxy else 'off without'}"
        reason += " a proxy"
    else:
        reason = f"RAIDEN_USE_FFI is {'on' if asked else 'off'}"
    if wanted:
        reason += ", and the wheel is there" if wheel else ", but Raiden's FFI wheel is missing"

    if ffi:
        staged = False
        staging = "FFI needs none" + (", so the request is overruled" if host_stage else "")
    elif proxy:
        staged = True
        staging = "a proxy has no other way"
        staging += ", so declining it is overruled" if host_stage is False else ""
    else:
        staged = bool(host_stage)
        staging = "it was requested" if staged else "it was not requested"
    return Transport(
        ffi,
        staged,
        f"FFI is {'on' if ffi else 'off'}: {reason}. "
        f"Host staging is {'on' if staged else 'off'}: {staging}.",
    )


def preflight(source: Transport, destination: Transport) -> None:
    """Raises InputError if the two sides would use different modes. Host staging may differ."""
    if source.mode != destination.mode:
        raise InputError(
            f"the source would use {source.mode} and the destination {destination.mode}.\n"
            f"  Source: {source.reason}\n  Destination: {destination.reason}\n"
            "Set RAIDEN_USE_FFI=0 on both, or RAIDEN_USE_FFI=1 with the wheel on both."
        )


def _switch(value: str | bool | None) -> bool | None:
    text = "" if value is None else str(value).strip().lower()
    if text and text not in ON + OFF:
        raise InputError(
            f"RAIDEN_USE_FFI={value} is neither on nor off. Use {', '.join(ON + OFF)}."
        )
    return text in ON if text else None
