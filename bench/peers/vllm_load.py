"""`vllm_load WAY SOURCE FOLDER ORIGINAL` times real vLLM from a path to a model with its weights.

`files` loads safetensors, `plugin` loads a checkpoint in place, and `export` first converts it to
FOLDER. The time is the median of five loads, after one of the ORIGINAL to compare them with.
"""

import gc
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from bench.workspace import PROGRAM, ROOT, remove

sys.path += [str(ROOT / "tests/interop/peers"), str(ROOT / "python")]


def main(way: str, source: str, folder: str, original: str) -> None:
    os.environ.update(VLLM_CACHE_ROOT=folder + "/cache", HF_HUB_OFFLINE="1")
    from vllm_on_cpu import ENGINE_OPTIONS

    # isort: split
    import torch
    from tensorferry.vllm import register
    from vllm import EngineArgs
    from vllm.config import set_current_vllm_config
    from vllm.distributed import parallel_state
    from vllm.model_executor.model_loader import get_model_loader
    from vllm.utils.torch_utils import set_default_torch_dtype

    def load(path: str, **options: Any) -> Any:
        options |= ENGINE_OPTIONS | {"skip_tokenizer_init": True}
        config = EngineArgs(path, **options).create_engine_config()
        with set_current_vllm_config(config), set_default_torch_dtype(torch.bfloat16):
            if not torch.distributed.is_initialized():
                store = f"file://{folder}/store"
                parallel_state.init_distributed_environment(1, 0, store, 0, "gloo")
                parallel_state.initialize_model_parallel()
            loader = get_model_loader(config.load_config)
            model = loader.create_model(config, config.model_config)
            loader.load_weights(model, config.model_config)
        return model

    Path(folder).mkdir(parents=True, exist_ok=True)
    register()
    expected = load(original).state_dict()

    def seconds_of_load() -> float:
        start = time.perf_counter()
        if way == "plugin":
            options = {"base": original}
            model = load(source, load_format="tensorferry", model_loader_extra_config=options)
        elif way == "export":
            command = [str(PROGRAM), "convert", source, f"{folder}/hf", "--base", original]
            subprocess.run(command, check=True, capture_output=True)
            model = load(f"{folder}/hf")
        else:
            model = load(source)
        seconds = time.perf_counter() - start
        if not all(torch.equal(x, expected[name]) for name, x in model.named_parameters()):
            sys.exit("wrong output: the parameters are not the original's")
        del model
        gc.collect()
        remove(Path(folder, "hf"))
        return seconds

    print(f"seconds: {statistics.median(seconds_of_load() for _ in range(5))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
