"""One sample of each form that the program stores.

Run this file at each release. It writes tests/data/stored-VERSION.tar.xz, which is then never
changed, and test_stored_forms.py holds every later release to all such archives.
"""

import json
import re
import shlex
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from servers import files_in, google_cloud, hugging_face, write_files
from support import DATA, edited_hf, llama_in_maxtext, load_hf, random_llama, run
from tensorferry.sync import Sender

SIZES = dict(embed=16, heads=2, kv_heads=1, head=8, mlp=24, layers=2, vocab=32)
SIZE_WORDS = "base_emb_dim=16 base_mlp_dim=24 base_num_query_heads=2 base_num_kv_heads=1 head_dim=8"
TOKENS = "--tokens=3,1,4,1,5"
TUNED = "params.params.decoder.layers.mlp.wi_0.kernel"

# By the name of what they write, the commands. `source` is not written by the program.
TREES = {
    "scanned": "convert source scanned",
    "scanned-zstd": "convert source scanned-zstd --compress",
    "unscanned": "convert source unscanned scan_layers=false",
    "unscanned-zstd": "convert source unscanned-zstd --compress scan_layers=false",
    "nnx-sft": "convert source nnx-sft --tree=nnx-sft",
    "nnx-rl": "convert source nnx-rl --tree=nnx-rl",
}
EXPORTS = {
    "hf": "convert scanned hf",
    "hf-sharded": "convert scanned hf-sharded --shard-size=4KB",
    "flat.safetensors": "convert scanned flat.safetensors --to=safetensors",
}
ROLLOUTS = {
    "direct.safetensors": "rollout scanned direct.safetensors --target=direct --shards=2",
    "native.safetensors": "rollout scanned native.safetensors --target=native --shards=2",
    "rollout-hf": "rollout scanned rollout-hf --target=hf",
}
# These are in the archives from 0.2.0 on.
COPIES = {
    "fp8": "convert scanned fp8 --quantize=fp8",
    "fp8-channel": "convert scanned fp8-channel --quantize=fp8-channel",
    "for-mesh": "convert source for-mesh --devices=2 ici_fsdp_parallelism=2",
    "tunix": "convert source tunix --tree=tunix",
}
LATER_ROLLOUTS = [
    f"rollout scanned {target}.safetensors --target={target} --shards=2"
    for target in ("vllm", "tpu-inference")
]
ADAPTER = (
    f"--to=peft --model=llama3.1-8b {SIZE_WORDS} base_num_decoder_layers=2 vocab_size=32"
    " lora.lora_alpha=4"
)
# Unfinished work: the command, less its destination and its part.
STAGED = "convert source {} --to=hf"
MEASURED = f"validate swapped --reference=source {TOKENS}"

# The exit status, and the command that prints each with --json.
REPORTS = {
    "inspect": (0, "inspect scanned"),
    "convert": (0, "convert source imported"),
    "convert-dry-run": (0, "convert scanned planned --dry-run"),
    "validate": (0, f"validate scanned --reference=source {TOKENS} --decode --max-tokens=2"),
    "validate-failure": (1, f"validate swapped --reference=scanned {TOKENS}"),
    "validate-skipped": (0, "validate --model=llama3.1-8b"),
    "diff": (1, "diff swapped source"),
    "blueprint": (0, "blueprint --model=llama3.1-8b"),
    "models": (0, "models"),
    "generate": (0, f"generate scanned {TOKENS} --max-tokens=2"),
    "config-show": (0, "config show --model=llama3.1-8b"),
    "config-check": (0, "config check --model=llama3.1-8b --devices=8"),
    "config-check-failure": (1, "config check --model=llama3.1-8b ici_tensor_parallelism=16"),
    "rollout-verify": (1, "rollout scanned native.safetensors --target=native --shards=1 --verify"),
    "guard-tags": (0, "guard tags code"),
    "guard-drift": (1, "guard drift code/copy.py code/original.py"),
}


def run_in(folder, command, status=0):
    return run(*shlex.split(command), status=status, cwd=folder)


def report(folder, name):
    status, command = REPORTS[name]
    return run_in(folder, command + " --json", status).stdout


def trigger_report(folder):
    run_in(folder, "validate swapped --trigger=trigger.json --checks=shapes,trace,compare", 1)
    (file,) = (folder / "reports").iterdir()
    return file.read_text()


def junit_report(folder):
    run_in(folder, f"{MEASURED} --report=report.xml", 1)
    return (folder / "report.xml").read_text()


def write_inputs(folder):
    source = random_llama(folder / "source", **SIZES)
    (source / "tokenizer_config.json").write_text("{}\n")
    hf = load_hf(source)
    gate, up = (f"model.layers.1.mlp.{name}_proj.weight" for name in ("gate", "up"))
    edited_hf(source, folder / "swapped", {gate: hf[up], up: hf[gate]})
    random = np.random.default_rng(0)
    inputs, layers, outputs = llama_in_maxtext(source)[TUNED].shape
    factors = {
        TUNED + "_lora_a": random.standard_normal((inputs, layers, 2), np.float32),
        TUNED + "_lora_b": random.standard_normal((2, layers, outputs), np.float32),
    }
    safetensors.numpy.save_file(factors, folder / "factors.safetensors")
    sizes = dict(word.split("=") for word in SIZE_WORDS.split())
    trigger = {
        "run_name": "stored",
        "checkpoint_gcs_path": "gs://bucket/replaced-by-the-path",
        "maxtext_model_name": "llama3.1-8b",
        "maxtext_overrides": sizes | {"base_num_decoder_layers": 2, "vocab_size": 32},
        "hf_model_path": "./source",
    }
    texts = {
        "trigger.json": json.dumps(trigger),
        "code/original.py": 'def f(x):\n    return checkpoint_name(x + 1, "mlpwo")\n',
        "code/copy.py": "def f(x):\n    return checkpoint_name(x + 2, name)\n",
    }
    write_files(folder, {name: text.encode() for name, text in texts.items()})


def synced(folder, version):
    weights = {name: x.copy() for name, x in load_hf(folder / "source").items()}
    for weight in weights.values():
        weight.flat[0] = version
    return weights


def write_samples(folder, bucket):
    write_inputs(folder)
    for command in (*(TREES | EXPORTS | ROLLOUTS | COPIES).values(), *LATER_ROLLOUTS):
        run_in(folder, command)
    sender = Sender(f"file://{folder}/syncs", delta=True)
    for version in (1, 2):
        sender.send(synced(folder, version), version=version)
    run_in(folder, f"convert factors.safetensors adapter {ADAPTER}")
    run_in(folder, f"logits scanned {TOKENS} --output=logits.safetensors")
    for destination in ("staged-on-disk/out", "gs://bucket/out"):
        for part in range(2):
            run_in(folder, f"{STAGED.format(destination)} --part={part}/2")
    write_files(folder / "staged-in-bucket", bucket.files())
    parts = [run_in(folder, f"{MEASURED} --part={part}/2").stdout for part in range(2)]
    files = files_in(folder) | {"measured-parts": "".join(parts).encode()}
    printed = {f"{name}.json": report(folder, name) for name in REPORTS}
    printed |= {"trigger.json": trigger_report(folder), "junit.xml": junit_report(folder)}
    for name, text in printed.items():
        files[f"printed/{name}"] = text.replace(f"{folder}/", "").encode()
    for name in (name for name in files if "/sources-" in name):
        files[name] = files[name].replace(f"{folder}/".encode(), b"")
    assert not [name for name, data in files.items() if str(folder).encode() in data]
    return files


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def main():
    version = re.search(r"\d+(\.\d+)+", run("--version").stdout)[0]
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        root = Path(name).resolve()
        with google_cloud(patch, root) as (bucket, _), hugging_face(patch, root):
            files = write_samples(root / "work", bucket)
        with tarfile.open(DATA / f"stored-{version}.tar.xz", "x:xz") as archive:
            archive.add(write_files(root / "kept", files), version, filter=anonymous)


if __name__ == "__main__":
    main()
