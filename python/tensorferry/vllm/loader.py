"""The load format: vLLM's model takes its weights from a view of the checkpoint."""

from collections.abc import Iterator
from typing import Any

import torch
from vllm.model_executor.model_loader.base_loader import BaseModelLoader

from tensorferry.arrays import to_torch
from tensorferry.errors import InputError
from tensorferry.view import HfView
from tensorferry.vllm.agreement import Agreement
from tensorferry.vllm.loading import load, reload, require_forms
from tensorferry.vllm.model_files import SOURCE_KEY

# They may differ between two checkpoints that one engine can run.
FREE_CONFIG_KEYS = ("dtype", "torch_dtype", "transformers_version")


class Loader(BaseModelLoader):
    def __init__(self, load_config: Any) -> None:
        super().__init__(load_config)
        self.options = dict(load_config.model_loader_extra_config)
        self.source = self.options.pop(SOURCE_KEY, {})
        self.view: HfView | None = None  # Of what the model holds.

    def open(self, model_config: Any) -> HfView:
        """vLLM puts the `weights_path` of a reload in the place of the folder of files."""
        if model_config.model != self.source.get("files"):
            return HfView(model_config.model, **self.options | {"step": None})
        if self.view is not None:
            return self.view
        return HfView(self.source["path"], **self.options | {"step": self.source["step"]})

    def download_model(self, model_config: Any) -> None:
        """A bucket is read as the weights are loaded."""

    def get_all_weights(self, model_config: Any, model: Any) -> Iterator[tuple[str, Any]]:
        return ((name, to_torch(array)) for name, array in self.open(model_config).stream())

    def load_weights(self, model: Any, model_config: Any) -> None:
        self.view = self.open(model_config)
        load(model, model_config, self.view.stream())

    def reload_model(
        self, vllm_config: Any, model_config: Any, model: Any, *, is_checkpoint_format: bool = True
    ) -> None:
        try:
            with Agreement() as ranks:
                view = self.fitting(self.open(model_config))
                ranks.require(f"step {view.step}")
        finally:
            model_config.model = self.source.get("files", model_config.model)
        device = torch.device(self.load_config.device or vllm_config.device_config.device)
        reload(model, model_config, device, view.stream())
        self.view = view

    def fitting(self, view: HfView) -> HfView:
        assert self.view is not None
        require_forms(view, self.view, view.path)
        for key in sorted({*view.config, *self.view.config} - {*FREE_CONFIG_KEYS}):
            new, old = view.config.get(key), self.view.config.get(key)
            if new != old:
                raise InputError(
                    f"{view.path} has {key}={new}, but the engine runs with {old}. Start a new one."
                )
        return view
