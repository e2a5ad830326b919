"""MXFP8 against TransformerEngine's vectors and against ml_dtypes."""

import json
import lzma

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from support import DATA
from tensorferry import InputError, mxfp8

FILE = lzma.decompress((DATA / "mxfp8.safetensors.xz").read_bytes())
TENSORS = safetensors.numpy.load(FILE)
HEADER = json.loads(FILE[8 : 8 + int.from_bytes(FILE[:8], "little")])
CASES = json.loads(HEADER["__metadata__"]["cases"])
DTYPES = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}

each_format = pytest.mark.parametrize("format", DTYPES)
each_direction = pytest.mark.parametrize("colwise", [False, True])


def cases(op):
    return pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["op"] == op])


def vector(name):
    tensors = {key.split("/")[2]: v for key, v in TENSORS.items() if key.startswith(f"{name}/")}
    return tensors, {key: CASES[name][key] for key in ("format", "colwise") if key in CASES[name]}


def assert_same_bits(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(found.view(np.uint8), expected.view(np.uint8))


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def test_every_vector_is_of_a_kind_tested_here():
    assert len(CASES) == 13
    assert {case["op"] for case in CASES.values()} == {"swizzle", "quantize", "grouped"}


@cases("swizzle")
def test_swizzle_vectors(name):
    v, options = vector(name)
    for shift in (0, 8, 16, 24):  # The vectors hold int32 indices, so each byte goes on its own.
        plain, swizzled = ((v[key] >> shift).astype(np.uint8) for key in ("plain", "swizzled"))
        assert_same_bits(mxfp8.swizzle_scales(plain, **options), swizzled)
        assert_same_bits(mxfp8.unswizzle_scales(swizzled, plain.shape, **options), plain)


@cases("quantize")
def test_quantize_vectors(name):
    v, options = vector(name)
    data, scales = mxfp8.quantize(v["x"], **options)
    assert_same_bits(scales, v["scale"])
    assert_same_bits(data, v["data"])
    assert_same_bits(mxfp8.dequantize(v["data"], v["scale"], **options), v["dequant"])


@cases("grouped")
def test_grouped_vectors(name):
    v, options = vector(name)
    sizes, shape, colwise = v["group_sizes"], v["x"].shape, options["colwise"]
    data, scales = mxfp8.quantize_grouped(v["x"], sizes, **options)
    assert_same_bits(scales, v["scales"])
    assert_same_bits(data, v["data"])
    assert_same_bits(mxfp8.dequantize_grouped(data, scales, sizes, **options), v["dequant"])
    offsets = mxfp8.grouped_scale_offsets(shape, sizes, colwise=colwise)
    assert offsets.tolist() == v["scale_offsets"].tolist()

    capacity = mxfp8.grouped_scale_capacity(shape, len(sizes), colwise=colwise)
    assert capacity == CASES[name]["allocated_scale_bytes"]
    junk = np.full(capacity, 0xFF, np.uint8)
    junk[np.flatnonzero(scales)] = scales[scales != 0]
    assert_same_bits(mxfp8.dequantize_grouped(data, junk, sizes, **options), v["dequant"])


@each_format
def test_every_element_under_every_scale_decodes_as_ml_dtypes_does(format):
    data = np.tile(np.arange(256, dtype=np.uint8), (256, 1)).view(DTYPES[format])
    scales = np.repeat(np.arange(256, dtype=np.uint8), 8).reshape(256, 8)
    scales = scales.view(ml_dtypes.float8_e8m0fnu)
    with np.errstate(all="ignore"):
        expected = data.astype(np.float32) * scales.astype(np.float32).repeat(32, axis=1)
    np.testing.assert_array_equal(mxfp8.dequantize(data, scales, format=format), expected)


@each_format
def test_every_finite_float16_rounds_as_ml_dtypes_does(format):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = np.random.default_rng(0).permutation(x[np.isfinite(x)]).reshape(-1, 32)
    data, scales = mxfp8.quantize(x, format=format)
    scaled = np.ldexp(x.astype(np.float32), 127 - scales.astype(int))
    assert_same_bits(data, scaled.astype(DTYPES[format]).view(np.uint8))


@each_format
@each_direction
def test_zeros_stay_zeros_and_nan_or_infinity_spoil_their_block_alone(format, colwise):
    x = np.ones((5, 32), np.float32)
    x[0], x[1, 3], x[2, 31], x[3, 0] = 0, np.nan, np.inf, -np.inf
    turned = (lambda a: a.T) if colwise else (lambda a: a)
    data, scales = mxfp8.quantize(turned(x), format=format, colwise=colwise)
    assert scales.ravel()[:4].tolist() == [0, 255, 255, 255]
    assert not turned(data)[0].any() and (turned(data)[1:4] == 0x7F).all()
    x[1:4] = np.nan
    found = mxfp8.dequantize(data, scales, format=format, colwise=colwise)
    np.testing.assert_array_equal(turned(found), x)


@each_format
@each_direction
def test_groups_are_plain_tensors_end_to_end_and_the_rest_is_zeros(format, colwise):
    options = {"format": format, "colwise": colwise}
    sizes = [0, 288, 0, 32, 0] if colwise else [0, 289, 0, 31, 0]
    x = normal(384, 160).astype(ml_dtypes.bfloat16)
    expected = mxfp8.dequantize(*mxfp8.quantize(x.astype(np.float32), **options), **options)
    expected[320:] = 0
    data, scales = mxfp8.quantize_grouped(x, sizes, **options)
    data[320:] = 0xFF
    out = np.ones(x.shape, np.float32)
    assert mxfp8.dequantize_grouped(data, scales, sizes, out=out, **options) is out
    assert_same_bits(out, expected)


@each_direction
def test_a_tensor_without_rows(colwise):
    data, scales = mxfp8.quantize_grouped(normal(0, 64), [0, 0], colwise=colwise)
    assert scales.size == 0
    assert mxfp8.dequantize_grouped(data, scales, [0, 0], colwise=colwise).shape == (0, 64)


GOOD = {"data": np.zeros((64, 32), np.uint8), "scales": np.zeros(1024, np.uint8)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": normal(64, 32)}, "dtype uint8 or float8_e4m3fn, but it has float32"),
        ({"data": GOOD["data"].view(ml_dtypes.float8_e5m2)}, "float8_e4m3fn, but"),
        ({"data": np.zeros(2048, np.uint8)}, "data to have rank 2"),
        ({"data": np.zeros((64, 33), np.uint8)}, "multiple of 32"),
        ({"data": None}, "array of numbers"),
        ({"scales": np.zeros(1023, np.uint8)}, "at least 1024 bytes"),
        ({"scales": np.zeros((32, 32), np.uint8)}, "scales to have rank 1"),
        ({"scales": np.zeros(1024, np.int32)}, "scales to have dtype uint8"),
        ({"group_sizes": [32.0, 32.0]}, "integers"),
        ({"group_sizes": [[32, 32]]}, "rank 1"),
        ({"group_sizes": []}, "at least one group"),
        ({"group_sizes": [96, -32]}, r"sizes\[1\] = -32"),
        ({"group_sizes": [64, 32]}, "at most the 64 rows"),
        ({"group_sizes": [2**63 - 1, 2**63 - 1, 66]}, "at most the 64 rows"),
        ({"group_sizes": np.array([2**64 - 1], np.uint64)}, "64-bit"),
        ({"group_sizes": [31, 33], "colwise": True}, "alignment is 32"),
        ({"format": "e3m4"}, "e4m3 or e5m2"),
        ({"out": normal(32, 32)}, r"shape \[64, 32\]"),
        ({"out": normal(32, 64).T}, "C order"),
        ({"out": np.frombuffer(bytes(8192), np.float32).reshape(64, 32)}, "writable"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_input_to_dequantize_grouped(change, message):
    with pytest.raises(InputError, match=message):
        mxfp8.dequantize_grouped(**GOOD | {"group_sizes": [32, 32]} | change)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mxfp8.quantize(np.zeros((1, 32))), "float32 or bfloat16 or float16"),
        (lambda: mxfp8.quantize(normal(33, 32), colwise=True), "rows to be a multiple of 32"),
        (lambda: mxfp8.dequantize(GOOD["data"], np.zeros((2, 32), np.uint8)), r"shape \[64, 1\]"),
        (lambda: mxfp8.unswizzle_scales(GOOD["scales"], (129, 5)), "at least 2048 bytes"),
        (lambda: mxfp8.unswizzle_scales(GOOD["scales"], (2**62, 2**62)), "impossible shape"),
        (lambda: mxfp8.unswizzle_scales(GOOD["scales"], (4,)), r"\(rows, columns\)"),
        (lambda: mxfp8.grouped_scale_capacity((64, 32), 0), "groups"),
    ],
)
def test_other_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
