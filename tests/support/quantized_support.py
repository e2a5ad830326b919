"""FP8 and MXFP4, worked out in NumPy."""

import ml_dtypes
import numpy as np
from support import raw_tensors

FP8 = ml_dtypes.float8_e4m3fn


def fp8_config(block=(128, 128)):
    return {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": block}


def spread(scales, shape, block):
    rows, columns = shape[-2:]
    wide = scales.astype(np.float32).repeat(block[0], -2).repeat(block[1], -1)
    return wide[..., :rows, :columns]


def to_fp8(tensors, block=(128, 128), keep=(), scale_type=np.float32):
    """The stored tensors, and their exact float32 values. Scales differ from block to block."""
    random = np.random.default_rng(1)
    stored, exact = dict(tensors), {k: v.astype(np.float32) for k, v in tensors.items()}
    for name, weight in tensors.items():
        if "proj" not in name or "bias" in name or any(part in name for part in keep):
            continue
        grid = [
            *weight.shape[:-2],
            *(-(-n // b) for n, b in zip(weight.shape[-2:], block, strict=True)),
        ]
        scales = (np.abs(exact[name]).max() / 448 * random.uniform(1.1, 4, grid)).astype(scale_type)
        wide = spread(scales, weight.shape, block)
        stored[name], stored[name + "_scale_inv"] = (exact[name] / wide).astype(FP8), scales
        exact[name] = stored[name].astype(np.float32) * wide
    return stored, exact


def random_mxfp4(shape, seed=0):
    """Blocks and scales for a weight of [..., inputs, outputs]."""
    random = np.random.default_rng(seed)
    groups = (*shape[:-2], shape[-1], shape[-2] // 32)
    return (
        random.integers(0, 256, (*groups, 16), np.uint8),
        random.integers(119, 124, groups, np.uint8),
    )


def from_mxfp4(blocks, scales):
    halves = np.stack([blocks & 15, blocks >> 4], -1).reshape(*scales.shape, 32)
    values = halves.view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    values *= np.exp2(scales.astype(np.float32) - 127)[..., None]
    return np.ascontiguousarray(values.reshape(*scales.shape[:-1], -1).swapaxes(-1, -2))


def stored_tensors(folder):
    """With their stored types, which safetensors cannot give NumPy for FP8."""
    types = {"F8_E4M3": FP8, "BF16": ml_dtypes.bfloat16, "F16": np.float16, "F32": np.float32}
    files = [folder] if folder.is_file() else sorted(folder.glob("*.safetensors"))
    return {
        name: np.frombuffer(data, types[dtype]).reshape(shape).copy()
        for file in files
        for name, (dtype, shape, data) in raw_tensors(file).items()
    }


def quantized(weight, block, scale_type=np.float32):
    """Codes and scales, for blocks of any rank."""
    values = weight.astype(np.float32)
    largest = np.abs(values)
    for axis, size in enumerate(block):
        largest = np.maximum.reduceat(largest, np.arange(0, values.shape[axis], size), axis)
    scales = np.where(largest == 0, 1, largest / np.float32(448))
    scales = np.maximum(scales, ml_dtypes.finfo(scale_type).tiny).astype(scale_type)
    wide = scales.astype(np.float32)[
        np.ix_(*(np.arange(n) // size for n, size in zip(values.shape, block, strict=True)))
    ]
    return (values / wide).clip(-448, 448).astype(FP8), scales


def quantized_model(tensors, scheme, leaving=()):
    """What --quantize should make of a Hugging Face model."""
    stored = dict(tensors)
    for name, weight in tensors.items():
        is_projection = name.endswith("_proj.weight") and ".layers." in name
        if not is_projection or any(part in name for part in leaving):
            continue
        if scheme == "fp8":
            stored[name], stored[f"{name}_scale_inv"] = quantized(weight, (128, 128))
        else:
            block = (1, weight.shape[1])
            stored[name], stored[f"{name}_scale"] = quantized(weight, block, weight.dtype)
    return stored
