"""What a careful user would write for Qwen3 with TensorStore, NumPy and safetensors.

It imports no JAX, works on a tensor per core, reads each stacked array once, and writes chunks
as tensorferry does by default: uncompressed, with a checksum.
"""

import argparse
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tensorstore as ts
from safetensors.numpy import save_file

from bench.qwen3 import BFLOAT16, Bits, Shape, Tensor, tensors
from bench.stores import HfReader, OrbaxReader, open_store
from bench.workspace import CORES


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
    reader = OrbaxReader(source)

    def split(tensor: Tensor) -> dict[str, Bits]:
        return tensor.to_hf(reader.read(tensor.name))

    with ThreadPoolExecutor(CORES) as pool:
        parts = list(pool.map(split, tensors(Shape.read(like))))
    arrays = {name: bits.view(BFLOAT16) for part in parts for name, bits in part.items()}
    output.mkdir()
    save_file(arrays, output / "model.safetensors", metadata={"format": "pt"})
    shutil.copy(like / "config.json", output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("direction", choices=["import", "export"])
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--like", type=Path, help="for export: a folder with the config.json")
    arguments = parser.parse_args()
    if arguments.direction == "import":
        import_model(arguments.source, arguments.output)
    elif arguments.like is None:
        parser.error("export needs --like")
    else:
        export_model(arguments.source, arguments.output, arguments.like)


if __name__ == "__main__":
    main()
