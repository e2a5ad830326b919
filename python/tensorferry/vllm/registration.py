"""Makes the plugin known to vLLM. Python imports a module once, however often vLLM asks."""

import functools
from typing import Any

from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.model_loader import register_model_loader

from tensorferry.vllm import NAME
from tensorferry.vllm.loader import Loader
from tensorferry.vllm.model_files import point_at_files

register_model_loader(NAME)(Loader)
WeightTransferEngineFactory.register_engine(NAME, "tensorferry.vllm.engine", "Engine")

# vLLM has no extension point from which a load format could give the config and the tokenizer.
_create_engine_config = EngineArgs.create_engine_config


@functools.wraps(_create_engine_config)
def create_engine_config(arguments: Any, *given: Any, **named: Any) -> Any:
    if arguments.load_format == NAME:
        point_at_files(arguments)
    return _create_engine_config(arguments, *given, **named)


EngineArgs.create_engine_config = create_engine_config
