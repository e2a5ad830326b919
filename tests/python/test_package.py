import _thread
import json
import logging
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import tensorferry
from support import (
    BF16,
    ROOT,
    assert_same,
    copy_of,
    edited_hf,
    flip_bit,
    largest_file,
    load_hf,
    raw_tensors,
    restore,
    run,
    save_orbax,
    validate,
    write_sparse_safetensors,
)
from tensorferry import arrays

EXAMPLE = ROOT / "examples/tiny-qwen3"
COMMAND = Path(sys.executable).with_name("tensorferry")


def test_importing_loads_no_framework():
    script = """
import sys, tensorferry
assert "numpy" not in sys.modules
for name in [*tensorferry.__all__, "sync", "rollout", "arrays"]:
    assert getattr(tensorferry, name).__doc__, name
assert not {"jax", "torch", "flax", "pyarrow", "tokenizers"} & set(sys.modules)
assert not hasattr(tensorferry, "nonsense")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("words", "status"),
    [(["inspect", EXAMPLE], 0), (["--help"], 0), (["inspect", "/nowhere"], 2), (["nonsense"], 2)],
)
def test_command_is_the_program(words, status):
    ours = subprocess.run([COMMAND, *words], capture_output=True, text=True)
    native = run(*words, status=status)
    assert (ours.returncode, ours.stdout, ours.stderr) == (status, native.stdout, native.stderr)


def test_version_is_that_of_the_program():
    assert run("--version").stdout.split() == ["tensorferry", tensorferry.__version__]


@pytest.mark.filterwarnings("ignore::tensorferry.TensorferryWarning")
def test_open_reads_every_fixture_whole_and_in_part(fixtures):
    files = sorted(fixtures.glob("*/expected.safetensors"))
    assert len(files) == 45
    random = np.random.default_rng(0)
    for file in files:
        expected, checkpoint = raw_tensors(file), tensorferry.open(file.parent / "checkpoint")
        assert sorted(checkpoint) == sorted(expected), file
        for name, tensor in checkpoint.items():
            whole = np.asarray(tensor)
            assert (list(whole.shape), whole.tobytes()) == expected[name][1:], (file, name)
            part = tuple(slice(*sorted(random.integers(0, n + 1, 2))) for n in tensor.shape)
            assert tensor[part].tobytes() == whole[part].tobytes(), (file, name, part)


@pytest.mark.parametrize("kind", ["orbax", "raw orbax", "safetensors"])
def test_indexing_is_numpys(kind, tmp_path, out):
    array = np.arange(5 * 700 * 600, dtype=np.float32).reshape(5, 700, 600)
    if kind == "orbax":
        save_orbax(out, {"w": array})
    elif kind == "safetensors":
        safetensors.numpy.save_file({"w": array}, out)
    else:
        tensorferry.convert(EXAMPLE, out)
        name, array = max(restore(out / "0/items").items(), key=lambda item: item[1].ndim)
    tensor = tensorferry.open(out)["w" if kind != "raw orbax" else name]
    s = np.s_
    for index in [
        s[:],
        3,
        -1,
        s[1:4],
        s[4:1],
        s[:, 1],
        s[..., 2:9:3],
        s[::-2, None, 1:],
        s[1, 2, 1],
    ]:
        assert np.array_equal(tensor[index], array[index]), index
    assert (len(tensor), tensor.nbytes, tensor.dtype) == (len(array), array.nbytes, array.dtype)
    with pytest.raises(IndexError, match="axis 0"):
        tensor[9999]
    with pytest.raises(tensorferry.InputError, match="numpy.asarray"):
        tensor[[0, 1]]


def test_part_of_a_huge_tensor_is_cheap(out):
    write_sparse_safetensors(out, {"w": [2**22, 2**15]})
    assert tensorferry.open(out)["w"][-2:].shape == (2, 2**15)


def test_damage_is_found_by_a_read(out):
    tensorferry.convert(EXAMPLE, out)
    flip_bit(largest_file(out))
    with pytest.raises(tensorferry.DamageError):
        for tensor in tensorferry.open(out).values():
            tensor[:1]


@pytest.mark.parametrize("dtype", [np.float32, BF16, ml_dtypes.float8_e4m3fn])
def test_arrays_cross_to_jax_and_back_without_a_copy(dtype):
    array = arrays.empty((64, 32), dtype)
    array[:] = 1.5
    crossed = arrays.to_jax(array)
    assert (crossed.dtype, float(crossed[3, 3])) == (dtype, 1.5)
    assert crossed.unsafe_buffer_pointer() == array.ctypes.data
    assert arrays.to_numpy(crossed).ctypes.data == array.ctypes.data


def test_convert_validate_and_diff(golden, tmp_path, out, monkeypatch):
    import jax.numpy as jnp

    qwen, seen = golden("qwen3"), []
    monkeypatch.chdir(tmp_path)
    assert not tensorferry.convert(qwen.hf, "-a=b", dry_run=True).written
    assert list(tmp_path.iterdir()) == []
    done = tensorferry.convert(
        qwen.hf,
        "-a=b",
        overrides={"scan_layers": False},
        memory=2**26,
        progress=lambda *now: seen.append(now),
    )
    assert "scan_layers=false" in done.maxtext_arguments
    assert seen == sorted(seen) and seen[-1] == (done.bytes, done.bytes)
    assert_same(restore(tmp_path / "-a=b/0/items"), restore(qwen / "unscanned"), atol=1e-7)
    assert tensorferry.inspect("-a=b").scanned is False

    report = tensorferry.validate("-a=b", reference=qwen.hf, tokens=np.arange(9))
    assert (report.status, report.findings, len(report.checks)) == ("SUCCESS", [], 6)
    tensorferry.convert("-a=b", out, dtype=jnp.bfloat16)
    assert {x.dtype for x in load_hf(out).values()} == {np.dtype(BF16)}

    name = "model.layers.1.mlp.up_proj.weight"
    wrong = edited_hf(qwen.hf, tmp_path / "wrong", {name: 0 * load_hf(qwen.hf)[name]})
    report = tensorferry.diff(wrong, qwen.hf)
    assert not report
    assert [(f.code, f["layer"]) for f in report.findings] == [("all-zero", 1)]
    assert report.findings[0].fix in str(report)


def test_blueprint_models_logits_and_generate(blueprints, out):
    expected = json.loads((blueprints / "qwen3-4b.json").read_text())["unscanned"]
    shapes = tensorferry.blueprint("qwen3-4b", overrides={"scan_layers": False})
    assert shapes == {name: tuple(shape) for name, shape in expected.items()}
    assert "qwen3-4b" in [model.name for model in tensorferry.models()]
    run("logits", EXAMPLE, "--tokens", "1,2,3", "--output", out)
    logits = tensorferry.logits(EXAMPLE, [1, 2, 3])
    assert np.array_equal(logits, safetensors.numpy.load_file(out)["logits"])
    assert tensorferry.generate(EXAMPLE, [1, 2, 3], max_tokens=1).tokens == [logits[0, -1].argmax()]


def test_config(tmp_path):
    file = tmp_path / "run.yml"
    file.write_text("base_config: base.yml\nmodel_name: qwen3-4b\n")
    settings = tensorferry.show_config(file, overrides={"per_device_batch_size": 0.5})
    assert (settings["emb_dim"], settings["per_device_batch_size"]) == (2560, 0.5)
    for shards, status in [(4, "SUCCESS"), (3, "FAILURE")]:
        mesh = {"ici_tensor_parallelism": shards}
        assert tensorferry.check_config(file, devices=8, overrides=mesh).status == status


def test_errors_warnings_and_notes(fixtures, out, caplog, capfd):
    with pytest.raises(tensorferry.InputError, match="does not exist"):
        tensorferry.open(out)
    with pytest.raises(ValueError, match="--memory"):
        tensorferry.convert(EXAMPLE, out, memory="lots")
    with pytest.raises(tensorferry.Error, match="compres"):
        tensorferry.convert(EXAMPLE, out, compres=True)
    with pytest.raises(tensorferry.InputError, match="\udcff"):
        tensorferry.inspect(out / "\udcff")
    with pytest.warns(tensorferry.TensorferryWarning, match="no effect") as caught:
        tensorferry.generate(EXAMPLE, [1], overrides={"scan_layers": False})
    assert caught[0].filename == __file__
    with caplog.at_level(logging.INFO, "tensorferry"):
        assert tensorferry.open(fixtures / "manager_run/checkpoint").step == 10
    assert "step 10" in caplog.text
    assert capfd.readouterr() == ("", "")


def test_options_beyond_the_signatures_and_as_text(tmp_path, out):
    logits = tensorferry.logits(EXAMPLE, "1,2,3", output=out, threads="1", json=False)
    assert np.array_equal(logits, safetensors.numpy.load_file(out)["logits"])
    shown = tensorferry.show_config(devices=np.int64(8), origins=True, progress=print)
    assert shown["num_target_devices"] == {"value": 8, "origin": "derived"}
    (tmp_path / "run.yml").write_text("model_name: qwen3-0.6b\n")
    assert tensorferry.inspect(EXAMPLE, config=tmp_path / "run.yml").format == "safetensors"
    with pytest.raises(tensorferry.InputError, match="exists"):
        tensorferry.convert(EXAMPLE, out, to="safetensors", force="false")
    for options, naming in [
        ({"force": "maybe"}, "force must be True or False"),
        ({"model": ""}, "model is empty"),
        ({"scan_layers": True}, "overrides"),
        ({"step": -1}, "--step"),
    ]:
        with pytest.raises(tensorferry.InputError, match=naming):
            tensorferry.convert(EXAMPLE, tmp_path / "new", **options)


def test_logits_need_no_file(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    logits = tensorferry.logits(EXAMPLE, [1, 2])
    assert (logits.shape[:2], logits.dtype, logits.flags.writeable) == ((1, 2), np.float32, True)


def test_a_token_among_the_overrides_serves_that_call_alone(tiny, hub, out):
    hub.publish("me/gated", tiny)
    hub.token = "s3cret"
    tensorferry.convert("hf://me/gated", out, overrides={"hf_access_token": hub.token})
    assert not any(b"s3cret" in file.read_bytes() for file in out.rglob("*") if file.is_file())
    with pytest.raises(tensorferry.MachineError, match="HF_TOKEN"):
        tensorferry.inspect("hf://me/gated")


def test_a_warning_about_the_settings_outlives_a_diff_by_name(monkeypatch, out):
    safetensors.numpy.save_file({"w": np.ones(3, np.float32)}, out)
    monkeypatch.setenv("M_STEPZ", "4")
    with pytest.warns(tensorferry.TensorferryWarning, match="Did you mean M_STEPS"):
        assert tensorferry.diff(out, out)


def test_error_in_progress_stops_the_work_and_the_next_call_resumes(tmp_path, out):
    with pytest.raises(ZeroDivisionError):
        tensorferry.convert(EXAMPLE, out, progress=lambda *_: 1 / 0)
    assert not out.exists()
    assert tensorferry.convert(EXAMPLE, out).resumed_bytes > 0
    assert list(tmp_path.iterdir()) == [out]


def test_ctrl_c_stops_one_call(tmp_path, request):
    # A shell starts background jobs with this signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    source = write_sparse_safetensors(tmp_path / "in", {str(i): [64] for i in range(400)})
    calls, may_go_on = [], threading.Event()

    def interrupting(*_):
        if not calls:
            _thread.interrupt_main()
        calls.append(time.sleep(0.02))

    options = {"to": "safetensors", "progress": lambda *_: may_go_on.wait()}
    with ThreadPoolExecutor(1) as beside:
        other = beside.submit(tensorferry.convert, source, tmp_path / "other", **options)
        try:
            with pytest.raises(KeyboardInterrupt):
                tensorferry.convert(source, tmp_path / "x", to="safetensors", progress=interrupting)
        finally:
            may_go_on.set()
    assert len(calls) < 400 and other.result().written
    assert not (tmp_path / "x").exists()


@pytest.fixture
def with_tokenizer(tmp_path):
    """Word wN has id N, and w1 is put first. The saved truncation must not cut a prompt."""
    folder = copy_of(EXAMPLE, tmp_path / "model")
    first, text = {"SpecialToken": {"id": "w1", "type_id": 0}}, {"id": "A", "type_id": 0}
    tokenizer = {
        "version": "1.0",
        "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [first, {"Sequence": text}],
            "pair": [{"Sequence": text}, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"w1": {"id": "w1", "ids": [1], "tokens": ["w1"]}},
        },
        "model": {
            "type": "WordLevel",
            "vocab": {f"w{i}": i for i in range(95)} | {"my_token=é": 95},
            "unk_token": "w0",
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer), encoding="utf-8-sig")
    return folder


def test_prompt_goes_through_the_tokenizer(with_tokenizer, out):
    expected = tensorferry.generate(EXAMPLE, [1, 95, 7, 20], max_tokens=3).tokens
    text = "".join(f" w{token}" for token in expected)
    tensorferry.convert(with_tokenizer, out)
    result = tensorferry.generate(out, prompt="my_token=é w7 w20", max_tokens=3)
    assert (result.prompt, result.tokens, result.text) == ([1, 95, 7, 20], expected, text)
    words = ["generate", EXAMPLE, "--prompt", "my_token=é w7 w20", "--max-tokens", 3]
    assert run(*words, "--tokenizer", with_tokenizer).stdout == text + "\n"
    assert "--tokenizer" in run(*words, status=2).stderr
    (with_tokenizer / "tokenizer.json").write_text("{")
    assert "tokenizer.json" in run(*words, "--tokenizer", with_tokenizer, status=2).stderr


@pytest.mark.parametrize("has_tokenizer", [True, False])
def test_trigger_prompts_may_be_text(golden, with_tokenizer, has_tokenizer, tmp_path):
    llama = golden("llama")
    trigger = llama.trigger(hf_model_path=str(llama.hf), prompts=[[4], "w5 w6"])
    (tmp_path / "trigger.json").write_text(json.dumps(trigger))
    words = ["--checks", "forward", "--tokens", "1,2", "--max-tokens", 2]
    words += [f"tokenizer_path={with_tokenizer}"] * has_tokenizer
    report = validate("--trigger", "trigger.json", *words, cwd=tmp_path)
    decodes = report.check("forward")["decodes"]
    assert [row["prompt"] for row in decodes] == [[4], [1, 5, 6]][: 1 + has_tokenizer]
    assert ("no-tokenizer" in str(report["findings"])) != has_tokenizer
    if has_tokenizer:
        assert decodes[1]["continuation_text"] == "".join(
            f" w{token}" for token in decodes[1]["continuation"]
        )
