"""Chooses tensors by their names."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from tensorferry.errors import InputError

Names = str | Iterable[str] | Callable[[str], object]


def chosen(all_names: list[str], names: Names | None) -> list[int]:
    """The places of those that a function accepts, or that match one of the patterns."""
    if names is None:
        return list(range(len(all_names)))
    if callable(names):
        places = {place for place, name in enumerate(all_names) if names(name)}
    else:
        places = set()
        by_name = {name: place for place, name in enumerate(all_names)}
        for pattern in [names] if isinstance(names, str) else names:
            if pattern in by_name:
                places.add(by_name[pattern])
            elif found := {by_name[name] for name in all_names if fnmatchcase(name, pattern)}:
                places |= found
            else:
                raise InputError(
                    f"no tensor matches {pattern!r}. Give a whole name such as {all_names[-1]}, in "
                    "which * stands for any text."
                )
    if not places:
        raise InputError(f"`names` chooses no tensor. They have names such as {all_names[-1]}.")
    return sorted(places)
