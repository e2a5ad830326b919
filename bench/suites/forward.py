"""One side of the forward pass on Qwen3-0.6B at 512 tokens, beside transformers."""

import random
from collections.abc import Iterator

from bench import entries, inputs
from bench.qwen3 import QWEN3_0_6B
from bench.race import Entry, Race, Targets
from bench.suites.convert import SMOKE
from bench.workspace import MAXTEXT_ENV, PROGRAM, Workspace

TARGETS = Targets(floor_ratio=1, peak_rss=entries.DEFAULT_PEAK_RSS)


def races(workspace: Workspace) -> Iterator[Race]:
    shape = SMOKE if workspace.smoke else QWEN3_0_6B
    model = inputs.hf_model(workspace, shape)
    compressed = inputs.maxtext_checkpoint(workspace, shape)
    tokens = ",".join(map(str, random.Random(0).choices(range(shape.vocab), k=512)))
    peer = [
        str(MAXTEXT_ENV / "bin/python"),
        "-m",
        "bench.peers.transformers_forward",
        str(model),
        tokens,
    ]
    options = ["--tokens", tokens, "--output", str(workspace.output / "logits.safetensors")]
    both = [str(word) for word in (PROGRAM, "validate", compressed, "--reference", model)]
    yield Race(
        title="Forward pass, Qwen3-0.6B, 512 tokens",
        floor=Entry("transformers, the call alone", peer, [model], times_itself=True),
        ours=[
            Entry(
                "`logits`, safetensors",
                [PROGRAM, "logits", model, *options],
                [model],
                targets=TARGETS,
            ),
            Entry(
                "`logits`, MaxText's zstd checkpoint",
                [PROGRAM, "logits", compressed, *options, "--model", "qwen3-0.6b"],
                [compressed],
                targets=TARGETS,
            ),
            Entry(
                "The forward check, both sides",
                [*both, "--checks", "forward"],
                [model, compressed],
                targets=Targets(floor_ratio=2, peak_rss=entries.DEFAULT_PEAK_RSS),
            ),
        ],
        peers=[],
        repeats=3,
    )
