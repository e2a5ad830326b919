"""Checks of quantised outputs, and a model in compressed-tensors' int4."""

import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from bench import headers
from bench.qwen3 import BFLOAT16, Bits, Shape, tensors
from bench.stores import HfReader, OrbaxReader
from bench.workspace import BenchError

BLOCK = 128
GROUP = 32
# NumPy would take minutes over every matrix. This is no multiple of the seven in a layer.
SAMPLE = 10
TYPES = {"F8_E4M3": ml_dtypes.float8_e4m3fn, "F32": np.float32, "BF16": BFLOAT16}


def kernels_of(shape: Shape) -> dict[str, tuple[int, ...]]:
    return {n: t.hf_shape for t in tensors(shape) for n in t.hf_names if "_proj." in n}


def fp8_size(shape: Shape) -> int:
    return shape.size - sum(int(np.prod(extents)) for extents in kernels_of(shape).values())


def mapped(folder: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    """safetensors cannot give NumPy an FP8 tensor."""
    for file in folder.glob("*.safetensors"):
        data = np.memmap(file, np.uint8, "r")
        start = 8 + int(data[:8].view(np.uint64)[0])
        for name, entry in json.loads(data[8:start].tobytes()).items():
            if name != "__metadata__":
                first, end = (start + offset for offset in entry["data_offsets"])
                yield name, data[first:end].view(TYPES[entry["dtype"]]).reshape(entry["shape"])


def within_rounding(original: Path, output: Path) -> None:
    source, result = HfReader(original), dict(mapped(output))
    for name in sorted(kernels_of(Shape.read(original)))[::SAMPLE]:
        weight = source.read(name).view(BFLOAT16).astype(np.float32)
        scales = result.get(f"{name}_scale", result.get(f"{name}_scale_inv"))
        if scales is None or result[name].itemsize != 1:
            raise BenchError(f"{name} is not quantised")
        wide = scales.astype(np.float32)
        for axis, extent in enumerate(weight.shape):
            if wide.shape[axis] not in (1, extent):
                wide = wide.repeat(BLOCK, axis).take(np.arange(extent), axis)
        error = np.abs(result[name].astype(np.float32) * wide - weight)
        if np.any(error > 0.071 * np.abs(weight) + wide / 1000):
            raise BenchError(f"{name} is beyond the rounding of FP8")


def int4_listing(shape: Shape) -> headers.Listing:
    kernels = kernels_of(shape)
    listing: headers.Listing = {}
    for name, extents in sorted((n, t.hf_shape) for t in tensors(shape) for n in t.hf_names):
        if name in kernels:
            listing[f"{name}_packed"] = ("I32", (extents[0], extents[1] // 8))
            listing[f"{name}_scale"] = ("BF16", (extents[0], extents[1] // GROUP))
        else:
            listing[name] = ("BF16", extents)
    return listing


def int4_tensor(listing: headers.Listing, name: str) -> NDArray[Any]:
    """The same array whenever it is asked for, so that a check need not read the model."""
    kind, shape = listing[name]
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if kind == "I32":
        return np.frombuffer(random.bytes(4 * int(np.prod(shape))), np.uint8).reshape(shape[0], -1)
    return random.random(shape, np.float32).astype(BFLOAT16)


def write_int4_model(shape: Shape, folder: Path) -> None:
    weights = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": GROUP}
    described = {"quant_method": "compressed-tensors", "format": "pack-quantized"}
    config = shape.config()
    config["quantization_config"] = described | {"config_groups": {"group_0": {"weights": weights}}}
    listing = int4_listing(shape)
    headers.write_hf(folder, listing, config, 4, lambda name: int4_tensor(listing, name).tobytes())


def imported_from_int4(shape: Shape, output: Path) -> None:
    listing, result = int4_listing(shape), OrbaxReader(output)

    def read(name: str) -> Bits:
        packed = int4_tensor(listing, f"{name}_packed")
        codes = np.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1)
        scales = int4_tensor(listing, f"{name}_scale").astype(np.float32).repeat(GROUP, 1)
        return ((codes.astype(np.float32) - 8) * scales).astype(BFLOAT16).view(np.uint16)

    for tensor in tensors(shape):
        is_sampled = "_attention." in tensor.name and tensor.name.endswith("kernel")
        if is_sampled and not np.array_equal(result.read(tensor.name), tensor.to_maxtext(read)):
            raise BenchError(f"{tensor.name} is not what the int4 model holds")
