"""Qwen3's tensors in both formats, described without tensorferry so that they can judge it."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
# bfloat16 is handled as its bits: NumPy moves uint16 faster, and equality is then exact.
Bits = NDArray[np.uint16]


@dataclass(frozen=True)
class Shape:
    embed: int
    mlp: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    tied: bool
    experts: int = 0  # With any, `mlp` is the width of one.

    @staticmethod
    def read(folder: Path) -> "Shape":
        config = json.loads((folder / "config.json").read_text())
        sizes = {field: config[key] for field, key in CONFIG_KEYS.items()}
        sizes["mlp"] = config.get("moe_intermediate_size", sizes["mlp"])
        return Shape(**sizes, experts=config.get("num_experts", 0))

    @property
    def name(self) -> str:
        """Names every size, so that a changed shape never meets a stale cached input."""
        sizes = "-".join(str(int(getattr(self, field))) for field in CONFIG_KEYS)
        return f"qwen3-{sizes}" + (f"-{self.experts}" if self.experts else "")

    @property
    def size(self) -> int:
        return 2 * sum(math.prod(tensor.shape) for tensor in tensors(self))

    def config(self) -> dict[str, Any]:
        return {
            "architectures": ["Qwen3ForCausalLM"],
            "model_type": "qwen3",
            **{key: getattr(self, field) for field, key in CONFIG_KEYS.items()},
            "attention_bias": False,
            "hidden_act": "silu",
            "max_position_embeddings": 40960,
            "rms_norm_eps": 1e-6,
            "rope_theta": 1000000,
            "torch_dtype": "bfloat16",
        } | (self.experts_config() if self.experts else {})

    def experts_config(self) -> dict[str, Any]:
        return {
            "architectures": ["Qwen3MoeForCausalLM"],
            "model_type": "qwen3_moe",
            "num_experts": self.experts,
            "num_experts_per_tok": 8,
            "moe_intermediate_size": self.mlp,
            "norm_topk_prob": True,
        }


CONFIG_KEYS = {
    "embed": "hidden_size",
    "mlp": "intermediate_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "head_dim": "head_dim",
    "vocab": "vocab_size",
    "tied": "tie_word_embeddings",
}

QWEN3_0_6B = Shape(
    embed=1024, mlp=3072, layers=28, heads=16, kv_heads=8, head_dim=128, vocab=151936, tied=True
)


@dataclass(frozen=True)
class Tensor:
    """One array of a scanned MaxText checkpoint, and the Hugging Face tensors in it."""

    name: str
    layer_shape: tuple[int, ...]
    hf_names: tuple[str, ...]
    hf_shape: tuple[int, ...]
    stacked: bool
    transposed: bool

    @property
    def shape(self) -> tuple[int, ...]:
        first, *rest = self.layer_shape
        return (first, len(self.hf_names), *rest) if self.stacked else self.layer_shape

    def to_maxtext(self, read: Callable[[str], Bits]) -> Bits:
        def layer(name: str) -> Bits:
            return (transpose(read(name)) if self.transposed else read(name)).reshape(
                self.layer_shape
            )

        if not self.stacked:
            return layer(self.hf_names[0])
        array = np.empty(self.shape, np.uint16)
        for index, name in enumerate(self.hf_names):
            array[:, index] = layer(name)
        return array

    def of_layer(self, layer: int, layers: int) -> "Tensor":
        """Its share in an unscanned checkpoint."""
        name = self.name.replace(".layers.", f".layers_{layer}.")
        return replace(self, name=name, hf_names=self.hf_names[layer::layers], stacked=False)

    def to_hf(self, array: Bits) -> Iterator[tuple[str, Bits]]:
        for index, name in enumerate(self.hf_names):
            layer = array[:, index] if self.stacked else array
            if self.transposed:
                yield name, transpose(layer.reshape(self.hf_shape[::-1]))
            else:
                yield name, np.ascontiguousarray(layer)


@dataclass(frozen=True)
class Experts(Tensor):
    """Stacked by expert, and then by layer. `layer_shape` is the whole array's."""

    def to_maxtext(self, read: Callable[[str], Bits]) -> Bits:
        array = np.empty((len(self.hf_names), *self.hf_shape[::-1]), np.uint16)
        for index, name in enumerate(self.hf_names):
            array[index] = transpose(read(name))
        return array.reshape(self.shape)

    def of_layer(self, layer: int, layers: int) -> Tensor:
        experts, _, *matrix = self.layer_shape
        return replace(super().of_layer(layer, layers), layer_shape=(experts, *matrix))

    def to_hf(self, array: Bits) -> Iterator[tuple[str, Bits]]:
        matrices = array.reshape(-1, *self.hf_shape[::-1])
        return zip(self.hf_names, map(transpose, matrices), strict=True)


def transpose(matrix: Bits) -> Bits:
    """In tiles that fit the cache, which is about twice as fast as `matrix.T.copy()`."""
    rows, columns = matrix.shape
    result = np.empty((columns, rows), np.uint16)
    for row in range(0, rows, 64):
        result[:, row : row + 64] = matrix[row : row + 64].T
    return result


def tensors(s: Shape, scanned: bool = True) -> list[Tensor]:
    def single(name: str, hf: str, shape: tuple[int, ...], transposed: bool = False) -> Tensor:
        hf_shape = shape[::-1] if transposed else shape
        names = (f"{hf}.weight",)
        return Tensor(f"params.params.{name}", shape, names, hf_shape, False, transposed)

    def stack(name: str, hf: str, inputs: tuple[int, ...], outputs: tuple[int, ...] = ()) -> Tensor:
        return Tensor(
            name=f"params.params.decoder.layers.{name}.{'kernel' if outputs else 'scale'}",
            layer_shape=inputs + outputs,
            hf_names=tuple(f"model.layers.{layer}.{hf}.weight" for layer in range(s.layers)),
            hf_shape=(math.prod(outputs), math.prod(inputs)) if outputs else inputs,
            stacked=True,
            transposed=bool(outputs),
        )

    def experts(name: str, hf: str, inputs: int, outputs: int) -> Tensor:
        names = tuple(
            f"model.layers.{layer}.mlp.experts.{expert}.{hf}.weight"
            for expert in range(s.experts)
            for layer in range(s.layers)
        )
        path = f"params.params.decoder.layers.moe_block.{name}"
        shape = (s.experts, s.layers, inputs, outputs)
        return Experts(path, shape, names, (outputs, inputs), False, True)

    embed, mlp, head = (s.embed,), (s.mlp,), (s.head_dim,)
    queries, keys = (s.heads, s.head_dim), (s.kv_heads, s.head_dim)
    dense = [
        stack("mlp.wi_0", "mlp.gate_proj", embed, mlp),
        stack("mlp.wi_1", "mlp.up_proj", embed, mlp),
        stack("mlp.wo", "mlp.down_proj", mlp, embed),
    ]
    sparse = [
        experts("wi_0", "gate_proj", s.embed, s.mlp),
        experts("wi_1", "up_proj", s.embed, s.mlp),
        experts("wo", "down_proj", s.mlp, s.embed),
        stack("moe_block.gate", "mlp.gate", embed, (s.experts,)),
    ]
    result = [
        single("token_embedder.embedding", "model.embed_tokens", (s.vocab, s.embed)),
        *(sparse if s.experts else dense),
        stack("self_attention.query", "self_attn.q_proj", embed, queries),
        stack("self_attention.out", "self_attn.o_proj", queries, embed),
        stack("self_attention.key", "self_attn.k_proj", embed, keys),
        stack("self_attention.value", "self_attn.v_proj", embed, keys),
        stack("self_attention.query_norm", "self_attn.q_norm", head),
        stack("self_attention.key_norm", "self_attn.k_norm", head),
        stack("pre_self_attention_layer_norm", "input_layernorm", embed),
        stack("post_self_attention_layer_norm", "post_attention_layernorm", embed),
        single("decoder.decoder_norm.scale", "model.norm", embed),
    ]
    if not s.tied:
        result.append(single("decoder.logits_dense.kernel", "lm_head", (s.embed, s.vocab), True))
    if scanned:
        return result
    stacks = [tensor for tensor in result if ".layers." in tensor.name]
    layers = [tensor.of_layer(layer, s.layers) for tensor in stacks for layer in range(s.layers)]
    return [tensor for tensor in result if tensor not in stacks] + layers


def scaled(bits: Bits, doublings: int) -> Bits:
    """Times a power of two, which is exact for all but the rarest weights."""
    return bits + np.uint16(doublings * 0x80 % 2**16) if doublings else bits
