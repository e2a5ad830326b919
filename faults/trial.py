"""Runs `validate` on clean and on damaged conversions."""

import random
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

from faults.catalogue import Fault
from faults.models import write_model
from faults.quantised import quantise_copy
from faults.victim import Victim

DTYPES = {"float32": np.float32, "bfloat16": ml_dtypes.bfloat16}
KEPT_WIDE = ("gate.bias", "tid2eid")


@dataclass(frozen=True)
class Outcome:
    failed_checks: set[str]
    named: bool  # With the right code, in the right layer, and no other diagnosis beside it.
    findings: list[str]


def victim_in(folder: Path, family: str, dtype: str, seed: int) -> Victim:
    original = write_model(folder / "original", family, DTYPES[dtype], seed)
    return Victim(original, family, folder, random.Random(f"{family} {dtype} {seed}"))


def judge(victim: Victim, code: str) -> Outcome:
    report = victim.validate()
    errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
    right = [finding for finding in errors if finding["code"] == code]
    diagnoses = {f["code"] for f in errors if f["check"] == "compare"} - {"damaged"}
    placed = victim.layer is None or {f["layer"] for f in right if f["check"] == "compare"} == {
        victim.layer
    }
    return Outcome(
        failed_checks={check["name"] for check in report["checks"] if check["status"] == "FAILURE"},
        named=bool(right) and placed and diagnoses <= {code},
        # A victim is rewritten without its record, which is no fault.
        findings=[
            f"{f['check']} {f['code']}: {f['message']}"
            for f in report["findings"]
            if f["code"] != "assumed-settings"
        ],
    )


def run_fault(folder: Path, fault: Fault, family: str, dtype: str, seed: int) -> Outcome:
    victim = victim_in(folder, family, dtype, seed)
    fault.seed(victim)
    return judge(victim, fault.code)


def run_clean(folder: Path, family: str, dtype: str, kind: str, seed: int) -> Outcome:
    """`kind` is "import", "export", "quantised" or "cast", an import rounded to bfloat16."""
    victim = victim_in(folder, family, dtype, seed)
    if kind == "export":
        victim.export()
    if kind == "quantised":
        quantise_copy(victim)
    if kind == "cast":
        victim.tensors = {
            name: values if name.endswith(KEPT_WIDE) else values.astype(ml_dtypes.bfloat16)
            for name, values in victim.tensors.items()
        }
    return judge(victim, "")
