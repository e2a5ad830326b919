"""`numpy_jobs JOB PATH...`: what a careful user would write with TensorStore and NumPy.

It imports no JAX, works on a tensor per core, reads each stacked array once, and writes chunks
as tensorferry does by default: uncompressed, with a checksum.
"""

import json
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorstore as ts
from safetensors.numpy import save_file

from bench.qwen3 import BFLOAT16, Shape, Tensor, tensors
from bench.stores import HfReader, OrbaxReader, open_store
from bench.workspace import CORES

BFLOAT16_EXPONENT = 0x7F80


def import_model(source: Path, output: Path) -> None:
    reader, store = HfReader(source), open_store(output)
    wanted = tensors(Shape.read(source))

    def write(tensor: Tensor) -> None:
        rows, *rest = tensor.shape
        chunk = [-(-rows // 16), *rest]
        metadata = {
            "shape": tensor.shape,
            "data_type": "bfloat16",
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
            "codecs": ["bytes", "crc32c"],
        }
        spec = {"driver": "zarr3", "metadata": metadata, "store_data_equal_to_fill_value": True}
        array = ts.open(spec, kvstore=store / f"{tensor.name}/", create=True).result()
        values = tensor.to_maxtext(reader.read).view(BFLOAT16)
        array.write(values, can_reference_source_data_indefinitely=True).result()

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(write, wanted))

    paths = [tuple(tensor.name.split(".")) for tensor in wanted]
    tree = {
        str(path): {
            "key_metadata": [{"key": key, "key_type": 2} for key in path],
            "value_metadata": {"value_type": "np.ndarray", "skip_deserialize": False},
        }
        for path in paths
    }
    metadata = {"tree_metadata": tree, "use_ocdbt": True, "use_zarr3": True}
    (output / "0/items/_METADATA").write_text(json.dumps(metadata))


def export_model(source: Path, output: Path, like: Path) -> None:
    """`like` is a folder with the config.json. Each array becomes a file, to bound the memory."""
    reader = OrbaxReader(source)

    def write(tensor: Tensor) -> dict[str, str]:
        file = f"{tensor.name}.safetensors"
        parts = tensor.to_hf(reader.read(tensor.name))
        arrays = {name: bits.view(BFLOAT16) for name, bits in parts}
        save_file(arrays, output / file, metadata={"format": "pt"})
        return dict.fromkeys(arrays, file)

    output.mkdir()
    with ThreadPoolExecutor(CORES) as pool:
        parts = list(pool.map(write, tensors(Shape.read(like))))
    index = {"weight_map": {name: file for part in parts for name, file in part.items()}}
    (output / "model.safetensors.index.json").write_text(json.dumps(index))
    shutil.copy(like / "config.json", output)


def check_values(source: Path, like: Path) -> None:
    """Looks only for values that are not finite, which is less than `values` does."""
    reader = OrbaxReader(source)

    def is_finite(tensor: Tensor) -> bool:
        bits = reader.read(tensor.name)
        return bool(np.bitwise_and(bits, BFLOAT16_EXPONENT, out=bits).max() < BFLOAT16_EXPONENT)

    require_of_all(is_finite, like)


def compare(source: Path, reference: Path) -> None:
    ours, theirs = OrbaxReader(source), HfReader(reference)

    def is_equal(tensor: Tensor) -> bool:
        # One matrix at a time, since a second copy of a stack would double the memory.
        parts = tensor.to_hf(ours.read(tensor.name))
        return all(np.array_equal(bits, theirs.read(name)) for name, bits in parts)

    require_of_all(is_equal, reference)


def require_of_all(holds: Callable[[Tensor], bool], like: Path) -> None:
    with ThreadPoolExecutor(CORES) as pool:
        if not all(pool.map(holds, tensors(Shape.read(like)))):
            sys.exit("a tensor fails the check")


JOBS: dict[str, Callable[..., None]] = {
    "import": import_model,
    "export": export_model,
    "values": check_values,
    "compare": compare,
}

if __name__ == "__main__":
    JOBS[sys.argv[1]](*map(Path, sys.argv[2:]))
