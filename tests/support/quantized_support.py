"""FP8 and MXFP4, worked out in NumPy."""

import ml_dtypes
import numpy as np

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
