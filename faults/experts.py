"""The kinds of fault that only a mixture of experts can have."""

import ml_dtypes
import numpy as np

from faults.catalogue import Kind, fault, through
from faults.models import EXPERTS, SPARSE
from faults.victim import Victim

ALL = list(SPARSE)
KERNELS = ("expert_gate", "expert_up", "expert_down")


@fault(Kind.TRANSPOSE, "Square expert matrix left untransposed", "transposed", ["gpt-oss"])
def untransposed(victim: Victim) -> None:
    victim.change("expert_down", victim.some_layers(), lambda kernel: kernel.swapaxes(1, 2))


@fault(
    Kind.RESHAPE,
    "Experts reshaped where axes had to move",
    "axis-order",
    ["qwen3-moe", "deepseek3"],
)
def reshaped(victim: Victim) -> None:
    role = victim.chance.choice(KERNELS)
    victim.change(role, victim.some_layers(), lambda kernel: kernel.swapaxes(1, 2))


@fault(Kind.GATE_AND_UP, "Experts' gate and up swapped", "gate-up-swapped", ALL)
def swapped(victim: Victim) -> None:
    for layer in victim.some_layers():
        gate, up = victim.get("expert_gate", layer), victim.get("expert_up", layer)
        victim.put("expert_gate", layer, up)
        victim.put("expert_up", layer, gate)


@fault(Kind.GATE_AND_UP, "Interleaved gate and up split in halves", "gate-up-swapped", ["gpt-oss"])
def halved(victim: Victim) -> None:
    for layer in victim.some_layers():
        fused = victim.source[f"model.layers.{layer}.mlp.experts.gate_up_proj"]
        for role, half in zip(KERNELS, np.split(fused, 2, axis=-1), strict=False):
            victim.put(role, layer, half)


@fault(Kind.TEXT_ORDER, "Experts sorted as text, so 10 precedes 2", "expert-order", ALL)
def as_text(victim: Victim) -> None:
    layers, order = victim.some_layers(), sorted(range(EXPERTS), key=str)
    for role in KERNELS:
        victim.change(role, layers, lambda kernel: kernel[order])


@fault(
    Kind.DOWNCAST,
    "Router bias cast to bfloat16",
    "precision-loss",
    ["deepseek3"],
    float32_only=True,
)
def bias_narrowed(victim: Victim) -> None:
    name = victim.name("router_bias", victim.one_layer())
    victim.tensors[name] = victim.tensors[name].astype(ml_dtypes.bfloat16)
    victim.keeps_dtypes = True


@fault(
    Kind.INTEGERS, "Table of expert ids passed through bfloat16", "precision-loss", ["deepseek3"]
)
def table_rounded(victim: Victim) -> None:
    kind = np.float32 if victim.dtype == np.float32 else np.int32
    table = np.random.default_rng(victim.chance.randrange(2**32)).integers(0, 384, (200, 6))
    rounded = through(table, ml_dtypes.bfloat16)
    victim.plain = {"gate.tid2eid": (rounded.astype(kind), table.astype(kind))}


@fault(Kind.BEHAVIOUR, "Routing scale or expert count per token differs", "config-mismatch", ALL)
def routing(victim: Victim) -> None:
    wrong = "routed_scaling_factor=1" if victim.family == "deepseek3" else "num_experts_per_tok=2"
    victim.settings.append(wrong)


@fault(Kind.UNFILLED, "One expert never filled", "all-zero", ALL)
def unfilled(victim: Victim) -> None:
    victim.tensors[victim.name("expert_up", victim.one_layer())][
        victim.chance.randrange(EXPERTS)
    ] = 0


@fault(Kind.DROPPED, "Router bias dropped", "missing-tensor", ["deepseek3", "gpt-oss"])
def bias_dropped(victim: Victim) -> None:
    del victim.tensors[victim.name("router_bias", victim.one_layer())]
