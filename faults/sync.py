"""Weight syncs that go wrong. Prints a Markdown table; exits 1 on a miss or a false alarm."""

import itertools
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from tensorferry.sync import Receiver, Sender, SyncError, digest
from tensorferry.sync.link import Message, Outgoing

Weights = dict[str, np.ndarray]
Say = Callable[[Message, np.ndarray], None]
Tamper = Callable[[Say, Message, np.ndarray], None]

ADDRESSES = {"shared memory": None, "TCP": "tcp://127.0.0.1"}
PATIENCE = 300  # Seconds; no trial waits on it unless something hangs.
DTYPES = [np.float32, ml_dtypes.bfloat16]
SHAPES = {"norm": (64,), "q_proj": (96, 64), "experts": (8, 64, 160)}
NAMES = [f"layers.{layer}.{kind}" for layer in range(3) for kind in SHAPES]


def weights(version: int, dtype: Any = np.float32) -> Weights:
    random = np.random.default_rng(version)
    return {name: random.normal(size=SHAPES[name.split(".")[-1]]).astype(dtype) for name in NAMES}


class Sealed(dict[str, Any]):
    """A message that keeps its digest, whatever bytes go with it."""

    def __setitem__(self, key: str, value: Any) -> None:
        self.setdefault(key, value)


class FaultySender(Sender):
    """Its transport does `tamper` to one tensor, after that has been accounted for."""

    def __init__(self, address: str, victim: str, tamper: Tamper) -> None:
        super().__init__(address, timeout=PATIENCE)
        self.victim, self.tamper = victim, tamper

    def _dial(self, address: str) -> Outgoing:
        link = super()._dial(address)
        say = link.say_tensor

        def say_wrongly(message: Message, array: np.ndarray) -> None:
            if message["name"] != self.victim:
                return say(message, array)
            message["digest"] = digest(self.victim, array)
            self.tamper(say, Sealed(message), array)

        link.say_tensor = say_wrongly  # type: ignore[method-assign]
        return link


@dataclass(frozen=True)
class Trial:
    """Version 1 is applied, and version 2 is due."""

    address: str
    victim: str
    dtype: Any

    @property
    def tensors(self) -> Weights:
        return weights(2, self.dtype)

    def send(self, tensors: Any, version: int = 2) -> None:
        Sender(self.address, timeout=PATIENCE).send(tensors, version=version)

    def tamper(self, tamper: Tamper) -> None:
        FaultySender(self.address, self.victim, tamper).send(self.tensors, version=2)

    def change(self, change: Callable[[np.ndarray], np.ndarray]) -> None:
        self.tamper(lambda say, message, array: say(message, np.ascontiguousarray(change(array))))


def flip_bit(array: np.ndarray) -> np.ndarray:
    changed = array.copy()
    changed.reshape(-1).view(np.uint8)[array.nbytes // 2] ^= 1
    return changed


def say_twice(say: Say, message: Message, array: np.ndarray) -> None:
    say(message, array)
    say(message, array)


def send_and_die(trial: Trial) -> None:
    def tensors() -> Iterator[tuple[str, np.ndarray]]:
        for name, array in trial.tensors.items():
            yield name, array
            if name == trial.victim:
                os.kill(os.getpid(), signal.SIGKILL)

    trial.send(tensors())


def kill_sender(trial: Trial) -> None:
    process = multiprocessing.get_context("spawn").Process(target=send_and_die, args=[trial])
    process.start()
    process.join()


def drift(trial: Trial) -> None:
    renamed = {trial.victim: trial.victim.replace("layers.", "layers_")}
    trial.send({renamed.get(name, name): array for name, array in trial.tensors.items()})


@dataclass(frozen=True)
class Fault:
    title: str
    plant: Callable[[Trial], None] | None  # None sends nothing.
    message: str  # What the refusal must say, with {} for the tensor.


FAULTS = [
    Fault("A tensor's name has drifted", drift, "Has the name {} drifted?"),
    Fault(
        "The trainer skips a tensor",
        lambda t: t.send({name: x for name, x in t.tensors.items() if name != t.victim}),
        "{} never arrived",
    ),
    Fault("A tensor is lost on the way", lambda t: t.tamper(lambda *_: None), "{} was sent, but"),
    Fault("A tensor arrives twice", lambda t: t.tamper(say_twice), "{} arrived twice"),
    Fault(
        "A tensor's rows are permuted on the way",
        lambda t: t.change(lambda array: np.roll(array, 1, axis=0)),
        "{} changed on the way",
    ),
    Fault("One bit flips on the way", lambda t: t.change(flip_bit), "{} changed on the way"),
    Fault("The sender is killed", kill_sender, "the sender went away"),
    Fault("The version is stale", lambda t: t.send(t.tensors, version=1), "version 1 is stale"),
    Fault("The rollout comes before the sync", None, "should be version 2, but it is 1"),
]


@dataclass(frozen=True)
class Outcome:
    refusal: str  # Empty if the sampler went on to its rollout.
    version: int | None
    recovered: bool  # Whether a good sync then gave the right model.


def run_trial(fault: Fault, address: str | None, victim: str, dtype: Any) -> Outcome:
    model: Weights = {}
    receiver = Receiver(
        lambda name, array: model.update({name: array.copy()}),
        address,
        expect=weights(0, dtype),
        timeout=PATIENCE,
    )
    trial = Trial(receiver.address, victim, dtype)
    with receiver, ThreadPoolExecutor(1) as trainer:
        trainer.submit(trial.send, weights(1, dtype), 1)
        receiver.receive(PATIENCE)
        refusal = ""
        try:
            if fault.plant is not None:
                trainer.submit(fault.plant, trial)
                receiver.receive(PATIENCE)
            receiver.require(2)
        except SyncError as error:
            refusal = str(error)
        version = receiver.version
        trainer.submit(trial.send, weights(3, dtype), 3)
        receiver.receive(PATIENCE)
        receiver.require(3)
    recovered = all(model[name].tobytes() == x.tobytes() for name, x in weights(3, dtype).items())
    return Outcome(refusal, version, recovered)


def main() -> int:
    cases = list(itertools.product(ADDRESSES.values(), [NAMES[0], NAMES[4], NAMES[-1]], DTYPES))
    print("| Fault | Trials | Refused | Named | Next sync right | Message |")
    print("| --- | ---: | ---: | ---: | ---: | --- |")
    missed = False
    for fault in FAULTS:
        outcomes = [(run_trial(fault, *case), fault.message.format(case[1])) for case in cases]
        counts = [
            sum(bool(outcome.refusal) and outcome.version == 1 for outcome, _ in outcomes),
            sum(message in outcome.refusal for outcome, message in outcomes),
            sum(outcome.recovered for outcome, _ in outcomes),
        ]
        missed |= min(counts) < len(cases)
        cells = [fault.title, len(cases), *counts, fault.message.format("*name*")]
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    clean = Fault("", lambda trial: trial.send(trial.tensors), "")
    alarms = sum(bool(run_trial(clean, *case).refusal) for case in cases)
    print(f"\n{alarms} of {len(cases)} clean syncs were refused.")
    return int(missed or alarms > 0)


if __name__ == "__main__":
    sys.exit(main())
