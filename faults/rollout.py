"""Sampler layouts gone wrong. Prints a Markdown table; exits 1 on a miss or a false alarm."""

import itertools
import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from faults.models import Array, Tensors
from faults.trial import DTYPES
from faults.victim import tensorferry

# Two KV heads, so that every shard count here repeats them; and a width that needs padding.
LAYERS, EMBED, HEADS, KV_HEADS, HEAD, EXPERTS, WIDTH = 12, 10, 16, 2, 6, 3, 1152
SHARDS = (4, 8)
TARGETS = ("direct", "native")
SHAPES = {
    "self_attention.query.kernel": (EMBED, HEADS, HEAD),
    "self_attention.key.kernel": (EMBED, KV_HEADS, HEAD),
    "self_attention.value.kernel": (EMBED, KV_HEADS, HEAD),
    "moe_block.wi_0": (EXPERTS, EMBED, WIDTH),
    "moe_block.wi_1": (EXPERTS, EMBED, WIDTH),
    "moe_block.wo": (EXPERTS, WIDTH, EMBED),
}


def dealt(parts: list[Array], axis: int, shards: int) -> Array:
    pieces = [np.split(part, shards, axis) for part in parts]
    return np.concatenate([each[shard] for shard in range(shards) for each in pieces], axis)


@dataclass
class Converter:
    """A converter in NumPy. Each field that is set is a mistake."""

    target: str
    shards: int
    tiles_heads: bool = False
    clamps_heads: bool = False
    fuses_for: int = 0
    joins_whole: bool = False
    interleaves_lanes: bool = False
    pads_inputs_at_end: bool = False
    pads_down_at_end: bool = False

    def heads(self, kernel: Array) -> Array:
        copies = 1 if self.clamps_heads else self.shards // KV_HEADS
        return np.tile(kernel, (1, copies, 1)) if self.tiles_heads else kernel.repeat(copies, 1)

    def padded(self, kernel: Array, axis: int, at_end: bool) -> Array:
        step = self.shards * (128 if self.target == "native" else 256)
        shape = list(kernel.shape)
        shape[axis] = -WIDTH % step
        shards = 1 if at_end else self.fuses_for or self.shards
        return dealt([kernel, np.zeros(shape, kernel.dtype)], axis, shards)

    def convert(self, layer: int, own: Tensors) -> Tensors:
        query, key, value, gate, up, down = (own[name] for name in SHAPES)
        key, value = self.heads(key), self.heads(value)
        shards = 1 if self.joins_whole else self.fuses_for or self.shards
        halves = [self.padded(half, 2, self.pads_inputs_at_end) for half in (gate, up)]
        fused = dealt(halves, 2, halves[0].shape[2] // 128 if self.interleaves_lanes else shards)
        down = self.padded(down, 1, self.pads_down_at_end)
        if self.target == "direct":
            prefix = f"decoder.layers_{layer}."
            names = [*list(SHAPES)[:3], "moe_block.wi", "moe_block.wo"]
            values = [query, key, value, fused, down]
        else:
            prefix = f"vllm_model.model.layers.{layer}."
            names = ["self_attn.qkv_proj.weight", "mlp.experts.w13_weight", "mlp.experts.w2_weight"]
            qkv = dealt([query, key, value], 1, min(shards, key.shape[1]))
            values = [qkv.reshape(EMBED, -1).T, fused, down]
        return {prefix + k: np.ascontiguousarray(v) for k, v in zip(names, values, strict=True)}


@dataclass(frozen=True)
class Fault:
    title: str
    mistake: dict[str, Any]
    code: str


FAULTS = [
    Fault("KV heads tiled instead of repeated", {"tiles_heads": True}, "kv-tiled"),
    Fault("KV heads not repeated", {"clamps_heads": True}, "target-mismatch"),
    Fault("Fusion not done per shard", {"joins_whole": True}, "shard-fusion"),
    Fault("Fused for another shard count", {"fuses_for": 2}, "shard-fusion"),
    Fault("Gate and up interleaved every 128 columns", {"interleaves_lanes": True}, "lane-order"),
    Fault(
        "Gate and up padded at the end, not per shard",
        {"pads_inputs_at_end": True},
        "shard-padding",
    ),
    Fault(
        "Down projection padded at the end, not per shard",
        {"pads_down_at_end": True},
        "shard-padding",
    ),
]


def errors_of(mistake: dict[str, Any], target: str, shards: int, dtype: Any, victim: int) -> Any:
    """What `rollout --verify` finds in a sampler whose layer `victim` has the mistake."""
    random = np.random.default_rng(victim)
    trainer = {
        k: random.normal(size=(s[0], LAYERS, *s[1:])).astype(dtype) for k, s in SHAPES.items()
    }
    sampler: Tensors = {}
    for layer in range(LAYERS):
        converter = Converter(target, shards, **(mistake if layer == victim else {}))
        sampler |= converter.convert(layer, {k: v[:, layer] for k, v in trainer.items()})
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "trainer.safetensors"), Path(folder, "sampler.safetensors")
        safetensors.numpy.save_file(
            {f"decoder.layers.{k}": v for k, v in trainer.items()}, files[0]
        )
        safetensors.numpy.save_file(sampler, files[1])
        options = f"--target {target} --shards {shards} --pad-down prefuse_moe_weights=true".split()
        done = tensorferry(
            "rollout", *files, "--verify", "--json", "--model=qwen3-30b-a3b", *options
        )
    if done.returncode not in (0, 1):
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)["findings"]


def blames(code: str, victim: int) -> Callable[[Any], bool]:
    places = (f"layers.{victim}.", f"layers_{victim}.")
    return lambda error: error["code"] == code and any(at in error["message"] for at in places)


def main() -> int:
    cases = list(itertools.product(TARGETS, SHARDS, DTYPES.values()))
    victims = np.random.default_rng(0)
    print("| Fault | Trials | Caught | Named | Code |")
    print("| --- | ---: | ---: | ---: | --- |")
    missed = False
    for fault in FAULTS:
        caught = named = 0
        for target, shards, dtype in cases:
            victim = int(victims.integers(LAYERS))
            errors = errors_of(fault.mistake, target, shards, dtype, victim)
            caught += bool(errors)
            named += bool(errors) and all(map(blames(fault.code, victim), errors))
        missed |= named < len(cases)
        cells = [fault.title, len(cases), caught, named, f"`{fault.code}`"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    alarms = sum(bool(errors_of({}, target, t, dtype, 0)) for target, t, dtype in cases)
    print(f"\n{alarms} of {len(cases)} right layouts had any finding.")
    return int(missed or alarms > 0)


if __name__ == "__main__":
    sys.exit(main())
