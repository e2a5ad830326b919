"""Puts a call's Python values into the library's struct of arguments, which checks them."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from tensorferry.errors import InputError

Path = str | os.PathLike[str]
Progress = Callable[[int, int], object]
Overrides = Mapping[str, Any]
Arguments = TypeVar("Arguments")

# Every function has always taken these, also where they have nothing to do.
ALWAYS_TAKEN = ("json", "progress")
# A switch may come as text, from a templated Airflow task for one.
SWITCH_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}


def fill(arguments: Arguments, options: Mapping[str, Any], **named: Any) -> Arguments:
    """`options` are those that the function's signature does not name. None and False are unset."""
    for name, value in (*options.items(), *named.items()):
        if value is None or value is False:
            continue
        if name == "overrides":
            name, value = "settings", list(setting_words(as_settings(value)))
        elif name == "settings" or name.startswith("_") or not hasattr(arguments, name):
            if name in ALWAYS_TAKEN:
                continue
            raise InputError(f"{name} is not an option of this function.{hint(name, arguments)}")
        elif isinstance(getattr(arguments, name), bool):
            value = as_switch(name, value)
        elif name != "progress":
            value = as_text(name, value)
        setattr(arguments, name, value)
    return arguments


def hint(name: str, arguments: object) -> str:
    import difflib

    close = difflib.get_close_matches(name, {*dir(arguments), "overrides"} - {"settings"}, n=1)
    return f" Did you mean {close[0]}?" if close else " A MaxText setting goes in `overrides`."


def as_path(path: Path | None) -> str | None:
    return None if path is None else os.path.expanduser(os.fsdecode(path))


def as_switch(name: str, value: Any) -> bool:
    if str(value).lower() not in SWITCH_WORDS:
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return SWITCH_WORDS[str(value).lower()]


def as_text(name: str, value: Any) -> str:
    if isinstance(value, os.PathLike | bytes):
        value = os.fsdecode(value)
    elif hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    if name == "dtype" and not isinstance(value, str):
        from tensorferry.arrays import to_dtype

        value = to_dtype(value).name
    elif isinstance(value, Iterable) and not isinstance(value, str):
        value = ",".join(map(str, value))
    if value == "":
        raise InputError(f"{name} is empty. Give a value, or leave it out.")
    return str(value)


def as_settings(overrides: Any) -> Overrides:
    if not isinstance(overrides, Mapping | None):
        raise InputError("overrides must be a dict of settings, such as {'scan_layers': False}.")
    return overrides or {}


def setting_words(settings: Overrides, prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from setting_words(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={setting_text(key, value)}"


def setting_text(key: str, value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if key.endswith("dtype") and value is not None:
        from tensorferry.arrays import to_dtype

        return to_dtype(value).name
    try:
        return json.dumps(value, default=lambda number: number.tolist())
    except AttributeError:
        raise InputError(f"{key} is {value!r}. Give text, a number or a list.") from None
