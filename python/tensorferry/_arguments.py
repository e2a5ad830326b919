"""Spells a call as a command line, so that both are read and checked by the same code."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tensorferry import _core
from tensorferry.errors import InputError

Path = str | os.PathLike[str]
Progress = Callable[[int, int], object]
Overrides = Mapping[str, Any]


def run(command: str, paths: Iterable[Path], options: Mapping[str, Any]) -> str:
    """Of the options, `config`, `overrides` and `progress` are no flags."""
    flags = dict(options)
    config, overrides, progress = (flags.pop(k, None) for k in ("config", "overrides", "progress"))
    words = [*command.split(), *map(path_word, paths)]
    words += [] if config is None else [path_word(config)]
    words += setting_words(as_settings(overrides))
    words += [flag_word(k, v) for k, v in flags.items() if v is not None and v is not False]
    return _core.commands.run(words, progress)


def run_json(command: str, paths: Iterable[Path], options: Mapping[str, Any]) -> Any:
    return json.loads(run(command, paths, {**options, "json": True}))


def path_word(path: Path) -> str:
    """A relative path could pass for a flag or a setting."""
    text = os.fsdecode(path)
    return text if not text or "://" in text else os.path.join(".", os.path.expanduser(text))


def flag_word(name: str, value: Any) -> str:
    flag = "--" + name.replace("_", "-")
    if value is True:
        return flag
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
    return f"{flag}={value}"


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
