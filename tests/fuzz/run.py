"""Fuzzes each parser, and planning, for a time: `run.py [--seconds N] [--jobs N] [TARGET...]`."""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import syncs
from seeds import MAKERS, MOST_BYTES, ROOT, write_seeds

FUZZER = ROOT / "build/address/bin/tensorferry_fuzz"
WORK = ROOT / "build/fuzz"
# msgpack asks malloc for whatever a file claims, and copes with a refusal. `new` still throws.
# Clang links libFuzzer's C++ library ahead of the sanitizer's.
ASAN_OPTIONS = "allocator_may_return_null=1:max_allocation_size_mb=1024:verify_asan_link_order=0"
TARGETS = [*MAKERS, "syncs"]


def fuzz(seconds, target):
    if target == "syncs":
        print(f"syncs: nothing in {seconds} s, {syncs.fuzz(seconds):,} inputs", flush=True)
        return True
    corpus, log = WORK / target, WORK / f"{target}.log"
    corpus.mkdir(parents=True, exist_ok=True)
    write_seeds(target, corpus)
    flags = {
        "max_total_time": seconds,
        "max_len": MOST_BYTES,
        "timeout": 25,
        "rss_limit_mb": 3072,
        "dict": Path(__file__).with_name("words.dict"),
        "artifact_prefix": f"{WORK}/{target}-",
    }
    variables = {"FUZZ_TARGET": target, "ASAN_OPTIONS": ASAN_OPTIONS, "TMPDIR": "/dev/shm"}
    with log.open("w") as output:
        command = [FUZZER, corpus, *(f"-{name}={value}" for name, value in flags.items())]
        done = subprocess.run(command, env=variables, stderr=output, cwd=WORK)
    text = log.read_text(errors="replace")
    if done.returncode:
        print(f"{target}: a finding, in {log}. Mend it, and make it a test.", flush=True)
    else:
        runs, edges = re.findall(r"#(\d+)\s+DONE\s+cov: (\d+)", text)[-1]
        print(f"{target}: nothing in {seconds} s, {int(runs):,} inputs, {edges} edges", flush=True)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(TARGETS)} (default: all)")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"no target {', '.join(unknown)}: choose from {', '.join(TARGETS)}")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(partial(fuzz, arguments.seconds), arguments.targets or TARGETS))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
