"""A view holds what an export would, and reads no more than it must."""

import gc
import json

import numpy as np
import pytest
import tensorferry
from quantized_support import stored_tensors
from support import (
    DENSE,
    assert_same,
    copy_of,
    flip_bit,
    largest_file,
    load_config,
    load_hf,
    random_llama,
    restore,
    run,
    save_orbax,
)
from tensorferry import InputError

pytestmark = pytest.mark.filterwarnings("ignore::tensorferry.TensorferryWarning")
SIZES = {"embed": 300, "heads": 4, "kv_heads": 2, "head": 64, "mlp": 700, "layers": 6, "vocab": 50}
DOWN = "model.layers.1.mlp.down_proj.weight"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("view")
    run("convert", random_llama(folder / "hf", **SIZES), folder / "maxtext")
    return folder


def bytes_read(action):
    def count():
        with open("/proc/self/io") as counters:
            return int(counters.readline().split()[1])

    before = count()
    action()
    return count() - before


def assert_slices_agree(view, expected, tries=3):
    random = np.random.default_rng(0)
    for name, whole in expected.items():
        for _ in range(tries):
            index = tuple(slice(*sorted(random.integers(0, size + 1, 2))) for size in whole.shape)
            assert view[name][index].tobytes() == whole[index].tobytes(), (name, index)


@pytest.mark.parametrize("family", [*DENSE, "qwen3-moe", "deepseek3", "gpt-oss", "qwen3-next"])
def test_it_is_the_export(golden, family, out):
    model = golden(family)
    run("convert", model / "scanned", out, *model.words)
    view = tensorferry.open(model / "scanned", "hf", model.name, model.overrides)
    expected = load_hf(out)
    assert view.config == load_config(out)
    assert_same(dict(view.stream()), expected)
    assert_same({name: np.asarray(tensor) for name, tensor in view.items()}, expected)
    assert_same({name: view[name].numpy() for name in expected}, expected)
    assert_slices_agree(view, expected, tries=1)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("sft", {}),
        ("pretrain", {"average": 2, "dtype": "bfloat16"}),
        ("lora", {}),
        ("sft", {"quantize": "fp8-channel"}),
    ],
)
def test_it_takes_the_options_of_an_export(runs, golden, source, options, out):
    options = options | {"base": golden("qwen3").hf}
    tensorferry.convert(runs / source, out, to="hf", **options)
    view = tensorferry.open(runs / source, target="hf", **options)
    assert view.config == load_config(out) and view.step == tensorferry.open(runs / source).step
    assert_same(dict(view.stream()), stored_tensors(out))
    assert_slices_agree(view, stored_tensors(out), tries=1)


def test_slices_of_codes_and_scales_are_those_of_whole_blocks(llama, out):
    run("convert", llama / "maxtext", out, "--quantize", "fp8")
    view = tensorferry.open(llama / "maxtext", target="hf", quantize="fp8")
    expected = stored_tensors(out)
    assert_slices_agree(view, {name: x for name, x in expected.items() if ".1." in name}, tries=8)
    assert_same({name: tensor.numpy() for name, tensor in view.items()}, expected)
    assert [name for name, _ in view.stream(f"{DOWN}_scale_inv")] == [f"{DOWN}_scale_inv"]


def test_files_are_those_of_the_export(llama, tmp_path, out):
    source = copy_of(llama / "hf", tmp_path / "hf")
    (source / "tokenizer_config.json").write_text('{"eos_token": "é"}')
    run("convert", source, tmp_path / "maxtext")
    run("convert", tmp_path / "maxtext", out)
    view = tensorferry.open(tmp_path / "maxtext", target="hf")
    written = {file.name: file.read_bytes() for file in out.iterdir() if "model" not in file.name}
    assert view.files == written and "tokenizer_config.json" in written
    view.save_files(tmp_path / "files")
    assert json.loads((tmp_path / "files/config.json").read_text()) == view.config


def test_a_slice_reads_little(llama):
    tensor = tensorferry.open(llama / "hf", target="hf")[DOWN]
    assert bytes_read(lambda: tensor[10:20]) < tensor.nbytes / 10
    layer = tensorferry.open(llama / "maxtext", target="hf")[DOWN]
    assert bytes_read(layer.numpy) < 1.2 * layer.nbytes


def test_a_whole_view_decodes_each_chunk_once(llama, tmp_path):
    save_orbax(tmp_path / "items", restore(llama / "maxtext/0/items"))
    view = tensorferry.open(tmp_path / "items", target="hf", base=llama / "hf")
    size = sum(tensor.nbytes for tensor in view.values())
    assert bytes_read(lambda: [view[name].numpy() for name in sorted(view)]) > 3 * size
    assert bytes_read(lambda: list(view.stream())) < 1.1 * size
    assert bytes_read(lambda: [tensor.numpy() for tensor in view.values()]) < 1.1 * size


def test_a_loop_may_skip_repeat_and_stop(llama):
    view, expected = tensorferry.open(llama / "maxtext", target="hf"), load_hf(llama / "hf")
    for number, name in enumerate(view):
        for _ in range(number % 3):
            assert view[name].numpy().tobytes() == expected[name].tobytes()
        if number == 30:
            break
    del view
    gc.collect()


def test_a_bucket_is_read_in_place(llama, bucket):
    view = tensorferry.open(bucket.upload(llama / "maxtext", "run"), target="hf")
    assert_same(
        dict(view.stream("*.1.*")), {k: x for k, x in load_hf(llama / "hf").items() if ".1." in k}
    )


def test_bad_input_is_named(llama, runs, tmp_path):
    view = tensorferry.open(llama / "maxtext", target="hf")
    for call, naming in [
        (lambda: tensorferry.open(llama / "hf", target="vllm"), "'hf' or left out"),
        (lambda: tensorferry.open(llama / "hf", model="qwen3-4b"), "target='hf'"),
        (lambda: tensorferry.open(llama / "hf", target="hf", force=True), "writes nothing"),
        (lambda: tensorferry.open(llama / "hf", target="hf", dtpe="float32"), "dtype"),
        (lambda: tensorferry.open(runs / "lora", target="hf"), "base="),
        (lambda: view.stream("layers.1"), "no tensor matches"),
    ]:
        with pytest.raises(InputError, match=naming):
            call()
    damaged = copy_of(llama / "maxtext", tmp_path / "damaged")
    flip_bit(largest_file(damaged))
    with pytest.raises(tensorferry.DamageError):
        list(tensorferry.open(damaged, target="hf").stream())
