"""A real local Ray, with three workers."""

import contextlib
import json
import subprocess
import sys
import tempfile

import psutil
import pytest
import tensorferry
import tensorferry.ray
from cloud_support import STAGING, comparable
from servers import HANG_UP, error, files_in
from support import edited_hf, load_hf

OUT = "gs://bucket/out"
# JAX, if an earlier test loaded it, objects to how Ray starts its processes.
pytestmark = pytest.mark.filterwarnings("ignore:os.fork")


@pytest.fixture(scope="module")
def cluster(cloud):
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setenv("HOME", folder)  # Ray keeps its cluster's token there.
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On any system: loopback only.
        patch.setenv("TENSORFERRY_HTTP_ATTEMPTS", "1")
        import ray
        from ray._private.node import Node

        # Even with the dashboard and statistics off, that process asks cloud metadata servers.
        patch.setattr(Node, "start_api_server", lambda *_, **__: None)
        ray.init(
            address="local",
            num_cpus=3,
            num_gpus=0,
            resources={"TPU": 0},
            include_dashboard=False,
            object_store_memory=80 * 2**20,
            _temp_dir=folder,
        )
        try:
            assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}
            yield
        finally:
            ray.shutdown()


def test_ray_is_imported_only_on_use():
    script = "import sys, tensorferry.ray; assert 'ray' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def worker_at(port, server_port):
    """The process of our cluster that has this end of a connection to the server."""
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            links = [link for link in process.net_connections() if link.raddr]
            if any((link.laddr.port, link.raddr.port) == (port, server_port) for link in links):
                return process


def test_worker_killed_midway(cluster, golden, bucket, out):
    gemma = golden("gemma3")
    options = {"model": gemma.name, "overrides": gemma.overrides, "shard_size": "100KB"}
    tensorferry.convert(gemma / "scanned", out, **options)
    senders, killed = {}, []

    def kill_one(request):
        if request.kind != "upload" or len(request.body) < 1000:
            return None
        with bucket.lock:
            if not killed:
                worker = worker_at(request.port, bucket.server_port)
                senders[worker] = senders.get(worker, 0) + 1
                if senders[worker] == 4:
                    killed.append(worker)
                    worker.kill()
                    return HANG_UP
            return bucket.answer(request)

    bucket.hook = kill_one
    result = tensorferry.ray.convert(gemma / "scanned", OUT, threads=1, **options)
    assert killed
    assert result.written
    assert 0 < result.resumed_bytes < result.bytes / 2
    assert bucket.files("out/") == files_in(out)
    assert not any(STAGING in name for name in bucket.objects)


def test_shared_folder_relative_paths_and_warnings(cluster, golden, tmp_path, monkeypatch):
    monkeypatch.chdir(golden("qwen3").folder)
    options = {"model": "qwen3-0.6b", "threads": 1}
    with pytest.warns(tensorferry.TensorferryWarning) as single:
        tensorferry.convert("scanned", tmp_path / "single", **options)
    with pytest.warns(tensorferry.TensorferryWarning):
        assert not tensorferry.ray.convert("scanned", "nothing", dry_run=True, **options).written
    with pytest.warns(tensorferry.TensorferryWarning) as shared:
        tensorferry.ray.convert("scanned", tmp_path / "parts", parts=5, **options)
    assert files_in(tmp_path / "parts") == files_in(tmp_path / "single")
    assert [str(w.message) for w in shared] == [str(w.message) for w in single]


def test_failures_keep_their_type_and_the_call_resumes(cluster, tiny, bucket):
    with pytest.raises(tensorferry.InputError, match="^gs://bucket/nothing does not exist"):
        tensorferry.ray.convert("gs://bucket/nothing", OUT, threads=1)
    for options in ({"parts": 0}, {"part": "1/2"}, {"progress": print}):
        with pytest.raises(tensorferry.InputError, match=next(iter(options))):
            tensorferry.ray.convert(tiny, OUT, **options)
    piece = load_hf(tiny)["model.norm.weight"].tobytes()
    bucket.hook = lambda request: error(503) if piece in request.body else None
    with pytest.raises(tensorferry.MachineError, match="503"):
        tensorferry.ray.convert(tiny, OUT, threads=1, retries=1)
    assert sum(piece in request.body for request in bucket.requests) == 2
    bucket.hook = None
    assert tensorferry.ray.convert(tiny, OUT, threads=1).resumed_bytes > 0
    assert tensorferry.diff(OUT, tiny)


@pytest.mark.parametrize("case", ["alone", "reference", "swapped", "skipped"])
def test_report_is_a_single_machines(cluster, golden, case, tmp_path, out):
    source = hf = golden("qwen3").hf
    if case == "swapped":
        gate, up = (f"model.layers.1.mlp.{name}_proj.weight" for name in ("gate", "up"))
        tensors = load_hf(source)
        hf = edited_hf(source, tmp_path / "hf", {gate: tensors[up], up: tensors[gate]})
    tensorferry.convert(hf, out)
    options = {"alone": {}, "skipped": {"checks": iter(["config"])}}.get(
        case, {"reference": source, "tokens": [1, 2, 3]}
    )
    report = tensorferry.ray.validate(out, threads=1, report=tmp_path / "r.html", **options)
    options |= {"checks": ["config"]} if case == "skipped" else {}
    assert comparable(report) == comparable(tensorferry.validate(out, threads=1, **options))
    assert bool(report) == (case in ("alone", "reference"))
    assert ("gate-up-swapped" in (tmp_path / "r.html").read_text()) == (case == "swapped")


def test_trigger_leaves_one_report_even_for_bad_input(cluster, golden, bucket, tmp_path):
    document = golden("qwen3").trigger(report_gcs_dir="gs://bucket/reports")
    (trigger := tmp_path / "trigger.json").write_text(json.dumps(document))
    assert tensorferry.ray.validate(trigger=trigger)
    with pytest.raises(tensorferry.InputError, match="does not exist"):
        tensorferry.ray.validate(tmp_path / "nothing", trigger=trigger)
    assert [json.loads(text)["success"] for text in bucket.files().values()] == [True, False]


def test_tasks_that_fail_at_once_are_not_cancelled(cluster, monkeypatch):
    """Ray may abort the process that cancels a task as it starts."""
    cancelled = []
    monkeypatch.setattr("ray.cancel", cancelled.append)
    with pytest.raises(tensorferry.InputError, match="does not exist"):
        tensorferry.ray.convert("gs://bucket/nothing", OUT, threads=1, parts=6)
    assert cancelled == []


def test_bucket_with_a_customers_key(cluster, tiny, bucket):
    bucket.has_customer_key = True
    assert tensorferry.ray.convert(tiny, OUT, threads=1).written
    assert tensorferry.diff(OUT, tiny)


def started_parts(bucket):
    return {r.object.rpartition("/")[2] for r in bucket.logged("upload") if "/parts/" in r.object}


def test_cluster_without_nodes_is_woken_and_given_several_parts(cluster, tiny, bucket, monkeypatch):
    import ray

    nodes, get, has_asked = ray.nodes, ray.get, []
    head = {"Alive": True, "Resources": {}}
    monkeypatch.setattr(ray, "get", lambda tasks: has_asked.append(True) or get(tasks))
    monkeypatch.setattr(ray, "nodes", lambda: nodes() if has_asked else [head])
    assert tensorferry.ray.convert(tiny, OUT).written
    assert len(started_parts(bucket)) == 8


def test_large_checkpoint_has_more_parts_than_run_at_once(cluster, tiny, bucket, monkeypatch):
    monkeypatch.setattr(tensorferry.ray, "_PART_BYTES", tensorferry.inspect(tiny).bytes // 4)
    assert tensorferry.ray.convert(tiny, OUT, threads=1).written
    assert len(started_parts(bucket)) == 6


def test_workers_get_the_callers_token_and_do_not_keep_it(cluster, tiny, hub, monkeypatch, out):
    hub.publish("me/gated", tiny)
    hub.token = "hf_" + "s3cret" * 6
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert tensorferry.ray.convert("hf://me/gated", out, threads=1).written
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(tensorferry.MachineError, match="HF_TOKEN"):
        tensorferry.ray.convert("hf://me/gated", out, threads=1, force=True, retries=0)


@pytest.mark.parametrize(
    ("own", "added"),
    [
        ({}, ["HF_TOKEN", "HF_ENDPOINT", "TENSORFERRY_GCS_TOKEN"]),
        ({"HF_TOKEN": "hf_own"}, ["TENSORFERRY_GCS_TOKEN"]),
        ({"HF_ENDPOINT": "http://127.0.0.1:2"}, ["TENSORFERRY_GCS_TOKEN"]),
        ({"TENSORFERRY_GCS_TOKEN_COMMAND": "true"}, ["HF_TOKEN", "HF_ENDPOINT"]),
    ],
)
def test_workers_own_credentials_are_not_mixed_with_the_callers(hub, monkeypatch, own, added):
    callers = {"HF_TOKEN": "a", "HF_ENDPOINT": "http://127.0.0.1:1", "TENSORFERRY_GCS_TOKEN": "b"}
    for name in (*callers, "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.delenv(name, raising=False)
    for name, value in own.items():
        monkeypatch.setenv(name, value)
    assert tensorferry.ray._lacking_here(callers) == added
