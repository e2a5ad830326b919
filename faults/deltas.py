"""Delta syncs whose base is wrong. Prints a Markdown table; exits 1 if one ends wrongly."""

import contextlib
import itertools
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from tensorferry.sync import Receipt, Receiver, Sender, SyncError

from faults.sync import NAMES, PATIENCE, Weights, weights

TRANSPORTS = ["shm", "tcp", "file"]
HOLDERS = ["into", "copy"]
VICTIM = NAMES[-1]


def trained(old: Weights, seed: int, share: float = 0.02) -> Weights:
    random = np.random.default_rng(seed)
    return {
        name: np.where(random.random(x.shape) < share, -x, x).astype(x.dtype)
        for name, x in old.items()
    }


class Trial:
    """A trainer and a sampler, between which version 1 has been synced."""

    def __init__(self, transport: str, holder: str, folder: str) -> None:
        self.holder, self.is_folder = holder, transport == "file"
        self.address = "tcp://" if transport == "tcp" else f"{transport}://{folder}/sync"
        self.start_receiver()
        self.start_sender()
        self.version, self.now = 0, weights(1, ml_dtypes.bfloat16)
        self.sync()

    def start_receiver(self) -> None:
        self.model = weights(0, ml_dtypes.bfloat16)
        if self.holder == "into":
            self.receiver = Receiver(address=self.address, into=self.model)
        else:
            self.receiver = Receiver(self.model.__setitem__, self.address, delta=True)
        self.address = self.receiver.address

    def start_sender(self) -> None:
        self.sender = Sender(self.address, delta=True, timeout=PATIENCE)

    def train(self) -> None:
        self.version += 1
        self.now = trained(self.now, self.version)

    def sync(self) -> Receipt:
        self.train()
        with ThreadPoolExecutor(1) as trainer:
            sent = trainer.submit(self.sender.send, self.now, version=self.version)
            if self.is_folder:
                sent.result()
            return self.receiver.receive(PATIENCE)

    def base(self) -> Weights:
        return self.model if self.holder == "into" else dict(self.receiver.weights)


def restart_receiver(trial: Trial) -> None:
    trial.receiver.close()
    trial.start_receiver()


def miss_a_version(trial: Trial) -> None:
    """The sender's base moves on, as when it served only its other receivers."""
    trial.train()
    if trial.is_folder:
        trial.sender.send(trial.now, version=trial.version)
        return
    with Receiver(address="tcp://", delta=True) as other, ThreadPoolExecutor(1) as sampler:
        both = Sender([other.address], delta=True)
        both._base = trial.sender._base
        sampler.submit(other.receive, PATIENCE)
        both.send(trial.now, version=trial.version)


def flip_a_bit(base: Weights) -> None:
    base[VICTIM].reshape(-1).view(np.uint8)[1001] ^= 1


def damage_during_sync(trial: Trial) -> None:
    receiver, base = trial.receiver, trial.base()
    check = receiver._base_digest

    def check_and_damage() -> str | None:
        found = check()
        flip_a_bit(base)
        del receiver._base_digest
        return found

    receiver._base_digest = check_and_damage  # type: ignore[method-assign]


def break_off(trial: Trial) -> None:
    def tensors() -> Iterator[tuple[str, np.ndarray]]:
        yield from itertools.islice(trained(trial.now, 99).items(), 4)
        raise InterruptedError

    with ThreadPoolExecutor(1) as trainer:
        trainer.submit(trial.sender.send, tensors(), version=trial.version + 1)
        if not trial.is_folder:
            with contextlib.suppress(SyncError):
                trial.receiver.receive(PATIENCE)


@dataclass(frozen=True)
class Fault:
    title: str
    plant: Callable[[Trial], None]
    ends_in: str  # A full sync, a delta, or what the refusal says.
    in_a_folder: str = ""  # Where that differs.


FULL, DELTA = "a full sync", "a delta"
FAULTS = [
    Fault("Nothing goes wrong", lambda trial: None, DELTA),
    Fault("The receiver restarts", restart_receiver, FULL),
    Fault("The sender restarts", Trial.start_sender, FULL),
    Fault("The receiver misses a version", miss_a_version, FULL, in_a_folder=DELTA),
    Fault(
        "The receiver's weights are damaged before the sync",
        lambda trial: flip_a_bit(trial.base()),
        FULL,
    ),
    Fault(
        "The receiver's weights are damaged during the sync",
        damage_during_sync,
        f"the base of {VICTIM} is damaged",
    ),
    Fault("The previous delta was interrupted", break_off, DELTA, in_a_folder=FULL),
]


@dataclass(frozen=True)
class Outcome:
    ended_in: str
    as_expected: bool
    is_wrong: bool  # The sampler could go on to its rollout with other weights than the trainer's.
    recovered: bool


def run_trial(fault: Fault, transport: str, holder: str) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(transport, holder, folder)

        def is_right() -> bool:
            return all(trial.model[name].tobytes() == x.tobytes() for name, x in trial.now.items())

        fault.plant(trial)
        try:
            receipt = trial.sync()
            trial.receiver.require(trial.version)
            ended_in = FULL if receipt.sent_bytes >= receipt.bytes else DELTA
            is_wrong = not is_right()
        except SyncError as error:
            ended_in, is_wrong = str(error), trial.receiver.version == trial.version
        trial.sync()
        trial.receiver.close()
        expected = fault.in_a_folder if trial.is_folder and fault.in_a_folder else fault.ends_in
        return Outcome(ended_in, expected in ended_in, is_wrong, is_right())


def main() -> int:
    cases = list(itertools.product(TRANSPORTS, HOLDERS))
    print("| Fault | Trials | Ends in | As expected | Wrong weights | Next sync right |")
    print("| --- | ---: | --- | ---: | ---: | ---: |")
    missed = False
    for fault in FAULTS:
        outcomes = [run_trial(fault, *case) for case in cases]
        counts = [
            sum(outcome.as_expected for outcome in outcomes),
            sum(outcome.is_wrong for outcome in outcomes),
            sum(outcome.recovered for outcome in outcomes),
        ]
        missed |= counts != [len(cases), 0, len(cases)]
        ending = fault.ends_in.replace(VICTIM, "*name*")
        if fault.ends_in not in (FULL, DELTA):
            ending = f'the error "{ending}"'
        if fault.in_a_folder:
            ending += f" ({fault.in_a_folder} if sent through a folder)"
        print(
            "|", " | ".join(map(str, [fault.title, len(cases), ending, *counts])), "|", flush=True
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
