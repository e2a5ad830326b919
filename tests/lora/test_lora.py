"""Merging LoRA factors, and exporting them for PEFT, against NumPy."""

import json

import numpy as np
import pytest
import safetensors.numpy
from support import (
    BF16,
    as_words,
    assert_same,
    load_hf,
    printed_arguments,
    random_llama,
    refused,
    report_of,
    restore,
    run,
    save_orbax,
    validate,
)

RANK, ALPHA, LAYERS = 3, 5, 3
SAY_ALPHA = f"lora.lora_alpha={ALPHA}"
SIZES = dict(embed=40, heads=4, kv_heads=2, head=12, mlp=150, layers=LAYERS, vocab=50)


class Tuned:
    """A Llama 3.1, which has both a fold and a RoPE reorder, with random factors."""

    def __init__(self, folder, *layout, dtype=np.float32, only="", sizes=SIZES, rank=RANK):
        self.folder = folder
        self.original = random_llama(folder / "original", dtype=dtype, **sizes)
        printed = printed_arguments(run("convert", self.original, folder / "base", *layout))
        self.base = printed.pop("load_parameters_path")
        self.words = as_words(printed)
        self.weights = restore(folder / "base/0/items")
        self.factors, self.merged = {}, {k: v.astype(np.float64) for k, v in self.weights.items()}
        axis = int(printed.get("param_scan_axis", 1)) if printed["scan_layers"] == "true" else None
        random = np.random.default_rng(2)
        for name, kernel in self.merged.items():
            if not name.endswith("kernel") or "layers" not in name or only not in name:
                continue
            stack = kernel[None] if axis is None else np.moveaxis(kernel, axis, 0)
            inputs = np.prod(stack.shape[1 : 3 if ".out." in name else 2])
            a = random.normal(0, 0.1, (len(stack), inputs, rank)).astype(dtype)
            b = random.normal(0, 0.1, (len(stack), rank, stack[0].size // inputs)).astype(dtype)
            stack += (ALPHA / rank * a.astype(float) @ b.astype(float)).reshape(stack.shape)
            for ending, factor in (("_lora_a", a), ("_lora_b", b)):
                placed = factor[0] if axis is None else np.moveaxis(factor, 0, axis)
                self.factors[name + ending] = np.ascontiguousarray(placed)

    def flat(self, name, tensors):
        safetensors.numpy.save_file(tensors, self.folder / f"{name}.safetensors")
        return self.folder / f"{name}.safetensors"

    def whole(self):
        return self.flat("whole", self.weights | self.factors)

    def adapter(self, **recorded):
        """As Tunix saves it, or with the metadata of MaxText's own trainer."""
        leaves = {k.removeprefix("params.params.") + ".value": v for k, v in self.factors.items()}
        tree = save_orbax(self.folder / "run/7/model_params", leaves)
        metadata = {"commit_timestamp_nsecs": 1, "custom_metadata": {"lora": recorded}}
        (tree.parent / "_CHECKPOINT_METADATA").write_text(json.dumps(metadata))
        return tree

    def expected(self):
        """The export of a tree that NumPy has merged."""
        merged = self.flat("merged", {k: v.astype(np.float32) for k, v in self.merged.items()})
        run("convert", merged, self.folder / "expected", *self.words)
        return load_hf(self.folder / "expected")


@pytest.fixture
def tuned(tmp_path):
    return Tuned(tmp_path)


LAYOUTS = [
    [],
    ["scan_layers=false"],
    ["param_scan_axis=0"],
    ["fused_qkv=true", "fused_mlp=true"],
    ["fused_qkv=true", "fused_mlp=true", "scan_layers=false"],
]


@pytest.mark.parametrize("layout", LAYOUTS, ids=" ".join)
def test_an_export_merges_and_a_peft_adapter_adds_up_to_the_same(tmp_path, out, layout):
    tuned = Tuned(tmp_path, *layout)
    expected = tuned.expected()
    assert "scale of 1.66667" in run("convert", tuned.whole(), out, *tuned.words, SAY_ALPHA).stderr
    assert_same(load_hf(out), expected, atol=1e-6)

    alone = tuned.flat("alone", tuned.factors)
    run("convert", alone, tmp_path / "peft", *tuned.words, SAY_ALPHA)
    config = json.loads((tmp_path / "peft/adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"], len(config["target_modules"])) == (RANK, ALPHA, 7)
    factors, summed = load_hf(tmp_path / "peft"), load_hf(tuned.original)
    assert len(factors) == 2 * 7 * LAYERS
    for name in summed:
        module = "base_model.model." + name.removesuffix("weight")
        if "proj" in name:
            update = factors[module + "lora_B.weight"] @ factors[module + "lora_A.weight"]
            summed[name] = summed[name] + np.float32(ALPHA / RANK) * update
    assert_same(summed, expected, atol=1e-6)


def test_bfloat16_is_rounded_once(tmp_path, out):
    tuned = Tuned(tmp_path, dtype=BF16)
    run("convert", tuned.whole(), out, *tuned.words, SAY_ALPHA)
    merged = load_hf(out)
    for name, exact in tuned.expected().items():
        assert merged[name].dtype == BF16
        assert np.mean(merged[name] != exact.astype(BF16)) < 0.002, name
    report = validate(out, "--reference", tuned.whole(), *tuned.words, SAY_ALPHA)
    assert report.beside_assumption == []


def test_large_stacks_of_factors_go_through_scratch_and_tiles(tmp_path, out):
    sizes = SIZES | dict(embed=600, mlp=4000, layers=2)
    tuned = Tuned(tmp_path, only="mlp", sizes=sizes, rank=20)
    beside = f"lora.lora_restore_path={tuned.adapter()}"
    run("convert", tuned.base, out, beside, SAY_ALPHA, "--memory", "32MiB")
    assert_same(load_hf(out), tuned.expected(), atol=1e-6)
    assert report_of("diff", tuned.base, out, beside, SAY_ALPHA)["findings"] == []


def test_an_adapter_beside_its_base_has_the_alpha_that_was_recorded(tuned, tmp_path, out):
    tree = tuned.adapter(lora_rank=RANK, lora_alpha=ALPHA)
    beside = f"lora.lora_restore_path={tmp_path / 'run'}"
    run("convert", tuned.base, out, beside)
    assert_same(load_hf(out), tuned.expected(), atol=1e-6)
    for first, second in ((out, tuned.base), (tuned.base, out)):
        report = validate(first, "--reference", second, beside)
        assert report["findings"] == []
        assert {check["status"] for check in report["checks"]} == {"SUCCESS"}
    validate(out, "--reference", tuned.base, status=1)
    refused(tuned.base, tmp_path / "other", beside, "lora.lora_alpha=6", naming=["alpha=5, not 6"])
    refused(tuned.base, tree, beside, "--force", naming=[str(tree)])

    run("convert", tuned.base, tmp_path / "a", beside, "--to", "peft")
    run("to_huggingface", *tuned.words, beside, f"base_output_directory={tmp_path / 'b'}")
    assert_same(load_hf(tmp_path / "a"), load_hf(tmp_path / "b"))


def test_a_rescan_merges_and_the_forward_pass_applies_the_factors(tuned, tmp_path, out):
    words = [*tuned.words, SAY_ALPHA, "lora.enable_lora=true", f"lora.lora_rank={RANK}"]
    done = run("convert", tuned.whole(), out, "--to", "maxtext", *words, "scan_layers=false")
    assert "merging LoRA" in done.stderr and "lora" not in " ".join(printed_arguments(done))
    run("convert", out, tmp_path / "export")
    assert_same(load_hf(tmp_path / "export"), tuned.expected(), atol=1e-6)
    assert validate(out, "--reference", tuned.whole(), *words[:-2], "scan_layers=false")

    def logits(path, *settings):
        run("logits", path, "--tokens", "1,2,3", "--output", tmp_path / "logits", *settings)
        return safetensors.numpy.load_file(tmp_path / "logits")["logits"]

    np.testing.assert_allclose(
        logits(tuned.whole(), *words), logits(tmp_path / "expected"), atol=1e-4
    )
    assert np.abs(logits(tuned.whole(), *words) - logits(tuned.original)).max() > 0.1


def test_another_tools_merge_is_only_a_warning(tuned, tmp_path):
    tuned.expected()
    report = validate(tmp_path / "expected", "--reference", tuned.whole(), *tuned.words, SAY_ALPHA)
    assert {finding["code"] for finding in report.beside_assumption} == {"precision-loss"}


def test_peft_targets_only_the_modules_that_have_factors(tmp_path, out):
    tuned = Tuned(tmp_path, "scan_layers=false", only="layers_1.self_attention.key")
    run("convert", tuned.whole(), out, "--to", "peft", *tuned.words, SAY_ALPHA)
    config = json.loads((out / "adapter_config.json").read_text())
    assert config["target_modules"] == ["model.layers.1.self_attn.k_proj"]


@pytest.mark.parametrize("target", ["hf", "maxtext", "peft"])
def test_an_unknown_alpha_is_never_guessed(tuned, out, target):
    refused(tuned.whole(), out, "--to", target, *tuned.words, naming=["lora.lora_alpha"])


def test_factors_are_never_dropped(tuned, tmp_path, out):
    words = [*tuned.words, SAY_ALPHA]
    key = "params.params.decoder.layers.self_attention.key.kernel_lora_"
    a, b = tuned.factors[key + "a"], tuned.factors[key + "b"]
    stray = key.replace("layers", "layers_0")
    table = "params.params.token_embedder.embedding_lora_"
    for extra, naming in [
        ({key + "a": a}, ["but not", "kernel_lora_b"]),
        ({key + "a": a, key + "b": b[..., :5].copy()}, ["kernel_lora_b", "[3, 3, 24]"]),
        ({stray + "a": a, stray + "b": b}, ["layers_0", "no kernel"]),
        ({table + "a": a, table + "b": b}, ["embedding_lora_a"]),
    ]:
        refused(tuned.flat("bad", tuned.weights | extra), out, *words, naming=naming)
    alone = tuned.flat("alone", tuned.factors)
    beside = f"lora.lora_restore_path={alone}"
    refused(tuned.whole(), out, *words, "lora.lora_rank=4", naming=["rank 3", "lora_rank=4"])
    refused(tuned.whole(), out, *words, beside, naming=["of its own"])
    refused(alone, out, "--to", "maxtext", *words, naming=["only LoRA factors"])
    refused(alone, out, SAY_ALPHA, naming=["--model"])
    refused(tuned.base, out, "lora.enable_lora=true", naming=["no LoRA factors"])
    refused(tuned.base, out, "--to", "peft", naming=["no LoRA factors"])
    refused(tuned.base, out, f"lora.lora_restore_path={tuned.base}", naming=["no LoRA factors"])
    refused(tuned.base, out, "--to", "safetensors", beside, naming=["lora_restore_path"])
    refused(tuned.original, out, beside, naming=["MaxText base"])
    refused(tuned.original, out, "hf_lora_adapter_path=adapter", naming=["hf_lora_adapter_path"])
    (tuned.original / "adapter_config.json").write_text("{}")
    assert "PEFT adapter" in run("convert", tuned.original, out).stderr


def test_adapter_in_a_bucket(tmp_path, bucket):
    tuned = Tuned(tmp_path)
    bucket.put("adapter.safetensors", tuned.flat("factors", tuned.factors).read_bytes())
    places = {"near": tmp_path / "factors.safetensors", "far": "gs://bucket/adapter.safetensors"}
    for name, place in places.items():
        run("convert", tuned.base, tmp_path / name, f"lora.lora_restore_path={place}", SAY_ALPHA)
    assert_same(load_hf(tmp_path / "far"), load_hf(tmp_path / "near"))
    run("diff", tmp_path / "far", tuned.original, status=1)
