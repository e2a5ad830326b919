"""Real vLLM serves what MaxText's trainer saved, and follows syncs of it."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request

import numpy as np
import pytest
import safetensors.numpy
from interop_support import (
    PEER_VARIABLES,
    Peer,
    assert_logits_agree,
    convert,
    import_model,
    unpacked_wheel,
)
from tiny_models import MODELS, TOKENS
from training import SYNTHETIC, training_job, write_tokenizer

NAMES = ["qwen3", "qwen3-moe"]
EVERY_STEP = ["checkpoint_period=1", "sharding_tolerance=1"]
LOADS = {
    "qwen3": ("qwen3", {}),
    "qwen3-moe": ("qwen3-moe", {}),
    "bucket": ("qwen3", {}),
    "fp8": ("qwen3", {"quantize": "fp8-channel", "dtype": "bfloat16"}),
}
FOLLOWERS = {"tcp": ("qwen3", True), "folder": ("qwen3-moe", True), "export": ("qwen3", False)}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("serving")


@pytest.fixture(scope="module")
def trained(folder, transformers5, trainers):
    """Each run lies beside exports of its steps, and of a step that changes 2% of the last."""
    make = {"action": "make"}
    transformers5.run(
        {n: make | {"path": folder / f"{n}-base", "config": MODELS[n]} for n in NAMES}
    )

    def job(name):
        write_tokenizer(folder / f"{name}-base")
        words = import_model(folder / f"{name}-base", folder / f"{name}-import")
        return training_job("pretrain", folder / name, words + SYNTHETIC + EVERY_STEP)

    results = trainers.run_each(NAMES, job)
    random = np.random.default_rng(0)
    for name in NAMES:
        results[name]
        convert(folder / name, folder / f"{name}-first", "--step", 0)
        convert(folder / name, folder / f"{name}-export")
        file = (
            shutil.copytree(folder / f"{name}-export", folder / f"{name}-next")
            / "model.safetensors"
        )
        weights = safetensors.numpy.load_file(file)
        changed = {k: np.where(random.random(x.shape) < 0.02, -x, x) for k, x in weights.items()}
        safetensors.numpy.save_file(changed, file, {"format": "pt"})
        import_model(file.parent, folder / f"{name}-next-maxtext")
    return results


@pytest.fixture(scope="module")
def variables(folder):
    package = unpacked_wheel("vllm", folder / "package")
    return {"PYTHONPATH": str(package), "VLLM_CACHE_ROOT": str(folder / "cache")}


@pytest.fixture(scope="module")
def served(folder, trained, variables, bucket):
    exported = {"action": "generate", "dtype": "float32"}
    jobs = {
        f"{name}-{step}": exported | {"path": folder / f"{name}-{step}"}
        for name in NAMES
        for step in ("first", "export", "next")
    }
    convert(folder / "qwen3", folder / "fp8", "--quantize=fp8-channel", "--dtype=bfloat16")
    jobs["fp8-export"] = exported | {"path": folder / "fp8", "dtype": "bfloat16"}
    for case, (name, options) in LOADS.items():
        path = folder / name
        if case == "bucket":
            path, options = bucket.upload(path, "run"), {"base": folder / f"{name}-base"}
        dtype = options.get("dtype", "float32")
        jobs[case] = {"action": "load", "path": path, "options": options, "dtype": dtype}
    damaged = shutil.copytree(folder / "qwen3-import", folder / "damaged")
    largest = max((f for f in damaged.rglob("*") if f.is_file()), key=lambda f: f.stat().st_size)
    data = bytearray(largest.read_bytes())
    data[len(data) // 2] ^= 1
    largest.write_bytes(data)
    jobs["steps"] = {"action": "load_steps", "run": folder / "qwen3", "damaged": damaged}
    jobs["steps"]["other"] = folder / "qwen3-moe"
    for case, (name, is_plugin) in FOLLOWERS.items():
        jobs[f"follow-{case}"] = {
            "action": "follow",
            "start": folder / f"{name}-{'import' if is_plugin else 'first'}",
            "is_plugin": is_plugin,
            "steps": [folder / name, folder / f"{name}-next-maxtext"],
            "address": f"file://{folder}/syncs" if case == "folder" else f"tcp://:{free_port()}",
        }
    for name in NAMES:
        jobs[f"{name}-transformers"] = {"action": "in_transformers", "path": folder / name}
    peer = Peer("vllm", "run_vllm_plugin.py", folder, **variables)
    return peer.run({case: job | {"tokens": TOKENS} for case, job in jobs.items()})


def assert_is(found, served, export):
    assert np.array_equal(found, served[export]["logprobs"])


@pytest.mark.parametrize("case", LOADS)
def test_a_run_gives_the_log_probabilities_of_its_export(served, case):
    assert_is(
        served[case]["logprobs"], served, f"{'fp8' if case == 'fp8' else LOADS[case][0]}-export"
    )
    assert len(served[case]["ids"]) == len("1+2")


@pytest.mark.parametrize("name", NAMES)
def test_vllm_and_transformers_compute_what_the_trainer_did(served, trained, name):
    logits = trained[name]["logits"]
    assert_logits_agree(served[f"{name}-transformers"]["logits"], logits)
    expected = logits - np.log(np.exp(logits).sum(axis=-1, keepdims=True))
    assert_logits_agree(served[name]["logprobs"], expected[:-1])
    for other in ("first", "next"):
        assert np.abs(served[f"{name}-{other}"]["logprobs"] - expected[:-1]).max() > 0.01


def test_another_step_is_loaded_without_a_restart(served):
    found = served["steps"]
    assert_is(found["first"], served, "qwen3-first")
    assert "which the engine's model has" in found["refusal"]
    assert_is(found["unchanged"], served, "qwen3-first")
    assert "checksum" in found["damage"] and "mixture" in found["torn"]
    assert_is(found["latest"], served, "qwen3-export")


@pytest.mark.parametrize("case", FOLLOWERS)
def test_it_follows_a_full_sync_and_a_delta_and_no_bad_one(served, case):
    found, name = served[f"follow-{case}"], FOLLOWERS[case][0]
    assert not np.array_equal(found["start"], found["full"])
    assert found["full_share"] == 1 and found["delta_share"] < 0.05
    assert_is(found["full"], served, f"{name}-export")
    assert_is(found["delta"], served, f"{name}-next")
    assert "never arrived" in found["short"] and "but the engine's is" in found["misshapen"]
    assert "is int32" in found["bits"]
    assert_is(found["after_refusals"], served, f"{name}-next")
    assert_is(found["again"], served, f"{name}-export")
    assert found["version"] == "6"


@pytest.mark.parametrize("ranks", [1, 2])
def test_vllm_serve_needs_only_the_run(folder, served, variables, ranks):
    run, port = folder / "qwen3", free_port()
    peer = Peer("vllm", "vllm_command.py", folder)
    on_cpu = "--dtype float32 --enforce-eager --max-model-len 128 --kv-cache-memory-bytes 67108864"
    on_cpu += (
        ' --compilation-config {"custom_ops":["none"]} --kernel-config {"enable_jit_warmup":false}'
    )
    command = [peer.python, peer.script, "serve", run, "--load-format", "tensorferry"]
    command += ["--host", "127.0.0.1", "--port", str(port), "-tp", str(ranks), *on_cpu.split()]
    command += ["--weight-transfer-config", '{"backend":"tensorferry"}']
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(route, **body):
        headers = {"Content-Type": "application/json"}
        url = f"http://127.0.0.1:{port}/{route}"
        with opener.open(urllib.request.Request(url, json.dumps(body).encode(), headers)) as reply:
            return json.loads(reply.read() or "{}")

    def first_logprob():
        asked = {"model": str(run), "prompt": TOKENS[:-1], "max_tokens": 1, "temperature": 0}
        return post("v1/completions", **asked, logprobs=0)["choices"][0]["logprobs"][
            "token_logprobs"
        ][0]

    def publish(address, export):
        send = "import sys, tensorferry as t; "
        send += "t.sync.Sender(sys.argv[1]).send(t.open(sys.argv[2], 'hf').stream(), version=1)"
        subprocess.run([peer.python, "-c", send, address, folder / export], env=env, check=True)

    def best_of(export):
        return pytest.approx(served[export]["logprobs"][-1].max(), abs=1e-5)

    env = os.environ | PEER_VARIABLES | variables | {"VLLM_SERVER_DEV_MODE": "1"}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    with (folder / "serve.log").open("w") as log:
        server = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
    try:
        for _ in range(600):
            assert server.poll() is None, (folder / "serve.log").read_text()[-4000:]
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.5)
        assert first_logprob() == best_of("qwen3-export")
        chat = [{"role": "user", "content": "1+2"}]
        asked = {"model": str(run), "messages": chat, "max_tokens": 2, "temperature": 0}
        assert post("v1/chat/completions", **asked)["usage"]["prompt_tokens"] > len("1+2")

        address = f"file://{folder}/served-syncs-{ranks}"
        post("init_weight_transfer_engine", init_info={"address": address})
        publish(address, "qwen3-next")
        post("start_weight_update")
        post("update_weights", update_info={"version": 1})
        assert first_logprob() == best_of("qwen3-export")
        post("finish_weight_update")
        post("reset_prefix_cache")
        assert first_logprob() == best_of("qwen3-next")

        # Only the first rank gets a sync, or each gets other weights under one version.
        for exports in (["first"], ["first", "export"]) if ranks == 2 else ():
            addresses = [f"{address}-{len(exports)}-{rank}" for rank in range(ranks)]
            post("init_weight_transfer_engine", init_info={"address": addresses})
            for own, export in zip(addresses, exports, strict=False):
                publish(own, f"qwen3-{export}")
            post("start_weight_update")
            for route, body in (
                ("update_weights", {"update_info": {"timeout": 1}}),
                ("finish_weight_update", {}),
            ):
                with pytest.raises(urllib.error.HTTPError):
                    post(route, **body)
            assert first_logprob() == best_of("qwen3-next")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
