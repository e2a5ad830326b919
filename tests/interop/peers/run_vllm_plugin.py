"""Has real vLLM, which finds the plugin by its entry point, load runs and take syncs."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from jobs import serve
from run_vllm import answer, engine, generate

# isort: split
import tensorferry
from tensorferry import rollout
from tensorferry import vllm as plugin
from tensorferry.arrays import to_torch
from tensorferry.sync import Sender, SyncError

PLUGIN = {"load_format": "tensorferry", "dtype": "float32"}


def logprobs(llm: Any, tokens: list[int]) -> np.ndarray:
    return answer(llm, tokens)["logprobs"]


def failure_of(action: Any, *arguments: Any) -> str:
    try:
        action(*arguments)
    except Exception as error:
        return str(error)
    return ""


def load(path: str, tokens: list[int], options: dict[str, Any], dtype: str) -> dict[str, Any]:
    given = PLUGIN | {"dtype": dtype, "model_loader_extra_config": options}
    with engine(path, skip_tokenizer_init=False, **given) as llm:
        return answer(llm, tokens) | {"ids": np.array(llm.get_tokenizer().encode("1+2"))}


def load_steps(run: str, other: str, damaged: str, tokens: list[int]) -> dict[str, Any]:
    """From step 0, which stays through a plain reload, to the run's latest."""
    with engine(run, model_loader_extra_config={"step": 0}, **PLUGIN) as llm:
        found: dict[str, Any] = {"first": logprobs(llm, tokens)}
        llm.collective_rpc("reload_weights")
        found["refusal"] = failure_of(plugin.load_step, llm, other)
        found["unchanged"] = logprobs(llm, tokens)
        found["damage"] = failure_of(plugin.load_step, llm, damaged)
        found["torn"] = failure_of(llm.apply_model, lambda model: model.compute_logits(None))
        plugin.load_step(llm, run)
        return found | {"latest": logprobs(llm, tokens)}


def follow(
    start: str, is_plugin: bool, steps: list[str], address: str, tokens: list[int]
) -> dict[str, Any]:
    """Takes a full sync of the first of `steps`, a delta of the second, and bad ones."""
    options = PLUGIN if is_plugin else {"dtype": "float32"}
    with (
        engine(start, weight_transfer_config={"backend": "tensorferry"}, **options) as llm,
        ThreadPoolExecutor(1) as trainer,
    ):
        plugin.listen(llm, address, delta=True)
        sender = Sender(address, delta=True)
        found: dict[str, Any] = {"start": logprobs(llm, tokens)}

        def sync(tensors: Any, version: int) -> float:
            sent = trainer.submit(sender.send, tensors, version=version)
            if is_folder := address.startswith("file://"):
                sent.exception()
            try:
                plugin.take_sync(llm, version, timeout=20)
            except SyncError:
                assert is_folder or sent.exception(), "the trainer must hear of a refusal"
                raise
            return sent.result().sent_bytes / sent.result().bytes

        found["full_share"] = sync(rollout.stream(steps[0], target="hf"), 1)
        found["full"] = logprobs(llm, tokens)
        found["delta_share"] = sync(rollout.stream(steps[1], target="hf"), 2)
        found["delta"] = logprobs(llm, tokens)
        *most, (name, last) = ((k, -x) for k, x in rollout.stream(steps[0], target="hf"))
        found["short"] = failure_of(sync, most, 3)
        found["misshapen"] = failure_of(sync, [*most, (name, last[:-1])], 4)
        found["bits"] = failure_of(sync, [*most, (name, last.view(np.int32))], 5)
        found["after_refusals"] = logprobs(llm, tokens)
        sync(rollout.stream(steps[0], target="hf"), 6)
        return found | {"again": logprobs(llm, tokens), "version": llm.get_weight_version()}


def ranks(path: str, shards: int) -> dict[str, Any]:
    return {
        f"{rank}/{name}": array
        for rank in range(shards)
        for name, array in rollout.stream(path, target="vllm", shards=shards, rank=rank)
    }


def in_transformers(path: str, tokens: list[int]) -> dict[str, Any]:
    model = tensorferry.open(path, target="hf").to_transformers(experts_implementation="eager")
    return {"logits": model(to_torch(np.array([tokens]))).logits[0].detach().numpy()}


if __name__ == "__main__":
    serve(generate, load, load_steps, follow, ranks, in_transformers)
