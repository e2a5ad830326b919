"""The package in the process of real MaxText, transformers and torch."""

import os
import re
import subprocess

import pytest
from interop_support import ROOT


@pytest.fixture(scope="module")
def run_with_package(package):
    env = os.environ | {"PYTHONPATH": str(package), "JAX_PLATFORMS": "cpu"}
    env.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(*words):
        command = [ROOT / "build/peers/maxtext/bin/python", *words]
        done = subprocess.run(command, cwd=package, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
        return done.stdout

    return run


def test_example_syncs_nnx_to_transformers(run_with_package):
    printed = run_with_package(ROOT / "examples/sync_to_transformers.py")
    steps = re.findall(r"^step \d: .* moved by (\S+) and agree within (\S+)$", printed, re.M)
    assert len(steps) == 3
    for moved, gap in steps:
        assert float(moved) > 100 * 1e-4 > 100 * float(gap)


def test_arrays_cross_to_torch_and_back_without_a_copy(run_with_package):
    script = """
import sys, torch, tensorferry
from safetensors.torch import load_file
from tensorferry import arrays, sync

for dtype in torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2:
    whole = torch.arange(6.0).reshape(2, 3).to(dtype)
    for tensor in whole, whole.T, whole[1, 2], torch.nn.Parameter(whole):
        array = arrays.to_numpy(tensor)
        back = arrays.to_torch(array)
        assert array.astype("float32").tolist() == tensor.float().tolist()
        assert array.ctypes.data == tensor.data_ptr() == back.data_ptr()
        assert (back.dtype, back.stride()) == (dtype, tensor.stride())
        assert sync.digest("a", tensor) == sync.digest("a", array.copy())
    assert arrays.to_torch(arrays.to_jax(whole)).data_ptr() == whole.data_ptr()

expected = load_file(sys.argv[1] + "/model.safetensors")
for name, tensor in tensorferry.open(sys.argv[1]).items():
    assert torch.equal(tensor.torch(), expected.pop(name))
assert not expected

import threading
layer = torch.nn.Linear(3, 2, bias=False, dtype=torch.bfloat16)
with sync.Receiver(into=dict(layer.named_parameters())) as receiver:
    new = {"weight": whole.bfloat16()}
    threading.Thread(target=lambda: sync.Sender(receiver.address).send(new, version=1)).start()
    receiver.receive(60)
assert torch.equal(layer.weight, new["weight"])
"""
    run_with_package("-c", script, ROOT / "examples/tiny-qwen3")


def test_prompt_continues_as_in_transformers(run_with_package, smollm2):
    script = """
import sys, torch, tensorferry
from transformers import AutoModelForCausalLM, AutoTokenizer

prompt = "Voilà: the capital of France is"
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
ids = tokenizer(prompt, return_tensors="pt").input_ids
whole = model.generate(ids, max_new_tokens=6, do_sample=False)[0]
ours = tensorferry.generate(sys.argv[1], prompt=prompt, max_tokens=6)
assert ours.prompt + ours.tokens == whole.tolist()
assert prompt + ours.text == tokenizer.decode(whole, skip_special_tokens=True)
print(ours.text)
"""
    assert len(run_with_package("-c", script, smollm2).split()) > 2
