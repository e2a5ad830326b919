"""`load_shard RUN HOSTS`: TensorStore reads one FSDP host's shard of each of a Qwen3's matrices."""

import sys
import time
from pathlib import Path

import tensorstore as ts

from bench.stores import OrbaxReader

# FSDP cuts the hidden size, which is the first axis of all other matrices.
HIDDEN_AXIS_IS_LAST = (".wo.kernel", ".out.kernel", ".embedding")


def bytes_read() -> int:
    (metric,) = ts.experimental_collect_matching_metrics(
        "/tensorstore/kvstore/file/bytes_read", include_zero_metrics=True
    )
    return int(metric["values"][0]["value"])


def main(run: Path, hosts: int) -> None:
    host = hosts // 3
    start = time.perf_counter()
    reader = OrbaxReader(run)
    names = [key.removesuffix("/zarr.json") for key in reader.weight_keys() if "zarr.json" in key]
    reads = []
    for name in names:
        if name.endswith(".scale"):
            continue
        array = ts.open({"driver": "zarr3"}, kvstore=reader.store / f"{name}/").result()
        axis = array.rank - 1 if name.endswith(HIDDEN_AXIS_IS_LAST) else 0
        share = array.shape[axis] // hosts
        reads.append(array[ts.d[axis][host * share : (host + 1) * share]].read())
    kept = sum(read.result().nbytes for read in reads)
    print(f"seconds: {time.perf_counter() - start}")
    print(f"times its share: {bytes_read() / kept}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
