"""The kinds of fault that apply to the dense families."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from faults.models import EMBED, FAMILIES, HEAD, HEADS, KV_HEADS, LAYERS, VOCAB, Array
from faults.victim import PREFIX, Victim

GEMMA = ("gemma2", "gemma3")
UNTIED = ("llama", "mistral", "qwen2.5")
Seed = Callable[[Victim], None]


class Kind(IntEnum):
    """What a converter got wrong. The table lists the faults in this order."""

    ROPE_ORDER = auto()
    TRANSPOSE = auto()
    RESHAPE = auto()
    WRONG_SOURCE = auto()
    GATE_AND_UP = auto()
    TEXT_ORDER = auto()
    LAYER_CYCLE = auto()
    VOCABULARY = auto()
    HEAD = auto()
    QUERY_SCALE = auto()
    NORM_OFFSET = auto()
    EMBEDDING_SCALE = auto()
    NARROW_FOLD = auto()
    DOWNCAST = auto()
    FLOAT16 = auto()
    INTEGERS = auto()
    QUANTISATION = auto()
    ROPE_BASE = auto()
    HEAD_COUNT = auto()
    LOST_SETTING = auto()
    BEHAVIOUR = auto()
    TOKENIZER = auto()
    UNFILLED = auto()
    DROPPED = auto()
    LORA = auto()
    STORAGE = auto()
    OPTIMIZER = auto()


@dataclass(frozen=True)
class Fault:
    kind: Kind
    title: str
    code: str
    seed: Seed
    families: Sequence[str]
    float32_only: bool


CATALOGUE: list[Fault] = []


def fault(
    kind: Kind, title: str, code: str, families: Sequence[str] = (), float32_only: bool = False
) -> Callable[[Seed], Seed]:
    def register(seed: Seed) -> Seed:
        CATALOGUE.append(Fault(kind, title, code, seed, families or list(FAMILIES), float32_only))
        return seed

    return register


def regroup(kernel: Array, rows: int) -> Array:
    return kernel.reshape(EMBED, -1, rows, HEAD // rows).swapaxes(2, 3)


def through(values: Array, dtype: Any) -> Array:
    return values.astype(dtype).astype(np.float32)


@fault(Kind.ROPE_ORDER, "RoPE order left unchanged", "rotary-order", ["llama"])
def rope_unchanged(victim: Victim) -> None:
    layers = victim.some_layers()
    for role in ("query", "key"):
        victim.change(role, layers, lambda kernel: regroup(kernel, HEAD // 2))


@fault(Kind.ROPE_ORDER, "RoPE order changed once too often", "rotary-order")
def rope_extra(victim: Victim) -> None:
    layers = victim.some_layers()
    for role in ("query", "key"):
        victim.change(role, layers, lambda kernel: regroup(kernel, 2))


@fault(Kind.TRANSPOSE, "Square matrix left untransposed", "transposed")
def untransposed(victim: Victim) -> None:
    role = victim.chance.choice(["out", "query"])
    victim.change(role, victim.some_layers(), lambda kernel: kernel.reshape(EMBED, EMBED).T)


@fault(Kind.RESHAPE, "Reshaped where axes had to move", "axis-order")
def reshaped(victim: Victim) -> None:
    role, order = victim.chance.choice(
        [("value", (0, 2, 1)), ("key", (1, 0, 2)), ("out", (1, 0, 2)), ("down", (1, 0))]
    )
    victim.change(role, victim.some_layers(), lambda kernel: kernel.transpose(order))


@fault(Kind.WRONG_SOURCE, "Filled from the wrong source", "wrong-source")
def wrong_source(victim: Victim) -> None:
    role, source = victim.chance.choice(
        [("value", "key"), ("down", "gate"), ("mlp_norm", "attention_norm"), ("up", "gate")]
    )
    for layer in victim.some_layers():
        values = victim.get(source, layer)
        victim.put(role, layer, values.T if role == "down" else values)


@fault(Kind.GATE_AND_UP, "Gate and up swapped", "gate-up-swapped")
def gate_up_swapped(victim: Victim) -> None:
    for layer in victim.some_layers():
        gate, up = victim.get("gate", layer), victim.get("up", layer)
        victim.put("gate", layer, up)
        victim.put("up", layer, gate)


def reorder_layers(victim: Victim, order: list[int]) -> None:
    for role in ("query", "key", "value", "out", "gate", "up", "down", "mlp_norm"):
        layers = [victim.get(role, layer) for layer in order]
        for layer, values in enumerate(layers):
            victim.put(role, layer, values)


@fault(Kind.TEXT_ORDER, "Layers sorted as text, so 10 precedes 2", "layer-order")
def layers_as_text(victim: Victim) -> None:
    reorder_layers(victim, sorted(range(LAYERS), key=str))


@fault(Kind.LAYER_CYCLE, "Scanned blocks of layers unstacked out of order", "layer-order")
def cycle_misread(victim: Victim) -> None:
    cycle = victim.chance.choice([2, 6])
    reorder_layers(victim, sorted(range(LAYERS), key=lambda layer: layer % cycle))


@fault(Kind.VOCABULARY, "Vocabulary padding exported", "vocab-padding")
def padding_exported(victim: Victim) -> None:
    victim.export()["vocab_size"] = VOCAB + 56
    for name in {"model.embed_tokens.weight", "lm_head.weight"} & set(victim.tensors):
        victim.tensors[name] = np.pad(victim.tensors[name], ((0, 56), (0, 0)))


@fault(Kind.VOCABULARY, "Real rows replaced by padding", "vocab-padding")
def rows_cut(victim: Victim) -> None:
    victim.tensors[victim.name("embedding")][-victim.chance.randint(1, 9) :] = 0


@fault(Kind.HEAD, "Untied head replaced by the embedding", "tied-head", UNTIED)
def head_copied(victim: Victim) -> None:
    victim.put("head", -1, victim.get("embedding").T)


@fault(Kind.HEAD, "Untied head dropped", "tied-head", UNTIED)
def head_dropped(victim: Victim) -> None:
    del victim.tensors[victim.name("head")]


@fault(Kind.HEAD, "Tied head written as a stale copy", "tied-head", ["qwen3", *GEMMA])
def stale_head(victim: Victim) -> None:
    victim.export()
    victim.tensors["lm_head.weight"] = victim.tensors["model.embed_tokens.weight"] * 2


@fault(Kind.QUERY_SCALE, "Query scale left out, inverted or doubled", "query-scale")
def query_scale(victim: Victim) -> None:
    factor = HEAD ** victim.chance.choice([0.5, 1, -0.5])
    victim.change("query", victim.some_layers(), lambda kernel: kernel * factor)


@fault(Kind.NORM_OFFSET, "Norm offset missing or added twice", "norm-offset")
def norm_offset(victim: Victim) -> None:
    offset, role = (
        victim.chance.choice([-1, 1]),
        victim.chance.choice(["attention_norm", "mlp_norm"]),
    )
    victim.change(role, victim.some_layers(), lambda scale: scale + offset)


@fault(Kind.EMBEDDING_SCALE, "Embedding scale missing or doubled", "embedding-scale", GEMMA)
def embedding_scale(victim: Victim) -> None:
    factor = EMBED ** victim.chance.choice([0.5, -0.5])
    victim.change("embedding", [-1], lambda table: table * factor)


@fault(Kind.EMBEDDING_SCALE, "Embedding scale rounded differently", "embedding-scale", GEMMA)
def embedding_rounding(victim: Victim) -> None:
    root = np.array(EMBED**0.5, np.float32)
    other = through(root, ml_dtypes.bfloat16) if victim.family == "gemma2" else root
    victim.put(
        "embedding", -1, victim.source["model.embed_tokens.weight"].astype(np.float32) * other
    )


@fault(Kind.NARROW_FOLD, "Query scale folded in bfloat16", "precision-loss", ["mistral", "gemma2"])
def fold_in_bfloat16(victim: Victim) -> None:
    scale = np.array(HEAD**-0.5, ml_dtypes.bfloat16)
    for layer in victim.some_layers():
        matrix = victim.source[f"model.layers.{layer}.self_attn.q_proj.weight"]
        folded = matrix.astype(ml_dtypes.bfloat16) * scale
        victim.put("query", layer, folded.T.reshape(EMBED, HEADS, HEAD))


@fault(
    Kind.NARROW_FOLD, "Norm offset added in bfloat16", "precision-loss", GEMMA, float32_only=True
)
def offset_in_bfloat16(victim: Victim) -> None:
    for layer in victim.some_layers():
        scale = victim.source[f"model.layers.{layer}.input_layernorm.weight"]
        victim.put(
            "attention_norm",
            layer,
            through(through(scale, ml_dtypes.bfloat16) + 1, ml_dtypes.bfloat16),
        )


@fault(Kind.DOWNCAST, "Downcast to bfloat16 and widened again", "precision-loss", float32_only=True)
def blanket_downcast(victim: Victim) -> None:
    victim.change("up", victim.some_layers(), lambda kernel: through(kernel, ml_dtypes.bfloat16))


@fault(Kind.FLOAT16, "Passed through float16", "precision-loss")
def through_float16(victim: Victim) -> None:
    # In bfloat16 only values below 2^-17 lose anything, so every matrix is hit.
    for role in ("query", "key", "value", "out", "gate", "up", "down"):
        victim.change(role, list(range(LAYERS)), lambda kernel: through(kernel, np.float16))


@fault(Kind.FLOAT16, "Infinity or NaN in a weight", "non-finite")
def non_finite(victim: Victim) -> None:
    kernel = victim.tensors[victim.name("down", victim.one_layer())]
    kernel.flat[victim.chance.randrange(kernel.size)] = victim.chance.choice([np.inf, np.nan])


@fault(Kind.ROPE_BASE, "RoPE base of a related model", "config-mismatch")
def rope_base(victim: Victim) -> None:
    victim.settings.append(f"rope_max_timescale={FAMILIES[victim.family]['rope_theta'] * 5}")


@fault(
    Kind.HEAD_COUNT, "Head count changed, with the same element count", "config-mismatch", UNTIED
)
def head_count(victim: Victim) -> None:
    sizes = {
        "num_attention_heads": HEADS * 2,
        "num_key_value_heads": KV_HEADS * 2,
        "head_dim": HEAD // 2,
    }
    victim.export().update(sizes)


@fault(
    Kind.LOST_SETTING, "RoPE keys lost, so defaults are used", "config-mismatch", [*UNTIED, "qwen3"]
)
def renamed_keys(victim: Victim) -> None:
    config = victim.export()
    config["rotary"] = [
        config.pop(key) for key in ("rope_theta", "rope_scaling", "rope_parameters")
    ]


@fault(Kind.BEHAVIOUR, "Epsilon or activation differs", "config-mismatch")
def behaviour(victim: Victim) -> None:
    activation = "hidden_activation" if victim.family in GEMMA else "hidden_act"
    key, value = victim.chance.choice([("rms_norm_eps", 1e-5), (activation, "relu")])
    victim.export()[key] = value


@fault(Kind.BEHAVIOUR, "Window or soft cap differs", "config-mismatch", GEMMA)
def window(victim: Victim) -> None:
    victim.settings.append(
        victim.chance.choice(["sliding_window_size=200", "final_logits_soft_cap=5"])
    )


@fault(Kind.TOKENIZER, "Stop ids of another variant", "stop-ids")
def stop_ids(victim: Victim) -> None:
    victim.export()["eos_token_id"] = [2, 7]


@fault(Kind.TOKENIZER, "Chat template of another variant", "tokenizer-differs")
def chat_template(victim: Victim) -> None:
    victim.export()
    (victim.folder / "export/chat_template.jinja").write_text("{{ other }}")


@fault(Kind.UNFILLED, "Never filled, saved as zeros", "all-zero")
def zeros(victim: Victim) -> None:
    victim.change(victim.chance.choice(["key", "out", "up"]), [victim.one_layer()], np.zeros_like)


@fault(Kind.UNFILLED, "Never filled, saved as initialised", "unexplained")
def initial(victim: Victim) -> None:
    random = np.random.default_rng(victim.chance.randrange(2**32))
    victim.change("gate", [victim.one_layer()], lambda k: random.normal(0, k.std(), k.shape))


@fault(Kind.DROPPED, "Source tensor dropped", "missing-tensor")
def dropped(victim: Victim) -> None:
    role = "key_bias" if victim.family == "qwen2.5" else "mlp_norm"
    del victim.tensors[victim.name(role, victim.one_layer())]


@fault(Kind.STORAGE, "Data file cut short", "absent-chunk")
def truncated(victim: Victim) -> None:
    def cut(checkpoint: Path) -> None:
        file = checkpoint / "0/items/d/data-00000"
        os.truncate(file, victim.chance.randrange(file.stat().st_size))

    victim.after_saving = cut


@fault(Kind.STORAGE, "Lost chunk saved as zeros", "all-zero")
def zero_block(victim: Victim) -> None:
    victim.tensors[victim.name("down", victim.one_layer())][20:40] = 0


@fault(Kind.OPTIMIZER, "Optimizer moments taken for the weights", "unexplained")
def moments(victim: Victim) -> None:
    for name, values in victim.tensors.items():
        if name.startswith(PREFIX + "decoder.layers"):
            victim.tensors[name] = (1e-3 * values.astype(np.float32) ** 2).astype(victim.dtype)


@fault(
    Kind.EMBEDDING_SCALE,
    "Final norm divided by the root of the hidden size",
    "logit-scale",
    ["qwen3"],
)
def logit_scale(victim: Victim) -> None:
    victim.export()
    norm = victim.tensors["model.norm.weight"].astype(np.float32)
    victim.tensors["model.norm.weight"] = (norm / EMBED**0.5).astype(victim.dtype)


@fault(Kind.LOST_SETTING, "Context length shortened", "config-mismatch")
def context_length(victim: Victim) -> None:
    victim.export()["max_position_embeddings"] = 1024


@fault(Kind.TOKENIZER, "Chat template lost", "tokenizer-differs")
def template_lost(victim: Victim) -> None:
    victim.export()
    (victim.folder / "export/chat_template.jinja").unlink()
