"""Runs the program, and reads and writes checkpoints with the real libraries."""

import json
import os
import shlex
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"
PROGRAM = Path(os.environ.get("TENSORFERRY", ROOT / "build/bin/tensorferry"))
# A sanitizer maps terabytes, and multiplies the memory in use.
IS_SANITIZED = "TENSORFERRY_SANITIZED" in os.environ
DENSE = ["llama", "mistral", "qwen2.5", "qwen3", "gemma2", "gemma3"]
BF16 = ml_dtypes.bfloat16
TOWER_MODULES = (
    "visual.",
    "vision_tower.",
    "embed_vision.",
    "vision_model.",
    "multi_modal_projector.",
)


def run(*words, status=0, **options):
    done = subprocess.run([PROGRAM, *map(str, words)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def with_small_scratch(folder, *words):
    """Runs the program with a TMPDIR of 1 MiB, which no other process sees."""
    script = 'mount -t tmpfs -o size=1m tmpfs "$TMPDIR" || exit 77; exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", PROGRAM, *words]
    folder.mkdir()
    env = os.environ | {"TMPDIR": str(folder)}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode == 77 or done.stderr.startswith("unshare:"):
        pytest.skip("This machine allows no private mounts.")
    return done


def peak_mib(*words, status=0):
    """The program's peak memory. It starts from a small process, whose own peak it inherits."""
    script = """import os, sys
_, ended, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{os.waitstatus_to_exitcode(ended)} {usage.ru_maxrss // 1024}")"""
    command = [sys.executable, "-S", "-c", script, PROGRAM, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    ended, peak = map(int, done.stdout.split()[-2:])
    assert ended == status, done.stderr
    return peak


def refused(*words, naming, status=2):
    """Runs a conversion that must fail, leaving nothing beside its destination."""
    parent = Path(words[1]).parent
    before = sorted(parent.iterdir())
    message = run("convert", *words, status=status).stderr
    for text in naming:
        assert text in message
    assert sorted(parent.iterdir()) == before


class Report(dict):
    def check(self, name):
        return next(check for check in self["checks"] if check["name"] == name)

    @property
    def errors(self):
        return [finding for finding in self["findings"] if finding["severity"] == "error"]

    @property
    def beside_assumption(self):
        """The other findings, for a checkpoint whose settings nothing records."""
        others = [finding for finding in self["findings"] if finding["code"] != "assumed-settings"]
        assert len(others) == len(self["findings"]) - 1
        return others

    @property
    def error(self):
        (only,) = self.errors
        return only


def report_of(*words, status=0, **options):
    report = Report(json.loads(run(*words, "--json", status=status, **options).stdout))
    assert report["status"] == ("FAILURE" if status else "SUCCESS")
    return report


def validate(*words, status=0, **options):
    return report_of("validate", *words, status=status, **options)


def ids(tokens):
    return ",".join(map(str, tokens))


def logits(path, tokens, file, *words):
    run("logits", path, "--tokens", ids(tokens), "--output", file, *words)
    return safetensors.numpy.load_file(file)["logits"]


def recorded(model):
    return safetensors.numpy.load_file(model / "logits.safetensors")


def full_size(blueprints, name, file, layout="scanned"):
    """A preset's checkpoint, with the shapes that real MaxText builds and no data."""
    shapes = json.loads((blueprints / f"{name}.json").read_text())[layout]
    return write_sparse_safetensors(file, {k.replace("-", "."): v for k, v in shapes.items()})


def edited_tree(tree, file, edit):
    """A flat copy of a MaxText tree, after `edit` has changed its dict of tensors."""
    tensors = {k.removeprefix("params.params."): v.copy() for k, v in restore(tree).items()}
    edit(tensors)
    safetensors.numpy.save_file({k: np.ascontiguousarray(v) for k, v in tensors.items()}, file)
    return file


def printed_arguments(done):
    words = shlex.split(done.stdout.splitlines()[-1])
    return dict(word.split("=", 1) for word in words)


def as_words(settings):
    return [f"{key}={value}" for key, value in settings.items()]


class Golden:
    def __init__(self, folder):
        self.folder = folder
        self.hf = folder / "hf"
        # Some families are published under other names than transformers saves.
        self.published = folder / "hf-released" if (folder / "hf-released").is_dir() else self.hf
        described = json.loads((folder / "overrides.json").read_text())
        self.name = described["model_name"]
        self.overrides = described["overrides"]
        self.words = ["--model", self.name, *as_words(self.overrides)]
        self.layouts = [name for name in ("scanned", "unscanned") if (folder / name).is_dir()]
        self.tower_words = as_words(described.get("multimodal_overrides", {}))
        self.version = ["--maxtext-version", described.get("maxtext", "e591f30")]

    def __truediv__(self, name):
        return self.folder / name

    def trigger(self, **fields):
        """An Airflow trigger document for the scanned tree."""
        return {
            "run_name": "nightly",
            "maxtext_model_name": self.name,
            "checkpoint_gcs_path": str(self / "scanned"),
            "maxtext_overrides": self.overrides,
        } | fields


class Goldens:
    def __init__(self, root):
        self.root = root

    def __call__(self, family):
        return Golden(self.root / family)

    def all(self):
        return [Golden(folder) for folder in sorted(self.root.iterdir())]


def raw_tensors(file):
    """Name to dtype, shape and bytes, through the safetensors library's checks."""
    entries = safetensors.deserialize(Path(file).read_bytes())
    return {name: (t["dtype"], t["shape"], bytes(t["data"])) for name, t in entries}


def load_hf(folder):
    files = sorted(Path(folder).glob("*.safetensors"))
    return {name: t for file in files for name, t in safetensors.numpy.load_file(file).items()}


def text_model(tensors):
    """A multimodal model's tensors without its towers, named as its language model has them."""
    # Llama 4 nests its whole text model.
    outer = "language_model." if any(name.startswith("vision_model.") for name in tensors) else ""
    return {
        name.removeprefix(outer).replace("model.language_model.", "model."): tensor
        for name, tensor in tensors.items()
        if not any(module in name for module in TOWER_MODULES)
    }


def load_config(folder):
    return json.loads((Path(folder) / "config.json").read_text())


def save_hf(folder, tensors, config):
    folder.mkdir(parents=True)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def edited_hf(source, folder, tensors=None, **config):
    """A copy with tensors replaced (or removed, with None) and config members set."""
    merged = {k: v for k, v in (load_hf(source) | (tensors or {})).items() if v is not None}
    return save_hf(folder, merged, load_config(source) | config)


def flatten(tree, prefix=""):
    if not isinstance(tree, dict):
        return {prefix[:-1]: tree}
    return {k: v for key in tree for k, v in flatten(tree[key], f"{prefix}{key}.").items()}


def nest(flat):
    tree = {}
    for name, value in flat.items():
        *parents, leaf = name.split(".")
        node = tree
        for key in parents:
            node = node.setdefault(key, {})
        node[leaf] = value
    return tree


def restore(tree):
    """The weights of a tree, as real Orbax reads them."""
    import jax
    import orbax.checkpoint as ocp

    checkpointer = ocp.PyTreeCheckpointer()
    leaves = checkpointer.metadata(tree).item_metadata.tree
    as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), leaves)
    flat = flatten(checkpointer.restore(tree, restore_args=as_numpy))
    return {name: value for name, value in flat.items() if name != "step"}


def save_orbax(tree, flat, **handler_options):
    import orbax.checkpoint as ocp

    handler = ocp.PyTreeCheckpointHandler(**({"use_zarr3": True} | handler_options))
    ocp.Checkpointer(handler).save(tree, nest(flat))
    return tree


def assert_same(actual, expected, atol=0):
    assert sorted(actual) == sorted(expected)
    for name, want in expected.items():
        got = actual[name]
        assert (got.dtype, got.shape) == (want.dtype, want.shape), name
        if atol:
            np.testing.assert_allclose(got, want, rtol=2e-7, atol=atol, err_msg=name)
        else:
            assert got.tobytes() == want.tobytes(), name


def copy_of(source, destination):
    return Path(shutil.copytree(source, destination))


def largest_file(folder):
    return max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)


def flip_bit(file, offset=None):
    data = bytearray(file.read_bytes())
    data[len(data) // 2 if offset is None else offset] ^= 4
    file.write_bytes(data)


def write_sparse_safetensors(file, shapes):
    """A bfloat16 file of any size that takes no disk."""
    header, end = {}, 0
    for name, shape in shapes.items():
        size = 2 * int(np.prod(shape))
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end + size]}
        end += size
    text = json.dumps(header).encode()
    file.write_bytes(struct.pack("<Q", len(text)) + text)
    os.truncate(file, 8 + len(text) + end)
    return file


def random_llama(folder, *, embed, heads, kv_heads, head, mlp, layers, vocab, dtype=BF16, **config):
    random = np.random.default_rng(0)

    def normal(*shape, mean=0.0):
        values = random.standard_normal(shape, dtype=np.float32)
        return (mean + values * (0.1 if mean else shape[-1] ** -0.5)).astype(dtype)

    tensors = {
        "model.embed_tokens.weight": normal(vocab, embed),
        "model.norm.weight": normal(embed, mean=1),
        "lm_head.weight": normal(vocab, embed),
    }
    for layer in range(layers):
        for name, value in {
            "input_layernorm": normal(embed, mean=1),
            "post_attention_layernorm": normal(embed, mean=1),
            "self_attn.q_proj": normal(heads * head, embed),
            "self_attn.k_proj": normal(kv_heads * head, embed),
            "self_attn.v_proj": normal(kv_heads * head, embed),
            "self_attn.o_proj": normal(embed, heads * head),
            "mlp.gate_proj": normal(mlp, embed),
            "mlp.up_proj": normal(mlp, embed),
            "mlp.down_proj": normal(embed, mlp),
        }.items():
            tensors[f"model.layers.{layer}.{name}.weight"] = value
    described = {
        "model_type": "llama",
        "hidden_size": embed,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "vocab_size": vocab,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    }
    return save_hf(folder, tensors, described | config)


def llama_in_maxtext(folder):
    """Llama 3.1's scanned MaxText tensors, worked out in NumPy."""
    hf, config = load_hf(folder), load_config(folder)
    embed, head = config["hidden_size"], config["head_dim"]

    def stack(name, change):
        layers = range(config["num_hidden_layers"])
        return np.stack([change(hf[f"model.layers.{i}.{name}.weight"]) for i in layers], axis=1)

    def paired(matrix):
        return matrix.T.reshape(embed, -1, 2, head // 2).swapaxes(2, 3).reshape(embed, -1, head)

    def query(matrix):
        scaled = paired(matrix).astype(np.float32) * np.float32(1 / np.sqrt(head))
        return scaled.astype(matrix.dtype)

    layers = {
        "pre_self_attention_layer_norm.scale": stack("input_layernorm", np.asarray),
        "post_self_attention_layer_norm.scale": stack("post_attention_layernorm", np.asarray),
        "self_attention.query.kernel": stack("self_attn.q_proj", query),
        "self_attention.key.kernel": stack("self_attn.k_proj", paired),
        "self_attention.value.kernel": stack(
            "self_attn.v_proj", lambda m: m.T.reshape(embed, -1, head)
        ),
        "self_attention.out.kernel": stack(
            "self_attn.o_proj", lambda m: m.T.reshape(-1, head, embed)
        ),
        "mlp.wi_0.kernel": stack("mlp.gate_proj", np.transpose),
        "mlp.wi_1.kernel": stack("mlp.up_proj", np.transpose),
        "mlp.wo.kernel": stack("mlp.down_proj", np.transpose),
    }
    tensors = {f"decoder.layers.{name}": value for name, value in layers.items()} | {
        "token_embedder.embedding": hf["model.embed_tokens.weight"],
        "decoder.decoder_norm.scale": hf["model.norm.weight"],
        "decoder.logits_dense.kernel": hf["lm_head.weight"].T,
    }
    return {f"params.params.{k}": np.ascontiguousarray(v) for k, v in tensors.items()}
