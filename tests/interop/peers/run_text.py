"""Transformers' own loss on a text, and its own ids for a chat."""

from typing import Any

import torch
import transformers
from jobs import serve
from run_transformers import load


def loss(path: str, tokens: list[int]) -> dict[str, Any]:
    ids = torch.tensor([tokens])
    return {"loss": load(path)(input_ids=ids, labels=ids).loss.item()}


def text_loss(path: str, file: str) -> dict[str, Any]:
    with open(file, encoding="utf-8") as text:
        tokens = transformers.AutoTokenizer.from_pretrained(path)(text.read())["input_ids"]
    return loss(path, tokens) | {"tokens": len(tokens)}


def chat_ids(path: str, prompt: str) -> dict[str, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(path)
    if tokenizer.chat_template is None:
        settings, extra = transformers.ProcessorMixin.get_processor_dict(path)
        tokenizer.chat_template = (settings | extra)["chat_template"]
    chat = [{"role": "user", "content": prompt}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)
    return {"ids": inputs["input_ids"]}


def changes(after: str, before: str) -> dict[str, Any]:
    """Each parameter's relative change."""
    old = dict(load(before).named_parameters())
    return {
        name: ((new.double() - old[name].double()).norm() / old[name].double().norm()).item()
        for name, new in load(after).named_parameters()
    }


if __name__ == "__main__":
    with torch.no_grad():
        serve(loss, text_loss, chat_ids, changes)
