"""Faults in weights that a converter computes from LoRA factors."""

from collections.abc import Callable

import numpy as np
import safetensors.numpy

from faults.catalogue import Kind, fault
from faults.models import DENSE, LAYERS, Array, Tensors
from faults.victim import Victim

RANK, ALPHA = 4, 10
ADAPTED = ("query", "key", "value", "out", "gate", "up", "down")


def random_factors(victim: Victim, roles: tuple[str, ...]) -> Tensors:
    random = np.random.default_rng(victim.chance.randrange(2**32))
    factors: Tensors = {}
    for layer in range(LAYERS):
        for role in roles:
            kernel, name = victim.get(role, layer), victim.name(role, layer)
            inputs = kernel.size // kernel.shape[-1] if role == "out" else kernel.shape[0]
            a = random.normal(0, kernel.std(), (inputs, RANK))
            b = random.normal(0, 0.03, (RANK, kernel.size // inputs))
            factors |= {f"{name}_lora_a": a, f"{name}_lora_b": b}
    return {name: factor.astype(victim.dtype) for name, factor in factors.items()}


def mismerge(
    victim: Victim, layers: list[int], wrong: Callable[[Array], Array], only: str = ""
) -> None:
    """The reference is the base and an adapter. In `layers`, the update goes through `wrong`."""
    factors = random_factors(victim, ADAPTED)
    for layer in range(LAYERS):
        for role in ADAPTED:
            kernel, name = victim.get(role, layer), victim.name(role, layer)
            a, b = (factors[f"{name}_lora_{letter}"].astype(np.float32) for letter in "ab")
            update = ALPHA / RANK * a @ b
            if layer in layers and only in ("", role):
                update = wrong(update)
            victim.put(role, layer, kernel + update.reshape(kernel.shape))
    adapter = victim.folder / "adapter.safetensors"
    safetensors.numpy.save_file(factors, adapter)
    victim.original = victim.folder / "clean"
    victim.settings += [f"lora.lora_restore_path={adapter}", f"lora.lora_alpha={ALPHA}"]


@fault(Kind.LORA, "LoRA not merged", "lora-not-merged", DENSE)
def unmerged(victim: Victim) -> None:
    mismerge(victim, list(range(LAYERS)), np.zeros_like)


@fault(Kind.LORA, "LoRA merged for some tensors only", "lora-not-merged", DENSE)
def partly_merged(victim: Victim) -> None:
    mismerge(victim, [victim.one_layer()], np.zeros_like, victim.chance.choice(ADAPTED))


@fault(Kind.LORA, "LoRA merged with the wrong scale", "lora-scale", DENSE)
def wrong_scale(victim: Victim) -> None:
    times = victim.chance.choice([RANK, RANK**0.5, RANK / ALPHA, 2, -1])
    mismerge(victim, victim.some_layers(), lambda update: times * update)


@fault(Kind.LORA, "LoRA update left untransposed", "lora-axes", DENSE)
def wrong_axes(victim: Victim) -> None:
    mismerge(victim, victim.some_layers(), np.transpose, victim.chance.choice(ADAPTED))


@fault(Kind.LORA, "LoRA factors left over", "extra-tensor", DENSE)
def left_over(victim: Victim) -> None:
    victim.tensors |= random_factors(victim, ("query", "value"))
