"""The `vllm` command, on a CPU. Its engine is forked, and so has the stand-ins too."""

import os

import vllm_on_cpu  # noqa: F401

# isort: split
from vllm.entrypoints.cli.main import main

if __name__ == "__main__":
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="1", VLLM_WORKER_MULTIPROC_METHOD="fork")
    os.environ["VLLM_CPU_OMP_THREADS_BIND"] = "nobind"
    main()
