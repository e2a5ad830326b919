"""Prints how many seconds transformers takes to decode in bfloat16, with the model loaded."""

import sys
import time

import torch
import transformers


def main() -> None:
    folder, tokens, count = sys.argv[1:]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).eval()
    ids = torch.tensor([[int(token) for token in tokens.split(",")]])
    with torch.no_grad():
        model(ids)  # Starts the thread pool and touches every weight.
        start = time.perf_counter()
        model.generate(ids, do_sample=False, min_new_tokens=int(count), max_new_tokens=int(count))
    print(f"seconds: {time.perf_counter() - start}")


if __name__ == "__main__":
    main()
