"""Qwen3-0.6B: one forward pass and decoding beside transformers, and the proof beside one pass."""

import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench import entries, inputs
from bench.qwen3 import QWEN3_0_6B, Shape
from bench.race import Entry, Race, Targets
from bench.suites.convert import SMOKE
from bench.workspace import MAXTEXT_ENV, MIB, PROGRAM, Workspace

REPEATS = 3
PRESET = ["--model", "qwen3-0.6b"]
PASS = Targets(floor_ratio=1, peak_rss=entries.DEFAULT_PEAK_RSS)
PROOF = Targets(floor_ratio=1.4, peak_rss=entries.DEFAULT_PEAK_RSS)
PASS_TOKENS = 512  # As many as the forward check draws.
PROMPT_TOKENS = 8
NEW_TOKENS = 16
ROOMY_MIB = 2048  # The model fits.
DECODING = Targets(floor_ratio=1, peak_rss=(ROOMY_MIB + entries.OVERHEAD_MIB) * MIB)


def random_tokens(shape: Shape, count: int) -> str:
    return ",".join(map(str, random.Random(0).choices(range(shape.vocab), k=count)))


def transformers(label: str, script: str, model: Path, *words: str) -> Entry:
    command = [str(MAXTEXT_ENV / "bin/python"), "-m", f"bench.peers.{script}", str(model), *words]
    return Entry(label, command, [model], times_itself=True)


def pass_races(workspace: Workspace, shape: Shape) -> Iterator[Race]:
    model = inputs.hf_model(workspace, shape)
    compressed = inputs.maxtext_checkpoint(workspace, shape)
    raw = inputs.our_checkpoint(workspace, shape)
    tokens = random_tokens(shape, PASS_TOKENS)

    def logits(label: str, path: Path, targets: Targets, *words: str) -> Entry:
        options = ["--tokens", tokens, "--output", str(workspace.output / "logits.safetensors")]
        return Entry(label, [PROGRAM, "logits", path, *options, *words], [path], targets=targets)

    def proof(label: str, path: Path, *words: str) -> Entry:
        command: list[str | Path] = [PROGRAM, "validate", path, "--reference", model, *words]
        return Entry(label, command, [model, path], targets=PROOF)

    # The smoke model is not the preset's size, and its settings then come from the reference.
    preset = [] if workspace.smoke else PRESET
    yield Race(
        title=f"Forward pass, Qwen3-0.6B, {PASS_TOKENS} tokens",
        floor=transformers("transformers, the call alone", "transformers_forward", model, tokens),
        ours=[
            logits("`logits`, safetensors", model, PASS),
            logits("`logits`, MaxText's zstd checkpoint", compressed, PASS, *PRESET),
        ],
        peers=[],
        repeats=REPEATS,
    )
    yield Race(
        title="All six checks, Qwen3-0.6B",
        floor=logits("One forward pass: `logits`, safetensors", model, Targets()),
        ours=[
            proof("`validate`, our raw checkpoint", raw),
            proof("`validate`, MaxText's zstd checkpoint", compressed, *preset),
        ],
        peers=[],
        repeats=REPEATS,
    )


def decoding_race(workspace: Workspace, shape: Shape) -> Race:
    model = inputs.hf_model(workspace, shape)
    prompt = random_tokens(shape, PROMPT_TOKENS)

    def generate(label: str, path: Path, *words: str) -> Entry:
        options = ["--tokens", prompt, "--max-tokens", str(NEW_TOKENS), "--no-stop", *words]
        command: list[str | Path] = [PROGRAM, "generate", path, "--memory", f"{ROOMY_MIB}MiB"]
        return Entry(label, [*command, *options], [path], targets=DECODING)

    label = "transformers in bfloat16, the call alone"
    call = transformers(label, "transformers_generate", model, prompt, str(NEW_TOKENS))
    compressed = inputs.maxtext_checkpoint(workspace, shape)
    return Race(
        title=f"Decoding, Qwen3-0.6B, {NEW_TOKENS} tokens after {PROMPT_TOKENS}",
        floor=call,
        ours=[
            generate("`generate`, safetensors", model),
            generate("`generate`, our raw checkpoint", inputs.our_checkpoint(workspace, shape)),
            generate("`generate`, MaxText's zstd checkpoint", compressed, *PRESET),
        ],
        peers=[replace(call, label="transformers, the whole process", times_itself=False)],
        repeats=REPEATS,
    )


def races(workspace: Workspace) -> Iterator[Race]:
    shape = SMOKE if workspace.smoke else QWEN3_0_6B
    yield from pass_races(workspace, shape)
    yield decoding_race(workspace, shape)
