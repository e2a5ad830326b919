"""Compares a converter's output with the original model, bit for bit."""

from pathlib import Path

import numpy as np

from bench.contents import TRAIN_STATE, WEIGHTS
from bench.qwen3 import Shape, scaled, tensors
from bench.stores import HfReader, OrbaxReader
from bench.workspace import BenchError


def same_names(found: set[str], expected: set[str]) -> None:
    if found != expected:
        raise BenchError(f"missing {sorted(expected - found)}, extra {sorted(found - expected)}")


def imported(original: Path, output: Path, scanned: bool = True) -> None:
    source, result = HfReader(original), OrbaxReader(output)
    expected = tensors(Shape.read(original), scanned)
    same_names(
        {key.split("/")[0] for key in result.weight_keys()}, {tensor.name for tensor in expected}
    )
    for tensor in expected:
        if not np.array_equal(result.read(tensor.name), tensor.to_maxtext(source.read)):
            raise BenchError(f"{tensor.name} differs from {original}")


def carried(original: Path, output: Path, scanned: bool = True) -> None:
    source, result = HfReader(original), OrbaxReader(output)
    for tensor in tensors(Shape.read(original), scanned):
        bits = tensor.to_maxtext(source.read)
        for root, doublings in TRAIN_STATE.items():
            name = tensor.name.replace(WEIGHTS, root, 1)
            if not np.array_equal(result.read(name), scaled(bits, doublings)):
                raise BenchError(f"{name} does not follow from {original}")


def exported(original: Path, output: Path) -> None:
    source, result = HfReader(original), HfReader(output)
    if Shape.read(output) != Shape.read(original):
        raise BenchError(f"config.json says {Shape.read(output)}, not {Shape.read(original)}")
    same_names(set(result.files), set(source.files))
    for name in source.files:
        if not np.array_equal(result.read(name), source.read(name)):
            raise BenchError(f"{name} differs from {original}")


def rearranged(original: Path, output: Path) -> None:
    """Whatever the layout, the bits add up to the same. The rollout suite checks their places."""

    def total(folder: Path) -> int:
        reader = HfReader(folder)
        return sum(int(reader.read(name).sum(dtype=np.uint64)) for name in reader.files)

    if total(output) != total(original):
        raise BenchError(f"it does not hold the values of {original}")


def written(size: int, output: Path) -> None:
    """A floor is one only if it wrote as many bytes as the model has."""
    found = sum(path.stat().st_size for path in output.iterdir())
    if found < size:
        raise BenchError(f"{found} bytes were written, not {size}")
