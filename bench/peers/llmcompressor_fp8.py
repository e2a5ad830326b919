"""Quantises SOURCE to OUTPUT with llm-compressor's data-free path, and times that call alone."""

import os
import sys
import time

from llmcompressor import model_free_ptq


def main() -> None:
    source, output = sys.argv[1:]
    start = time.perf_counter()
    model_free_ptq(
        source,
        output,
        scheme="FP8_BLOCK",
        ignore=["model.embed_tokens", "lm_head"],
        max_workers=len(os.sched_getaffinity(0)),
        device="cpu",
    )
    os.sync()
    print(f"seconds: {time.perf_counter() - start}")


if __name__ == "__main__":
    main()
