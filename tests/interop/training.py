"""Command lines and data for MaxText's trainers, which peers/run_trainers.py runs."""

import json
import string

import pyarrow.parquet
from tiny_models import TOKENS

# How to train, never what. In float32, the trained model's logits are a fine judge.
SETTINGS = {
    "steps": 2,
    "per_device_batch_size": 1,
    "max_target_length": len(TOKENS),
    "max_prefill_predict_length": 8,
    "learning_rate": 0.01,
    "dtype": "float32",
    "attention": "dot_product",
    "sparse_matmul": "false",
    "eval_interval": -1,
}
SYNTHETIC = ["dataset_type=synthetic"]
SUMS = [(f"{number}+2", f"It is {number + 2}.") for number in range(16)]
CHAT_TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role[0] }}:{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>a:{% endif %}"
)


def training_job(trainer, run, words, tokens=TOKENS):
    """A job that trains in the folder `run`. `words` take the place of SETTINGS."""
    settings = SETTINGS | {"base_output_directory": run.parent, "run_name": run.name}
    if trainer == "rl":  # It counts batches and has no such settings.
        del settings["steps"], settings["per_device_batch_size"], settings["sparse_matmul"]
    settings |= dict(word.split("=", 1) for word in words)
    arguments = [f"{key}={value}" for key, value in settings.items()]
    return {"action": trainer, "arguments": arguments, "tokens": tokens}


def write_tokenizer(folder):
    """One token for each character, and few enough for a tiny model."""
    special = ["<pad>", "<s>", "</s>", "<unk>"]
    names = [*special, *string.ascii_letters, *string.digits, *" +.:"]
    vocabulary = {name: number for number, name in enumerate(names)}
    # Spelled out, because newer `tokenizers` than the peers' save a form that they cannot read.
    model = {"type": "BPE", "vocab": vocabulary, "merges": [], "unk_token": "<unk>"}
    tokenizer = {"version": "1.0", "added_tokens": [], "decoder": {"type": "Fuse"}, "model": model}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = dict(zip(["pad_token", "bos_token", "eos_token", "unk_token"], special, strict=True))
    config |= {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": CHAT_TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def write_data(run, rows):
    file = run.with_name(f"{run.name}-data") / "train.parquet"
    file.parent.mkdir()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file)
    return file


def reading(file, model):
    words = [f"hf_path={file.parent}", "train_split=train", "grain_worker_count=0"]
    return [*words, "tokenizer_type=huggingface", f"tokenizer_path={model}"]


def chats(run, model):
    """Writes data for SFT, and returns the words that read it with the tokenizer of `model`."""
    rows = [
        {"messages": [{"role": "user", "content": ask}, {"role": "assistant", "content": answer}]}
        for ask, answer in SUMS
    ]
    return reading(write_data(run, rows), model)


def one_chat(run, model):
    """The same chat throughout, which both trainers read alike wherever they resume."""
    chat = [{"role": "user", "content": "1+2"}, {"role": "assistant", "content": "It is 3."}]
    words = reading(write_data(run, [{"messages": chat}] * 64), model)
    as_sft = ["use_sft=true", "sft_train_on_completion_only=true", "packing=false"]
    return [*words, *as_sft, "dataset_type=hf", "train_data_columns=[messages]"]


def grain_text(run, model):
    """Text for the pre-trainer, whose iterator has a state."""
    rows = [{"text": f"{n} and {n * n} make {n + n * n}. " * 3} for n in range(64)]
    words = ["dataset_type=grain", "grain_file_type=parquet", "grain_worker_count=0"]
    words += [f"grain_train_files={write_data(run, rows)}", "tokenizer_type=huggingface"]
    return [*words, f"tokenizer_path={model}"]


def preferences(run, model):
    """The same for DPO."""
    rows = [{"prompt": ask, "chosen": answer, "rejected": "No idea."} for ask, answer in SUMS]
    return [*reading(write_data(run, rows), model), "train_data_columns=[prompt,chosen,rejected]"]


def questions(run, model):
    """The same for RL."""
    file = write_data(run, [{"question": ask, "answer": answer} for ask, answer in SUMS])
    template = file.with_name("template.json")
    template.write_text(json.dumps({"SYSTEM_PROMPT": "", "TEMPLATE": "{question}"}))
    return [
        "dataset_name=sums",
        f"hf_train_files={file}",
        f"data_template_path={template}",
        f"tokenizer_path={model}",
        "max_prefill_predict_length=24",
        "num_batches=3",
        "num_test_batches=0",
    ]


def chat_template(folder):
    """The one that transformers uses."""
    file = folder / "chat_template.jinja"
    if file.exists():
        return file.read_text()
    return json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]


def assert_keeps_what_is_not_weights(export, original):
    found, wanted = (json.loads((path / "config.json").read_text()) for path in (export, original))
    for key in ("max_position_embeddings", "vocab_size", "bos_token_id", "eos_token_id"):
        assert found[key] == wanted[key], key
    assert (export / "tokenizer.json").read_bytes() == (original / "tokenizer.json").read_bytes()
    assert chat_template(export) == chat_template(original)
