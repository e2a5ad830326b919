"""Reads both formats through their own libraries."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts
from safetensors import safe_open

from bench.qwen3 import Bits


class HfReader:
    """The bfloat16 tensors of a model folder."""

    def __init__(self, folder: Path) -> None:
        self.files: dict[str, Any] = {}
        for path in folder.glob("*.safetensors"):
            file: Any = safe_open(path, "numpy")
            self.files |= dict.fromkeys(file.keys(), file)

    def read(self, name: str) -> Bits:
        return as_bits(self.files[name].get_tensor(name), name)


class OrbaxReader:
    """The bfloat16 arrays of the checkpoint at one step of a run, stored as zarr3 in OCDBT."""

    def __init__(self, root: Path, step: int = 0) -> None:
        self.store = open_store(root, step)

    def keys_below(self, *roots: str) -> list[str]:
        keys = (key.decode() for key in self.store.list().result())
        return [key for key in keys if key.startswith(roots)]

    def weight_keys(self) -> list[str]:
        return self.keys_below("params.")

    def read(self, name: str) -> Bits:
        array = ts.open({"driver": "zarr3"}, kvstore=self.store / f"{name}/").result()
        return as_bits(array.read().result(), name)


def open_store(root: Path, step: int = 0) -> ts.KvStore:
    base = {"driver": "file", "path": f"{root.resolve()}/{step}/items/"}
    return ts.KvStore.open({"driver": "ocdbt", "base": base}).result()


def as_bits(array: Any, name: str) -> Bits:
    if array.dtype.name != "bfloat16":
        raise TypeError(f"{name} is {array.dtype}, not bfloat16")
    bits: Bits = array.view(np.uint16)
    return bits
