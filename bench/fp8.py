"""A random FP8 model with block scales, and what it must dequantise to."""

import zlib
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from bench import headers
from bench.qwen3 import BFLOAT16, Bits, Shape, tensors
from bench.stores import OrbaxReader
from bench.workspace import BenchError

VALUES = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(np.float32)


def listing_of(shape: Shape) -> headers.Listing:
    shapes = {name: tensor.hf_shape for tensor in tensors(shape) for name in tensor.hf_names}
    listing: headers.Listing = {}
    for name, extents in sorted(shapes.items()):
        listing |= headers.as_fp8(name, extents) if "_proj" in name else {name: ("BF16", extents)}
    return listing


def stored(listing: headers.Listing, name: str) -> NDArray[Any]:
    """The same array whenever it is asked for, so that a check need not read the model."""
    kind, shape = listing[name]
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if kind == "F8_E4M3":
        codes = np.frombuffer(random.bytes(int(np.prod(shape))), np.uint8).reshape(shape)
        return codes & np.uint8(0xBF)  # No NaN.
    values = random.random(shape, np.float32)
    return values if kind == "F32" else values.astype(BFLOAT16)


def write_model(shape: Shape, folder: Path) -> None:
    listing, config = listing_of(shape), shape.config() | headers.FP8_CONFIG
    headers.write_hf(folder, listing, config, 4, lambda name: stored(listing, name).tobytes())


def dequantised(listing: headers.Listing, name: str) -> Bits:
    values = stored(listing, name)
    if values.dtype == np.uint8:
        rows, columns = values.shape
        scales = stored(listing, f"{name}_scale_inv").repeat(headers.BLOCK, 1)
        values = VALUES[values] * scales.repeat(headers.BLOCK, 0)[:rows, :columns]
    return values.astype(BFLOAT16).view(np.uint16)


def imported(shape: Shape, output: Path) -> None:
    result, read = OrbaxReader(output), partial(dequantised, listing_of(shape))
    for tensor in tensors(shape):
        if not np.array_equal(result.read(tensor.name), tensor.to_maxtext(read)):
            raise BenchError(f"{tensor.name} is not what the FP8 model holds")
