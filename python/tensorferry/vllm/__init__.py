"""A vLLM plugin that loads checkpoints without an export, and takes weight syncs.

vLLM finds it by its entry point. Importing this module does not import vLLM. See docs/vllm.md.
"""

from typing import Any

__all__ = ["NAME", "listen", "load_step", "register", "take_sync"]

NAME = "tensorferry"  # Of the load format, and of the weight transfer backend.


def register() -> None:
    """vLLM calls this in each of its processes. Without vLLM it does nothing."""
    import importlib.util

    if importlib.util.find_spec("vllm") is not None:
        importlib.import_module(f"{__name__}.registration")


def listen(llm: Any, address: str | list[str], **options: Any) -> None:
    """Has each worker of a `vllm.LLM` listen for syncs. The options are those of `InitInfo`."""
    llm.init_weight_transfer_engine({"init_info": {"address": address, **options}})


def take_sync(llm: Any, version: int | None = None, timeout: float = 600) -> None:
    """Waits for one sync and loads it. If it is refused, the engine keeps its weights."""
    llm.start_weight_update()
    llm.update_weights({"update_info": {"version": version, "timeout": timeout}})
    llm.finish_weight_update(None if version is None else str(version))
    llm.reset_prefix_cache()


def load_step(llm: Any, path: Any) -> None:
    """Loads a step, or the latest one of a run, into an engine that has our load format."""
    llm.collective_rpc("reload_weights", kwargs={"weights_path": str(path)})
    llm.reset_prefix_cache()
