"""`diff --changes` is held to NumPy, on what real Orbax and safetensors read."""

import re

import numpy as np
import pytest
import safetensors.numpy
import tensorferry
from support import (
    BF16,
    edited_hf,
    edited_tree,
    load_config,
    load_hf,
    random_llama,
    report_of,
    restore,
    run,
    save_hf,
)

DOWN = "model.layers.{}.mlp.down_proj.weight"


def changes(after, before, *words):
    report = report_of("diff", after, before, "--changes", *words)
    sizes = [row["relative_change"] for row in report["changes"]]
    known = [size for size in sizes if size is not None]
    assert sizes == [None] * sizes.count(None) + sorted(known, reverse=True)
    return report


def by_place(report):
    rows = {(row["tensor"], row["layer"]): row["relative_change"] for row in report["changes"]}
    assert len(rows) == len(report["changes"])
    return rows


def by_kind(report):
    return {(row["kind"], row["layer"]): row["relative_change"] for row in report["changes"]}


def relative(after, before):
    after, before = after.astype(np.float64), before.astype(np.float64)
    return np.linalg.norm(after - before) / np.linalg.norm(before)


def trained(source, folder, size_of=lambda name: 0.01):
    """Moves each tensor by about that share of its size."""
    random = np.random.default_rng(1)
    tensors = load_hf(source)
    for name, tensor in tensors.items():
        step = size_of(name) * np.sqrt(np.mean(tensor**2)) * random.choice([-1, 1], tensor.shape)
        tensors[name] = np.asarray(tensor + step, tensor.dtype)
    return save_hf(folder, tensors, load_config(source))


@pytest.fixture(scope="module")
def steps(runs):
    return runs / "pretrain/checkpoints/1", runs / "pretrain/checkpoints/0"


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    sizes = {"embed": 16, "heads": 2, "kv_heads": 1, "head": 8, "mlp": 24, "vocab": 32}
    folder = tmp_path_factory.mktemp("deep") / "hf"
    return random_llama(folder, **sizes, layers=40, dtype=np.float32)


def test_two_real_steps_have_a_row_for_each_weight_of_each_layer(steps):
    after, before = (restore(step / "items") for step in steps)
    expected = {}
    for name in (name for name in after if name.startswith("params.")):
        if ".layers." not in name:
            expected[name, None] = relative(after[name], before[name])
            continue
        for layer in range(after[name].shape[1]):
            expected[name, layer] = relative(after[name][:, layer], before[name][:, layer])
    report = changes(*steps)
    assert len(expected) == 35 and by_place(report) == pytest.approx(expected, rel=1e-6)
    assert (report["step"], report["reference_step"], report["findings"]) == (1, 0, [])
    assert (
        tensorferry.diff(*steps, changes=True).changes[0].tensor == report["changes"][0]["tensor"]
    )


@pytest.mark.parametrize("family", ["llama", "qwen3-moe", "gpt-oss", "deepseek3", "qwen3-next"])
def test_the_formats_agree(golden, family, tmp_path):
    model = golden(family)
    tuned = trained(model.hf, tmp_path / "tuned", lambda name: 0.01 * name.count("e"))
    after, before = load_hf(tuned), load_hf(model.hf)
    report = changes(tuned, model / "scanned", *model.words)
    whole = [row for row in report["changes"] if row["elements"] == after[row["tensor"]].size]
    assert {row["tensor"] for row in report["changes"]} == after.keys() and len(whole) > 20
    for row in whole:
        expected = relative(after[row["tensor"]], before[row["tensor"]])
        assert row["relative_change"] == pytest.approx(expected, rel=1e-3), row
    run("convert", tuned, tmp_path / "maxtext", *model.version)
    stacked = changes(tmp_path / "maxtext", model.hf)
    assert all("expert" not in row for row in stacked["changes"])
    assert by_kind(stacked) == pytest.approx(by_kind(report), rel=1e-3)


@pytest.mark.parametrize("family", ["llama", "gemma3"])
def test_a_conversion_changes_nothing_though_it_folds_and_rounds(golden, family, tmp_path):
    original = golden(family).hf
    narrow, wide, exact, narrow_hf = (tmp_path / name for name in "abcd")
    run("convert", original, narrow, "--dtype", "bfloat16")
    run("convert", narrow, narrow_hf)
    run("convert", narrow, wide, "--to", "maxtext", "--dtype", "float32")
    run("convert", narrow_hf, exact, "--dtype", "float32")
    for pair in ((narrow, original), (wide, narrow_hf), (exact, narrow_hf)):
        assert set(by_place(changes(*pair)).values()) == {0}, pair


def test_a_step_below_the_precision_of_the_base_counts(deep, tmp_path):
    rounded = {name: t.astype(BF16) for name, t in load_hf(deep).items()}
    base = save_hf(tmp_path / "base", rounded, load_config(deep))
    start = edited_hf(base, tmp_path / "start", {k: t.astype("f") for k, t in rounded.items()})
    tuned = trained(start, tmp_path / "tuned", lambda name: 1e-5)
    sizes = list(by_place(changes(tuned, base)).values())
    assert sizes == pytest.approx([1e-5] * len(sizes), rel=0.02)


def test_an_adapter_changes_its_base_as_its_merge_does(runs, golden, out):
    base = golden("qwen3").hf
    run("convert", runs / "lora", out, "--to", "hf", "--base", base)
    merged, original = load_hf(out), load_hf(base)
    expected = {name: relative(merged[name], original[name]) for name in merged}
    for words in ([], ["--base", base]):
        report = changes(runs / "lora", base, *words)
        found = {row["tensor"]: row["relative_change"] for row in report["changes"]}
        assert found == pytest.approx(expected, rel=1e-5) and report["step"] == 3
    assert report.check("changes")["frozen"] == [
        "outside the layers: embedding, final norm",
        "in every layer: attention norm, query norm, key norm, mlp norm",
    ]
    assert "--base" in run("diff", base, runs / "lora", "--changes", status=2).stderr
    changes(base, runs / "lora", "--base", base)


def test_two_adapters_are_split_by_layer(runs):
    after, before = (
        restore(runs / name / "checkpoints/3/model_params") for name in ("lora", "qlora")
    )
    expected = {
        (name, layer): relative(after[name][:, layer], before[name][:, layer])
        for name in after
        for layer in range(3)
    }
    assert by_place(changes(runs / "lora", runs / "qlora")) == pytest.approx(expected, rel=1e-6)


def size_with_oddities(name):
    if re.search(r"layers\.[0-3]\.|embed_tokens", name):
        return 0
    return {DOWN.format(17): 0.2, DOWN.format(30): 0.001}.get(
        name, 0.001 if "norm" in name else 0.01
    )


def test_what_is_frozen_and_what_stands_out(deep, out):
    report = changes(trained(deep, out, size_with_oddities), deep)
    found = [(finding["code"], finding["tensor"]) for finding in report["findings"]]
    assert found == [("stands-out", DOWN.format(layer)) for layer in (17, 30)]
    assert report.check("changes")["weights_frozen"] == 1 + 4 * 9
    text = run("diff", out, deep, "--changes").stdout
    assert "Frozen in layers 0-3: attention norm, query," in text
    assert re.search(r"change .*\n +20% +17 +down", text) and len(text.splitlines()) < 40


def test_idle_experts_are_counted_and_a_wild_one_is_named(golden, tmp_path):
    model = golden("qwen3-moe")

    def train(tensors):
        (name,) = (name for name in tensors if name.endswith("moe_block.wo"))
        tensors[name][2:] *= np.float32(1.01)
        tensors[name][3, 1] *= np.float32(1.5)

    tuned = edited_tree(model / "scanned", tmp_path / "tuned.safetensors", train)
    report = changes(tuned, model / "scanned", *model.words)
    (odd,) = (f for f in report["findings"] if f["code"] == "stands-out")
    assert (odd["layer"], odd["expert"]) == (1, 3)
    (line,) = (line for line in report.check("changes")["frozen"] if "expert down" in line)
    assert line.startswith(f"for {2 * load_config(model.hf)['num_hidden_layers']} of ")


def test_zero_and_non_finite_weights(deep, tmp_path):
    zeros = np.zeros_like(load_hf(deep)[DOWN.format(0)])
    damaged = zeros + 1
    damaged[0, :2] = np.nan, np.inf
    before = edited_hf(deep, tmp_path / "before", {DOWN.format(n): zeros for n in (0, 1)})
    edits = {DOWN.format(1): zeros + np.float32(0.25), DOWN.format(2): damaged}
    after = edited_hf(before, tmp_path / "after", edits)
    report = changes(after, before)
    lost, grown, *frozen = report["changes"]
    assert (lost["layer"], lost["relative_change"], lost["non_finite"]) == (2, None, 2)
    assert (grown["layer"], grown["relative_change"], grown["rms_from_zero"]) == (1, 1, 0.25)
    assert {row["relative_change"] for row in frozen} == {0}
    assert [finding["code"] for finding in report["findings"]] == ["non-finite"]
    assert changes(after, after)["changes"][0]["non_finite"] == 2
    assert "0 to RMS 0.25" in run("diff", after, before, "--changes").stdout


def test_tensors_that_are_no_model_are_matched_by_name(tmp_path):
    for step in (1, 2):
        tensors = {"net.layers.4.<w>": np.full(3, step, "f"), "count": np.array([step])}
        safetensors.numpy.save_file(tensors, tmp_path / f"{step}.safetensors")
    page = tmp_path / "page.html"
    report = changes(tmp_path / "1.safetensors", tmp_path / "2.safetensors", "--report", page)
    assert by_place(report) == {("count", None): None, ("net.layers.4.<w>", 4): 0.5}
    assert "<w>" not in page.read_text() and "&lt;w&gt;" in page.read_text()


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [({"mlp": 32}, "MLP size"), ({"layers": 2}, "layer"), ({"vocab": 40}, "vocabulary size")],
)
def test_different_shapes_are_an_error(tiny, out, sizes, cause):
    usual = {"embed": 16, "heads": 2, "kv_heads": 1, "head": 8, "mlp": 24, "layers": 1, "vocab": 32}
    other = random_llama(out, **usual | sizes)
    for pair in ((tiny, other), (other, tiny)):
        done = run("diff", *pair, "--changes", "--json", status=2)
        assert "do not have the same weights" in done.stderr and not done.stdout
        assert cause in done.stderr.split("The models differ in")[1]


def points_to_changes(*paths):
    return "diff --changes" in run("diff", *paths, status=1).stdout


def test_plain_diff_points_here_after_training(steps, runs, golden, out):
    assert points_to_changes(*steps)
    assert points_to_changes(runs / "sft", golden("qwen3").hf)
    run("convert", runs / "lora", out, "--to", "hf", "--base", golden("qwen3").hf)
    assert points_to_changes(out, golden("qwen3").hf)


def test_plain_diff_does_not_take_a_fault_for_training(deep, tmp_path):
    weights = load_hf(deep)
    first, second = DOWN.format(1), DOWN.format(2)
    tuned = trained(deep, tmp_path / "tuned")
    flipped = {name: weights[name].copy() for name in (first, second)}
    for tensor in flipped.values():
        tensor[0, 0] *= 1.5
    faults = [
        edited_hf(deep, tmp_path / "order", {first: weights[second], second: weights[first]}),
        edited_hf(deep, tmp_path / "bits", flipped),
        edited_hf(tuned, tmp_path / "trained-and-lost", {first: 0 * weights[first]}),
        trained(deep, tmp_path / "unrelated", lambda name: 1.5),
    ]
    assert points_to_changes(tuned, deep)
    assert [fault.name for fault in faults if points_to_changes(fault, deep)] == []


def test_the_page_maps_every_layer_and_kind(deep, out, tmp_path):
    page = tmp_path / "changes.html"
    run("diff", trained(deep, out, size_with_oddities), deep, "--changes", "--report", page)
    html = page.read_text()
    cells = re.findall(r'<td ([^>]*) title="layer \d+: down,', html)
    lightness = [int(re.search(r"(\d+)%\)", cells[layer])[1]) for layer in (17, 16, 30)]
    assert lightness == sorted(set(lightness)) and cells[3] == 'class="frozen"'
    assert html.count('title="layer ') == 40 * 9 and "&times;" not in html


def test_a_page_names_its_steps_and_has_only_the_captions_that_apply(steps, tmp_path):
    page = tmp_path / "report.html"
    root = steps[0].parent
    captions = ["Each block is given the reference", "Darker is larger"]
    run("diff", root, steps[1], "--report", page, status=1)
    assert f"{root} (step 1)" in page.read_text() and "(step 0)" in page.read_text()
    assert not any(caption in page.read_text() for caption in captions)
    run("validate", root, "--reference", steps[1], "--report", page, status=1)
    assert all(caption in page.read_text() for caption in [*captions, "(step 1)"])
