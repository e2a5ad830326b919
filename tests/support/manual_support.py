"""The manual's code blocks, and tiny stand-ins for the models and files that they name."""

import json
import re
import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorferry
from quantized_support import fp8_config, to_fp8
from servers import write_files
from support import ROOT, copy_of, edited_hf, load_config, load_hf, run, save_hf

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(\w*) ?(.*)\n((?s:.*?))^ *```\n", re.MULTILINE)
INDENTED = re.compile(r"\n\n((?: {4}.*\n)+)")


@dataclass
class Block:
    language: str
    file: str  # What follows the language: the file that the block shows.
    text: str


@dataclass
class Command:
    line: str
    shown: str = ""

    @property
    def words(self):
        return " ".join(shlex.split(self.line.replace("\\\n", ""), comments=True))

    @property
    def status(self):
        stated = re.search(r"# Exits with (\d)", self.line)
        return int(stated[1]) if stated else 0


def prose_of(page):
    return FENCE.sub("", (ROOT / page).read_text())


def blocks_of(page):
    """An indented block has no language, so it is taken for commands."""
    fenced = FENCE.findall((ROOT / page).read_text())
    indented = [("sh", "", text) for text in INDENTED.findall(prose_of(page))]
    return [Block(kind, file, textwrap.dedent(text)) for kind, file, text in fenced + indented]


def commands_in(block):
    """In a `console` block, commands follow a prompt and the other lines are their output."""
    commands = []
    for line in re.findall(r"(?:.*\\\n)*.+", block.text):
        if block.language == "sh" or line.startswith("$ "):
            commands.append(Command(line.removeprefix("$ ")))
        else:
            commands[-1].shown += line + "\n"
    return commands


def is_shown(shown, printed):
    """Line breaks and spacing do not count, and ... stands for anything."""
    parts = ("".join(part.split()) for part in shown.split("..."))
    return re.fullmatch(".*?".join(map(re.escape, parts)), "".join(printed.split())) is not None


def write_tokenizer(folder):
    vocabulary = {f"w{number}": number for number in range(load_config(folder)["vocab_size"])}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"}
    tokenizer = {"model": model, "pre_tokenizer": {"type": "Whitespace"}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "chat_template.jinja").write_text("w1 {{ messages[0].content }} w2")


def write_workspace(folder, golden, runs):
    model = copy_of(golden("qwen3").hf, folder / "Qwen3-4B")
    write_tokenizer(model)
    weights = load_hf(model)
    fp8 = load_config(model) | {"quantization_config": fp8_config()}
    save_hf(folder / "Qwen3-4B-FP8", to_fp8(weights)[0], fp8)
    gate, up = (f"model.layers.1.mlp.{name}_proj.weight" for name in ("gate", "up"))
    swapped = edited_hf(model, folder / "swapped", {gate: weights[up], up: weights[gate]})
    run("convert", swapped, folder / "broken")
    run("convert", model, folder / "maxtext")
    for name in ("tunix", "tunix-lora"):
        copy_of(runs / name, folder / name)
    copy_of(runs / "pretrain", folder / "run")
    copy_of(golden("qwen3-moe") / "scanned", folder / "moe/checkpoints/100/items")
    copy_of(runs / "lora", folder / "lora")
    code = {
        "src/maxtext/layers.py": 'x = checkpoint_name(x, "mlpwo")\n',
        "src/maxtext/types.py": "class Remat:\n  mlpwo: RematLocation\n  tensors = ['mlpwo']\n",
        "vendored.py": "def align(x): return x\ndef pad(x): return x + 1\n",
        "upstream.py": "def align(x):\n    return x\ndef pad(x): return x + 2\n",
    }
    return write_files(folder, {name: text.encode() for name, text in code.items()})


class Training:
    """The trainer and the sampler that the pages on rollout and sync take for granted."""

    def __init__(self, checkpoint):
        self.params = {name: np.asarray(t) for name, t in tensorferry.open(checkpoint).items()}
        self.loaded, self.rolled_out = [], []

    def laid_out(self, params, **options):
        return dict(tensorferry.rollout.stream(params, model="qwen3-30b-a3b", **options))

    def names(self):
        empty = {name: np.zeros_like(array) for name, array in self.params.items()}
        return {
            "params": self.params,
            "folder": Path("syncs").resolve(),
            "train": lambda params: {name: array + 1 for name, array in params.items()},
            "sampler_params": self.laid_out(empty, target="direct", shards=4),
            "load": self.loaded.append,
            "weights": self.laid_out(empty, target="hf"),
            "roll_out": lambda weights: self.rolled_out.append(dict(weights)),
        }
