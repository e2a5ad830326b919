"""Has real vLLM load a model, score a prompt and continue it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from jobs import serve
from vllm_on_cpu import ENGINE_OPTIONS

# isort: split
from vllm import LLM, SamplingParams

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


if __name__ == "__main__":
    serve(generate)
