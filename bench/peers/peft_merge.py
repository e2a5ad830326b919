"""Prints how many seconds PEFT takes to load a model and an adapter, merge them and save."""

import sys
import time

import peft
import transformers


def main() -> None:
    base, adapter, output = sys.argv[1:]
    start = time.perf_counter()
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype="auto")
    peft.PeftModel.from_pretrained(model, adapter).merge_and_unload().save_pretrained(output)
    print(f"seconds: {time.perf_counter() - start}")


if __name__ == "__main__":
    main()
