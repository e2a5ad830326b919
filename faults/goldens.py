"""Faults in the parts of the newer families, planted in models that transformers saved."""

import re

import numpy as np

from faults.catalogue import Kind, fault
from faults.models import Array
from faults.victim import Victim

INDEXED = ["deepseek3.2-671b"]
COMPRESSED = ["deepseek4", "deepseek4-hca8"]
TOWERS = ["gemma4-31b", "qwen3-vl-2b"]


def some_tensor(victim: Victim, pattern: str) -> str:
    """One of the names that match. A fault in a decoder layer must be reported in that layer."""
    name = victim.chance.choice(sorted(n for n in victim.tensors if re.search(pattern, n)))
    place = re.search(r"decoder\.layers_(\d+)\.", name)
    victim.layer = int(place[1]) if place else None
    return name


def replace(victim: Victim, name: str, values: Array) -> None:
    old = victim.tensors[name]
    victim.tensors[name] = np.ascontiguousarray(values).reshape(old.shape).astype(old.dtype)


def reshape_instead_of_transposing(victim: Victim, pattern: str) -> None:
    name = some_tensor(victim, pattern)
    replace(victim, name, victim.tensors[name].T)


def fill_from(victim: Victim, pattern: str, own: str, other: str) -> None:
    name = some_tensor(victim, pattern)
    replace(victim, name, victim.tensors[name.replace(own, other)])


@fault(Kind.RESHAPE, "Indexer's keys reshaped where axes had to move", "axis-order", INDEXED)
def indexer_reshaped(victim: Victim) -> None:
    reshape_instead_of_transposing(victim, r"indexer\.wk\.kernel")


@fault(Kind.WRONG_SOURCE, "Indexer's gate filled from its keys", "wrong-source", COMPRESSED)
def indexer_gate(victim: Victim) -> None:
    fill_from(victim, r"indexer\.gate_proj", "gate_proj", "kv_proj")


@fault(Kind.WRONG_SOURCE, "Compressor's gate filled from its keys", "wrong-source", COMPRESSED)
def compressor_gate(victim: Victim) -> None:
    fill_from(victim, r"hca_compressor\.gate_proj", "gate_proj", "kv_proj")


@fault(Kind.UNFILLED, "Compressor's position bias never filled", "all-zero", COMPRESSED)
def position_bias(victim: Victim) -> None:
    victim.tensors[some_tensor(victim, r"csa_compressor\.position_bias")][...] = 0


@fault(
    Kind.WRONG_SOURCE, "Hyper-connection's output filled from its input", "wrong-source", COMPRESSED
)
def hyper_connection_source(victim: Victim) -> None:
    fill_from(victim, r"\.post_alpha$", "post_alpha", "pre_alpha")


@fault(Kind.RESHAPE, "Hyper-connection reshaped where axes had to move", "axis-order", COMPRESSED)
def hyper_connection_reshaped(victim: Victim) -> None:
    reshape_instead_of_transposing(victim, r"\.res_alpha$")


@fault(Kind.UNFILLED, "Layer scalar left at its initial 1", "unexplained", ["gemma4-31b"])
def layer_scalar(victim: Victim) -> None:
    victim.tensors[some_tensor(victim, r"\.layer_scalar")][...] = 1


@fault(Kind.WRONG_SOURCE, "Vision tower's values filled from its keys", "wrong-source", TOWERS)
def tower_source(victim: Victim) -> None:
    fill_from(victim, r"vision_encoder.*\.value\.kernel", ".value.", ".key.")


@fault(Kind.RESHAPE, "Vision MLP reshaped where axes had to move", "axis-order", TOWERS)
def tower_reshaped(victim: Victim) -> None:
    reshape_instead_of_transposing(victim, r"vision_encoder.*\.(mlp_out|wo)\.kernel")


@fault(Kind.BEHAVIOUR, "Indexer's top-k differs", "config-mismatch", [*INDEXED, *COMPRESSED])
def top_k(victim: Victim) -> None:
    victim.settings.append("indexer_topk=5")
