"""Every command on gs:// paths, and the protocol that it speaks."""

import json
import subprocess
import threading

import numpy as np
import pytest
import tensorferry
from cloud_support import STAGING, comparable, converted, tensors_of
from servers import HANG_UP, as_json, crc32c, error, files_in
from support import (
    PROGRAM,
    as_words,
    assert_same,
    llama_in_maxtext,
    load_hf,
    logits,
    printed_arguments,
    random_llama,
    raw_tensors,
    recorded,
    report_of,
    restore,
    run,
    save_orbax,
    validate,
)
from tensorferry import guard

OUT = "gs://bucket/out"


@pytest.fixture
def qwen(golden, bucket):
    """The golden Qwen3, which is also at gs://bucket/q."""
    model = golden("qwen3")
    for name in ("hf", "scanned", "unscanned"):
        bucket.upload(model / name, f"q/{name}")
        if name != "hf":
            bucket.put(f"q/{name}/commit_success.txt", b"")
    return model


@pytest.mark.parametrize("flags", [[], ["--compress"]], ids=str)
def test_import_from_and_to_a_bucket(qwen, bucket, flags, out):
    done = run("convert", "gs://bucket/q/hf/", OUT + "/", *flags)
    assert printed_arguments(done)["load_parameters_path"] == f"{OUT}/0/items"
    assert not any(STAGING in name for name in bucket.objects)
    assert_same(restore(bucket.download("out", out) / "0/items"), restore(qwen / "scanned"))
    assert "out/0/items/commit_success.txt" in bucket.objects
    validate(OUT, "--reference", "gs://bucket/q/hf", "--tokens=1,2,3")


@pytest.mark.parametrize("flags", [[], ["--shard-size=50KB"]], ids=str)
def test_export_is_the_same_as_on_disk(qwen, bucket, flags, out):
    run("convert", "gs://bucket/q/scanned", OUT, *qwen.words, *flags)
    run("convert", qwen / "scanned", out, *qwen.words, *flags)
    assert bucket.files("out/") == files_in(out)


def test_more_pieces_than_one_compose_takes(golden, bucket, out):
    source = golden("gemma3") / "unscanned"
    run("convert", source, OUT, "--to=safetensors")
    run("convert", source, out, "--to=safetensors")
    assert len(raw_tensors(out)) > 64
    assert bucket.files() == {"out": out.read_bytes()}


def test_tensors_of_several_pieces_need_no_local_copy(bucket, tmp_path, out):
    sizes = {"embed": 256, "heads": 2, "kv_heads": 1, "head": 8, "mlp": 9000, "layers": 2}
    model = random_llama(tmp_path / "hf", **sizes, vocab=32)
    source = bucket.upload(model, "hf")
    assert "0 B of scratch" in run("convert", source, OUT, "--dry-run").stdout
    assert not bucket.logged("upload")
    small_files_only = ["sh", "-c", 'ulimit -f 100 && exec "$@"', "sh", PROGRAM, "convert"]
    # Large pieces go up while their thread works on, and their failure must still stop the run.
    bucket.hook = lambda request: error(403) if len(request.body) > 2**20 else None
    assert "storage.objects.create" in run("convert", source, OUT, status=3).stderr
    assert not bucket.files("out/")
    bucket.hook = lambda _: None
    subprocess.run([*small_files_only, source, OUT], check=True)
    subprocess.run([*small_files_only, OUT, "gs://bucket/back"], check=True)
    bucket.download("back", out)
    assert_same(
        restore(bucket.download("out", tmp_path / "o") / "0/items"), llama_in_maxtext(model)
    )
    run("diff", out, model)


@pytest.mark.filterwarnings("ignore::tensorferry.TensorferryWarning")
def test_orbax_fixtures_read_as_on_disk(fixtures, bucket):
    def outcome(path):
        try:
            return tensors_of(path)
        except tensorferry.InputError as refusal:
            return type(refusal)

    compared = 0
    for folder in sorted(fixtures.glob("*/checkpoint"))[::3]:
        bucket.reset()
        bucket.page_size = 7
        address = bucket.upload(folder, "run 1/é&#?%+")
        for marker in folder.rglob("_METADATA"):
            name = marker.relative_to(folder).with_name("commit_success.txt")
            bucket.put(f"run 1/é&#?%+/{name}", b"")
        expected = outcome(folder)
        assert outcome(address) == expected, folder
        compared += isinstance(expected, dict)
    assert compared > 8


def test_run_root_skips_a_step_that_is_being_saved(tiny, bucket, out):
    run("convert", tiny, out)
    for step in (9, 10, 11):
        for name, data in files_in(out / "0").items():
            if step < 11 or "commit_success" not in name:
                bucket.put(f"run/{step}/{name}", data)
    bucket.put("run/11/_CHECKPOINT_METADATA", b'{"commit_timestamp_nsecs": null}')
    bucket.put("run/", b"")  # As the console makes folders.
    bucket.put("run-2/12/items/_METADATA", b"{}")
    assert json.loads(run("inspect", "gs://bucket/run", "--json").stdout)["step"] == 10
    assert "did not finish" in run("convert", "gs://bucket/run/11", OUT, status=2).stderr


def test_missing_marker_counts_only_beside_steps_that_have_one(tiny, bucket, out):
    def put(step, marked):
        for name, data in files_in(out / "0").items():
            if marked or "commit_success" not in name:
                bucket.put(f"run/{step}/{name}", data)
        done = run("inspect", "gs://bucket/run", "--json")
        return json.loads(done.stdout)["step"], "commit_success.txt" in done.stderr

    run("convert", tiny, out)
    assert put(1, marked=False) == (1, True)
    assert put(2, marked=True) == (2, False)
    assert put(3, marked=False) == (2, False)


def test_commands_that_read(qwen, tmp_path):
    def outcomes(root):
        tree, hf = f"{root}/scanned", f"{root}/hf"
        report = validate(tree, "--reference", hf, "--tokens=1,2,3", *qwen.words)
        return (
            json.loads(run("inspect", hf, "--json").stdout)["tensors"],
            str(comparable(report)).replace(str(root), ""),
            comparable(report_of("diff", tree, f"{root}/unscanned", *qwen.words)),
            run("generate", tree, "--tokens=1,2", "--max-tokens=2", *qwen.words).stdout,
            tensors_of(f"{hf}/model.safetensors"),
            {
                name: np.asarray(array).tobytes()
                for name, array in tensorferry.rollout.stream(
                    tree, model=qwen.name, target="native", shards=2, overrides=qwen.overrides
                )
            },
        )

    assert outcomes("gs://bucket/q") == outcomes(qwen.folder)


def test_commands_that_write(qwen, bucket, tmp_path):
    logits(qwen.hf, [1, 2], tmp_path / "logits")
    run("logits", "gs://bucket/q/hf", "--tokens=1,2", "--output=gs://bucket/logits")
    assert bucket.files()["logits"] == (tmp_path / "logits").read_bytes()

    flags = ["--target=native", "--shards=2", *qwen.words]
    run("rollout", qwen / "scanned", tmp_path / "r.safetensors", *flags)
    run("rollout", "gs://bucket/q/scanned", "gs://bucket/r.safetensors", *flags)
    assert bucket.files()["r.safetensors"] == (tmp_path / "r.safetensors").read_bytes()
    like = "--like=gs://bucket/r.safetensors"
    run("rollout", qwen / "scanned", "gs://bucket/r.safetensors", *flags, like, "--verify")

    for words in (["validate", qwen.hf], ["diff", qwen.hf, qwen.hf], ["config", "check"]):
        run(*words, f"--report=gs://bucket/{words[0]}.json")
        assert json.loads(bucket.files()[f"{words[0]}.json"])["status"] == "SUCCESS"


def test_settings_files_and_tokenizers(qwen, bucket):
    bucket.put("configs/first.yml", b"base_config: base.yml\nmodel_name: qwen3-0.6b\n")
    bucket.put("configs/run.yml", b"base_config: first.yml\nbase_num_decoder_layers: 28\n")
    shown = json.loads(run("config", "show", "gs://bucket/configs/run.yml", "--json").stdout)
    assert shown["emb_dim"] == 1024
    assert "1024" in run("blueprint", "gs://bucket/configs/run.yml").stdout
    bucket.put("words/tokenizer.model", b"\0\1\2")
    run("convert", qwen / "scanned", OUT, *qwen.words, "--tokenizer=gs://bucket/words")
    assert bucket.files()["out/tokenizer.model"] == b"\0\1\2"


def test_golden_logits_and_a_tokenizer_for_text(qwen, bucket):
    tokens, expected = (recorded(qwen)[key][0].tolist() for key in ("input_ids", "hf_logits"))
    bucket.put("golden.jsonl", json.dumps({"tokens": tokens, "logits": expected}).encode())
    report = validate(qwen.hf, "--checks=forward", "--golden-logits=gs://bucket/golden.jsonl")
    assert report.check("forward")["status"] == "SUCCESS"
    model = {"type": "WordLevel", "vocab": {f"w{i}": i for i in range(96)}, "unk_token": "w0"}
    bucket.put("q/hf/tokenizer.json", json.dumps({"model": model}).encode())
    assert tensorferry.generate("gs://bucket/q/hf", prompt="w7", max_tokens=1).prompt == [7]


def test_guard(bucket, capsys):
    bucket.put("src/deep/a.py", b'x = checkpoint_name(x, "mlpwo")\ndef f(): return 1\n')
    bucket.put("src/b.py", b"def f(): return 2\n")
    assert guard.main(["tags", "gs://bucket/src", "--json"]) == 0
    (place,) = json.loads(capsys.readouterr().out)["tags"]["mlpwo"]
    assert place.endswith("deep/a.py:1")
    assert guard.main(["drift", "gs://bucket/src/deep/a.py", "gs://bucket/src/b.py"]) == 1
    assert "gs://bucket/src/b.py" in capsys.readouterr().out


def test_maxtexts_own_command_lines(qwen, bucket, out):
    bucket.put("run/logs/kept", b"log")
    words = [f"model_name={qwen.name}", "base_output_directory=gs://bucket/run"]
    run("to_maxtext", *words, "--hf_model_path=gs://bucket/q/hf")
    assert "--force" in run("to_maxtext", *words, f"--hf_model_path={qwen.hf}", status=2).stderr
    run("to_maxtext", *words, f"--hf_model_path={qwen.hf}", "--force")
    assert bucket.files()["run/logs/kept"] == b"log"
    words = ["load_parameters_path=gs://bucket/run/0/items", f"base_output_directory={OUT}"]
    run("to_huggingface", f"model_name={qwen.name}", *words, *as_words(qwen.overrides))
    run("diff", bucket.download("out", out), qwen.hf)


def test_python_sees_a_bucket_change_between_calls(tiny, qwen, bucket):
    with pytest.raises(tensorferry.InputError, match="does not exist"):
        tensorferry.inspect(OUT)
    for source in (tiny, qwen.hf):
        tensorferry.convert(source, OUT, to="hf", force=True)
        assert tensors_of(OUT) == tensors_of(source)
    bucket.upload(tiny, "out")
    assert tensors_of(OUT) == tensors_of(tiny)


@pytest.mark.parametrize(
    ("source", "destination", "naming"),
    [
        ("gs://bucket/q/h", OUT, ["gs://bucket/q/h", "does not exist"]),
        ("gs://nobucket/q/hf", OUT, ["gs://nobucket"]),
        ("gs://bucket/q/hf", "gs://nobucket/out", ["nobucket"]),
        ("gs://", OUT, ["gs://"]),
        ("s3://bucket/q/hf", OUT, ["s3://"]),
        ("gs://bucket/q/hf", "gs://bucket/q/scanned/d", ["--force"]),
    ],
)
def test_bad_paths(qwen, bucket, source, destination, naming):
    before = bucket.files()
    message = run("convert", source, destination, status=2).stderr
    assert all(text in message for text in naming), message
    assert bucket.files() == before


@pytest.mark.parametrize("destination", ["", "/q", "/q/hf", "/q/hf/inside", "/q//hf/", "/runs"])
def test_force_spares_the_source_and_other_checkpoints(qwen, bucket, destination):
    bucket.upload(qwen / "scanned", "runs/a/checkpoints/5/items")
    before = bucket.files()
    run("convert", "gs://bucket/q/hf", f"gs://bucket{destination}", "--force", status=2)
    assert bucket.files() == before


def test_force_replaces_a_folder_and_not_its_neighbours(tiny, bucket):
    run("convert", tiny, OUT, "--to=hf", "--shard-size=4KB")
    bucket.put("out-2/config.json", b"kept")
    run("convert", tiny, OUT, "--to=hf", "--force")
    assert sorted(bucket.objects) == [
        "out-2/config.json",
        "out/config.json",
        "out/model.safetensors",
    ]


def test_reads_are_pinned_ranges_and_uploads_carry_their_crc(qwen, bucket):
    generations = {name: stored["generation"] for name, stored in bucket.objects.items()}
    run("convert", "gs://bucket/q/hf", OUT)
    reads = [r for r in bucket.logged("download") if r.object.endswith(".safetensors")]
    assert reads
    assert all(r.range and r.query["generation"] == generations[r.object] for r in reads)
    uploads = bucket.logged("upload")
    assert uploads
    assert all(r.headers["X-Goog-Hash"] == f"crc32c={crc32c(r.body)}" for r in uploads if r.body)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Its tensors lie well beyond what is read with the header."""
    sizes = {"embed": 256, "heads": 2, "kv_heads": 1, "head": 8, "mlp": 2048, "layers": 2}
    return random_llama(tmp_path_factory.mktemp("wide") / "hf", **sizes, vocab=2048)


@pytest.mark.parametrize("kind", ["download", "upload"])
def test_more_requests_are_in_flight_than_there_are_cores(wide, bucket, kind):
    waiting, met = set(), threading.Event()

    def meet(request):
        is_bulk = len(request.body) > 10**5 or (request.range and request.range.start > 10**5)
        if request.kind == kind and is_bulk and not met.is_set():
            waiting.add(id(request))
            if len(waiting) == 4:
                met.set()
            met.wait(5)
            waiting.discard(id(request))

    source = bucket.upload(wide, "hf")
    bucket.hook = meet
    run("convert", source, OUT, "--to=hf", "--threads=2")
    assert met.is_set()


def test_source_replaced_during_the_run(wide, bucket, out):
    def replace(request):
        if request.range and request.range.start > 10**5 and bucket.hook:
            bucket.hook = None
            bucket.put("hf/model.safetensors", (wide / "model.safetensors").read_bytes())

    source = bucket.upload(wide, "hf")
    bucket.hook = replace
    message = run("convert", source, out, status=3).stderr
    assert "gs://bucket/hf/model.safetensors" in message
    assert not out.exists()
    assert converted(source, out)["resumed_bytes"] == 0


def once_each(bucket, fault, kinds):
    """The first request of each kind meets the fault. Returns the kinds that have yet to."""
    left = set(kinds)

    def hook(request):
        with bucket.lock:
            if request.kind not in left or (request.kind == "upload" and len(request.body) < 1000):
                return None
            left.remove(request.kind)
        return fault(request)

    bucket.hook = hook
    return left


@pytest.mark.parametrize("fault", [408, 429, 500, 502, 503, 504, "hang-up", "cut", "lost reply"])
def test_passing_faults_are_retried(tiny, bucket, fault, out):
    def meet(request):
        if isinstance(fault, int):
            return error(fault)
        reply = HANG_UP if fault == "hang-up" else bucket.answer(request)
        if fault != "cut":
            return HANG_UP
        reply.cut_at = len(reply.body) // 2
        return reply

    source = bucket.upload(tiny, "hf")
    left = once_each(bucket, meet, ["list", "download", "upload", "compose", "delete"])
    run("convert", source, OUT, "--to=hf")
    assert not left
    assert_same(load_hf(bucket.download("out", out)), load_hf(tiny))
    assert not any(STAGING in name for name in bucket.objects)


def test_lasting_fault_is_exit_3_after_a_bounded_number_of_attempts(bucket, monkeypatch):
    monkeypatch.setenv("TENSORFERRY_HTTP_ATTEMPTS", "3")
    bucket.hook = lambda _: error(503, "Backend on fire")
    message = run("inspect", "gs://bucket/hf", status=3).stderr
    assert all(text in message for text in ("gs://bucket/hf", "503", "Backend on fire")), message
    targets = [request.target for request in bucket.requests]
    assert max(map(targets.count, targets)) == 3


@pytest.mark.parametrize("is_noticed", [True, False], ids=["by the server", "by the reply"])
def test_upload_damaged_on_the_way_is_sent_again(tiny, bucket, is_noticed, out):
    def damage(request):
        request.body = request.body[:-1] + bytes([request.body[-1] ^ 1])
        return None if is_noticed else bucket.forward(request)

    left = once_each(bucket, damage, ["upload"])
    run("convert", tiny, OUT, "--to=hf")
    assert not left
    assert_same(load_hf(bucket.download("out", out)), load_hf(tiny))


@pytest.mark.parametrize("fault", ["whole", "shifted"])
def test_reply_is_not_taken_for_the_range_that_was_asked_for(wide, bucket, fault, out):
    def meddle(request):
        if (asked := request.range) and asked.start > 10**5 and not meddled:
            meddled.append(asked)
            del request.headers["Range"]
            if fault == "shifted":
                request.headers["Range"] = f"bytes={asked.start - 2}-{asked.stop - 3}"

    source, meddled = bucket.upload(wide, "hf"), []
    bucket.hook = meddle
    run("convert", source, out, "--to=hf")
    assert meddled
    assert tensors_of(out) == tensors_of(wide)


def test_listing_follows_empty_pages(tiny, bucket):
    def empty_first(request):
        if request.kind == "list" and "pageToken" not in request.query:
            return as_json({"nextPageToken": "IQ=="})

    source = bucket.upload(tiny, "hf")
    bucket.page_size, bucket.hook = 1, empty_first
    assert tensors_of(source) == tensors_of(tiny)


@pytest.mark.parametrize("writer", ["hf", "ours", "orbax"])
def test_shapes_check_reads_metadata_in_a_fixed_number_of_requests(bucket, writer, tmp_path):
    counts = []
    for layers in (2, 12):
        sizes = {"embed": 256, "heads": 2, "kv_heads": 1, "head": 8, "mlp": 512, "vocab": 32}
        folder = model = random_llama(tmp_path / f"hf{layers}", **sizes, layers=layers)
        if writer != "hf":
            run("convert", model, folder := tmp_path / f"ours{layers}", "scan_layers=false")
        if writer == "orbax":
            folder = save_orbax(tmp_path / f"orbax{layers}", restore(folder / "0/items"))
            (folder / "commit_success.txt").touch()
        bucket.reset()
        words = ["--model=llama3.1-8b", "--checks=shapes"] if writer == "orbax" else []
        address = bucket.upload(folder, "model")
        fetched = []
        bucket.hook = lambda request, fetched=fetched: (
            fetched.append(r := bucket.answer(request)) or r
        )
        run("validate", address, *(words or ["--checks=shapes"]), status=1 if words else 0)
        counts.append(len(bucket.requests))
    assert counts[1] <= counts[0] < 30
    assert (
        sum(len(reply.body) for reply in fetched) < (model / "model.safetensors").stat().st_size / 4
    )


@pytest.fixture
def trigger(qwen, bucket):
    document = qwen.trigger(
        checkpoint_gcs_path="gs://bucket/q/scanned",
        hf_model_path="gs://bucket/q/hf",
        report_gcs_dir="gs://bucket/reports",
    )
    bucket.put("trigger.json", json.dumps(document).encode())
    return ["validate", "--trigger=gs://bucket/trigger.json", "--checks=shapes,compare"]


def test_trigger_report_goes_to_the_bucket(trigger, bucket, tmp_path):
    run(*trigger, cwd=tmp_path)
    run(*trigger, cwd=tmp_path)
    reports = [json.loads(data) for data in bucket.files("reports/report_nightly_").values()]
    assert [report["checkpoint_used"] for report in reports] == ["gs://bucket/q/scanned"] * 2
    assert [check["status"] for check in reports[0]["checks"]] == ["SUCCESS"] * 2
    assert not list(tmp_path.iterdir())


def test_failed_upload_is_exit_3_and_leaves_the_report_here(trigger, bucket, tmp_path):
    bucket.hook = lambda request: error(403) if request.kind == "upload" else None
    done = run(*trigger, status=3, cwd=tmp_path)
    (report,) = (tmp_path / "reports").iterdir()
    assert json.loads(report.read_text())["status"] == "SUCCESS"
    assert report.name in done.stderr


def test_damaged_object_is_found(tiny, bucket, tmp_path):
    run("convert", tiny, OUT, "--to=hf")
    data = bucket.files()["out/model.safetensors"]
    bucket.put("out/model.safetensors", data[:-2] + bytes([data[-2] ^ 1]) + data[-1:])
    assert validate(OUT, status=1).error["code"] == "checksum"
    bucket.put("out/model.safetensors", data[:-2])
    assert "truncated" in run("convert", OUT, tmp_path / "next", status=2).stderr
