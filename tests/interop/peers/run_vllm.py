"""Has real vLLM load a model, score a prompt and continue it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from jobs import serve
from vllm_on_cpu import ENGINE_OPTIONS

# isort: split
import torch
from vllm import LLM, EngineArgs, SamplingParams
from vllm.config import set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.model_executor.model_loader import get_model_loader
from vllm.utils.torch_utils import set_default_torch_dtype

NEW_TOKENS = 4


@contextmanager
def engine(path: str, **options: Any) -> Iterator[Any]:
    llm = LLM(path, max_logprobs=-1, **ENGINE_OPTIONS | {"skip_tokenizer_init": True} | options)
    try:
        yield llm
    finally:
        llm.llm_engine.engine_core.shutdown()
        del llm
        gc.collect()


def answer(llm: Any, tokens: list[int]) -> dict[str, Any]:
    """The log-probabilities after each token but the last, and the greedy continuation."""
    sampling = SamplingParams(
        temperature=0, max_tokens=NEW_TOKENS, ignore_eos=True, prompt_logprobs=-1, detokenize=False
    )
    (done,) = llm.generate([{"prompt_token_ids": tokens}], sampling, use_tqdm=False)
    rows = [[row[token].logprob for token in sorted(row)] for row in done.prompt_logprobs[1:]]
    return {"logprobs": np.array(rows), "generated": np.array(done.outputs[0].token_ids)}


def generate(path: str, tokens: list[int], dtype: str) -> dict[str, Any]:
    with engine(path, dtype=dtype) as llm:
        (types,) = llm.apply_model(lambda model: [str(p.dtype) for p in model.parameters()])
        return answer(llm, tokens) | {"fp8_tensors": types.count("torch.float8_e4m3fn")}


def parameters(path: str, shards: int) -> dict[str, Any]:
    """What vLLM's own model and loader leave in each rank, as RANK/NAME.

    Loading needs no other rank, so this process plays one after the other.
    """
    options = ENGINE_OPTIONS | {"skip_tokenizer_init": True, "dtype": "float32"}
    held = {}
    for rank in range(shards):
        config = EngineArgs(path, **options).create_engine_config()
        with set_current_vllm_config(config), set_default_torch_dtype(torch.float32):
            if not torch.distributed.is_initialized():
                parallel_state.init_distributed_environment(1, 0, f"file://{path}.store", 0, "gloo")
            parallel_state.initialize_model_parallel()
            group = parallel_state.get_tp_group()
            group.world_size, group.rank_in_group = shards, rank
            config.parallel_config.tensor_parallel_size = shards
            try:
                loader = get_model_loader(config.load_config)
                model = loader.create_model(config, config.model_config)
                loader.load_weights(model, config.model_config)
            finally:
                group.world_size, group.rank_in_group = 1, 0
                parallel_state.destroy_model_parallel()
        held |= {f"{rank}/{name}": x.detach().numpy() for name, x in model.named_parameters()}
        held |= {f"buffer/{name}": x.float().numpy() for name, x in model.named_buffers()}
    return held


if __name__ == "__main__":
    serve(generate, parameters)
