"""A checkpoint as its Hugging Face export would be, without writing one."""

import functools
import json
import os
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry import _core, arrays
from tensorferry._arguments import as_path, fill
from tensorferry._names import Names, chosen
from tensorferry.checkpoint import Tensor
from tensorferry.errors import InputError

BATCH_BYTES = 16 * 2**20
# `convert`'s options that say how to write, and not what.
WRITING_OPTIONS = (
    "destination", "to", "shard_size", "tree", "devices", "train_state", "part", "commit",
    "compress", "force", "dry_run",
)  # fmt: skip


class HfView(Mapping[str, Tensor]):
    """Lazy tensors under Hugging Face's names. `tensorferry.open(path, target="hf")` gives one.

    The layers of a scanned weight may share their chunks. `stream`, and a loop over the view that
    reads each tensor in its turn, decode such a chunk once. Any other read decodes it anew.

    Attributes:
        path: What was opened.
        step: The training step, where the path shows one.
        config: The export's config.json.
    """

    def __init__(self, path: str | os.PathLike[str], **options: Any) -> None:
        if given := [name for name in WRITING_OPTIONS if options.get(name)]:
            raise InputError(f"{given[0]}= is for `convert`, and a view writes nothing.")
        arguments = fill(_core.commands.ConvertArguments(), options, path=as_path(path))
        self._export = _core.view.Export(arguments)
        self.path: str = self._export.path()
        self.step: Any = self._export.step()
        self.config: dict[str, Any] = json.loads(self._export.config())
        reader = _Reader(self._export)
        self._reader = reader
        self._tensors = {
            reader.names[number]: Tensor(_Exported(reader, number), None)
            for group in reader.groups
            for number in group
        }

    @functools.cached_property
    def files(self) -> dict[str, bytes]:
        """The export's files other than weights, by name: config.json and the tokenizer's."""
        return {"config.json": self._export.config().encode(), **self._export.files()}

    def save_files(self, folder: str | os.PathLike[str]) -> None:
        """Writes `files` into a local folder, from which transformers can load the tokenizer."""
        for name, content in self.files.items():
            file = Path(folder, name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)

    def stream(self, names: Names | None = None) -> Iterator[tuple[str, np.ndarray]]:
        """Yields (name, array) in the order that reads fastest, within the view's `memory`.

        `names` is a name, a pattern with `*`, a list of those, or a function of the name.
        """
        return self._reader.stream(chosen(self._reader.names, names), is_ordered=False)

    def to_transformers(self, **options: Any) -> Any:
        """Loads a transformers model. The options are those of its `from_pretrained`."""
        import transformers

        config = transformers.CONFIG_MAPPING[self.config["model_type"]].from_dict(self.config)
        model_class = getattr(transformers, self.config["architectures"][0])
        weights = {name: arrays.to_torch(array) for name, array in self.stream()}
        model, outcome = model_class.from_pretrained(
            None, config=config, state_dict=weights, output_loading_info=True, **options
        )
        if missing := sorted(outcome["missing_keys"]):
            raise InputError(
                f"{model_class.__name__} of transformers {transformers.__version__} also needs "
                f"{missing[0]}, which {self.path} does not give. Check the version of transformers."
            )
        if generation := self.files.get("generation_config.json"):
            model.generation_config = transformers.GenerationConfig.from_dict(
                json.loads(generation)
            )
        return model

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        try:
            for group in self._reader.groups:
                for place, number in enumerate(group):
                    self._reader.turn_to(group, place)
                    yield self._reader.names[number]
        finally:
            self._reader.turn_to((), 0)

    def __len__(self) -> int:
        return len(self._tensors)

    def __enter__(self) -> "HfView":
        return self

    def __exit__(self, *exception: object) -> None:
        """There is nothing to close: a file is open only while it is read."""

    def __repr__(self) -> str:
        return f"<HfView of {self.path}: {self.config['model_type']}, {len(self)} tensors>"


class _Reader:
    """Reads a view's tensors, and keeps a stream open while a loop is within one group of them."""

    def __init__(self, export: "_core.view.Export") -> None:
        self.export = export
        self.specs = export.tensors()
        self.names: list[str] = [name for name, _, _ in self.specs]
        self.groups: list[tuple[int, ...]] = export.groups()
        self.lock = threading.Lock()
        self.group: tuple[int, ...] = ()
        self.place = 0
        self.ahead: Iterator[tuple[str, np.ndarray]] | None = None
        self.next_place = 0  # Of what `ahead` yields next.

    def stream(self, numbers: list[int], is_ordered: bool) -> Iterator[tuple[str, np.ndarray]]:
        wanted = {self.names[number] for number in numbers}
        reading = self.export.read(numbers, is_ordered)
        while batch := reading.next(BATCH_BYTES):
            batch = [pair for pair in reversed(batch) if pair[0] in wanted]
            while batch:
                yield batch.pop()  # What the caller lets go of is used again.

    def turn_to(self, group: tuple[int, ...], place: int) -> None:
        with self.lock:
            if group is not self.group or place != self.next_place:
                self.ahead = None
            self.group, self.place = group, place

    def read_in_turn(self, number: int) -> np.ndarray | None:
        """None unless a loop has just come to this tensor."""
        with self.lock:
            if self.group[self.place : self.place + 1] != (number,):
                return None
            ahead, self.ahead = self.ahead, None
            if ahead is None or self.next_place != self.place:
                ahead = self.stream(list(self.group[self.place :]), is_ordered=True)
            _, array = next(ahead)
            self.ahead, self.next_place = ahead, self.place + 1
            return array


class _Exported:
    """What a `Tensor` reads from."""

    def __init__(self, reader: _Reader, number: int) -> None:
        self.reader, self.number = reader, number
        self.name, self.shape, self.dtype = reader.specs[number]

    def read(self, ranges: list[tuple[int, int]], threads: None) -> np.ndarray:
        shape = tuple(stop - start for start, stop in ranges)
        if 0 in shape:
            return arrays.empty(shape, self.dtype)
        if shape == self.shape and (whole := self.reader.read_in_turn(self.number)) is not None:
            return whole
        origin, region = self.reader.export.read_part(self.number, ranges)
        within = (slice(a - at, b - at) for at, (a, b) in zip(origin, ranges, strict=True))
        return region[(*within, ...)]
