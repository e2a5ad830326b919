"""Prints how many seconds transformers' float32 forward call takes, with the model loaded."""

import sys
import time

import torch
import transformers


def main() -> None:
    folder, tokens = sys.argv[1:]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    ids = torch.tensor([[int(token) for token in tokens.split(",")]])
    with torch.no_grad():
        model(ids[:, :8])  # Starts the thread pool and touches every weight.
        start = time.perf_counter()
        model(ids)
    print(f"seconds: {time.perf_counter() - start}")


if __name__ == "__main__":
    main()
