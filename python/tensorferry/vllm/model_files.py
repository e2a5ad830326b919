"""Gives vLLM a folder with a checkpoint's config.json and tokenizer, in the checkpoint's place."""

import hashlib
import shutil
import tempfile
from pathlib import Path
from typing import Any

from vllm import envs

from tensorferry.view import HfView

# In the loader's extra config, beside the user's options for `tensorferry.open`.
SOURCE_KEY = "tensorferry_source"


def point_at_files(arguments: Any) -> None:
    """Also settles the step, so that every worker loads the same one of a run that goes on."""
    options = dict(arguments.model_loader_extra_config or {})
    if SOURCE_KEY in options:
        return
    view = HfView(arguments.model, **options)
    folder = str(folder_with_files(view))
    source = {"path": view.path, "step": view.step, "files": folder}
    arguments.model_loader_extra_config = options | {SOURCE_KEY: source}
    arguments.served_model_name = arguments.served_model_name or arguments.model
    arguments.model = folder


def folder_with_files(view: HfView) -> Path:
    """It is named after its content, so that engines share it and restarts add nothing."""
    content = hashlib.blake2b(digest_size=16)
    for name, data in sorted(view.files.items()):
        content.update(f"{name} {len(data)}\n".encode() + data)
    folder = Path(envs.VLLM_CACHE_ROOT, "tensorferry", content.hexdigest())
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=folder.parent))
        view.save_files(unfinished)
        try:
            unfinished.rename(folder)
        except OSError:
            shutil.rmtree(unfinished)
            if not folder.is_dir():  # Another engine may have been first.
                raise
    return folder
