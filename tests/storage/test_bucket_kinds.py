"""Buckets with keys, rules and limits, and what writing to one costs."""

import logging
import subprocess
import threading
import time

import pytest
import tensorferry
from cloud_support import STAGING, converted, tensors_of
from servers import HANG_UP, Reply, error, files_in
from support import PROGRAM, run

OUT = "gs://bucket/out"


@pytest.fixture
def many(golden):
    """Its export is of more pieces than one compose takes."""
    return [golden("gemma3") / "unscanned", OUT, "--to=safetensors"]


def pieces_sent(bucket):
    return [request for request in bucket.logged("upload") if "/pieces/" in request.object]


def test_customers_key_costs_no_finished_piece(tiny, bucket):
    bucket.has_customer_key = True
    for part in ("0/2", "1/2"):
        run("convert", tiny, OUT, "--part", part)
    bucket.requests.clear()
    run("convert", tiny, OUT, "--part=0/2")
    bucket.hook = lambda request: error(403) if request.object.endswith("_METADATA") else None
    run("convert", tiny, OUT, "--commit", status=3)
    bucket.hook = None
    run("convert", tiny, OUT, "--commit")
    assert not pieces_sent(bucket)
    run("diff", OUT, tiny)


def test_damaged_piece_is_found_without_a_listed_crc(tiny, bucket):
    bucket.has_customer_key = True
    run("convert", tiny, OUT, "--to=hf", "--part=1/1")
    piece = pieces_sent(bucket)[0]
    bucket.put(piece.object, bytes(len(piece.body)))
    assert "Run it again" in run("convert", tiny, OUT, "--to=hf", status=3).stderr
    run("convert", tiny, OUT, "--to=hf")
    assert tensors_of(OUT) == tensors_of(tiny)


def test_small_file_is_checked_without_a_listed_crc(tiny, bucket, out):
    def damage(request):
        if request.kind == "download" and request.object.endswith("config.json"):
            bucket.hook, reply = None, bucket.answer(request)
            reply.body = reply.body.replace(b"500000", b"700000")
            return reply

    source = bucket.upload(tiny, "hf")
    bucket.has_customer_key, bucket.hook = True, damage
    run("convert", source, out, "--to=hf")
    assert bucket.hook is None
    assert "700000" not in (out / "config.json").read_text()


@pytest.mark.parametrize("flags", [[], ["--part=0/2"]], ids=str)
@pytest.mark.parametrize("shows_settings", [True, False])
@pytest.mark.parametrize(("kind", "naming"), [("retains", "retention"), ("is_zonal", "zonal")])
def test_bucket_that_cannot_stage_is_named_first(tiny, bucket, kind, naming, shows_settings, flags):
    setattr(bucket, kind, True)
    bucket.shows_settings = shows_settings
    for _ in range(2):
        assert naming in run("convert", tiny, OUT, *flags, status=3).stderr
    assert not pieces_sent(bucket)
    assert len(bucket.objects) == (kind == "retains" and not shows_settings)


def test_hold_on_the_old_output_is_named_first(tiny, bucket):
    run("convert", tiny, OUT, "--to=hf")
    before, bucket.held = bucket.files(), {"out/config.json"}
    bucket.requests.clear()
    message = run("convert", tiny, OUT, "--force", status=3).stderr
    assert f"{OUT}/config.json" in message
    assert "hold" in message
    assert (pieces_sent(bucket), bucket.files()) == ([], before)


def test_refused_renewal_of_the_lock_ends_the_run(many, bucket):
    def refuse(request):
        if request.object.endswith("/lock") and request.query.get("ifGenerationMatch", "0") != "0":
            threading.Timer(0.5, refused.set).start()
            return error(403, "Not yet.", "retentionPolicyNotMet")
        if "/pieces/" in request.object:
            refused.wait(30)

    refused, bucket.hook = threading.Event(), refuse
    assert "retention" in run("convert", *many, status=3).stderr
    assert len(pieces_sent(bucket)) < 40


def test_throttled_run_says_so_slows_down_and_outlasts_its_attempts(many, bucket, monkeypatch):
    monkeypatch.setenv("TENSORFERRY_HTTP_ATTEMPTS", "1")
    monkeypatch.setenv("TENSORFERRY_THROTTLE_SECONDS", "60")
    began, active, together = [], [], []

    def throttle(request):
        if "/pieces/" not in request.object or request.kind != "upload":
            return None
        began.append(time.monotonic())
        active.append(request)
        is_throttled = began[-1] < began[0] + 2
        together.append((is_throttled, len(active)))
        time.sleep(0.1 if len(together) < 100 else 0)
        active.pop()
        return error(429) if is_throttled else None

    bucket.hook = throttle
    assert "Slowing down" in run("convert", *many).stderr
    after = [count for is_throttled, count in together if not is_throttled]
    assert max(after[:4]) < max(count for _, count in together[:16]) / 2
    assert tensors_of(OUT) == tensors_of(many[0])


def test_lasting_throttle_names_its_setting(bucket, tiny, monkeypatch):
    source = bucket.upload(tiny, "hf")
    monkeypatch.setenv("TENSORFERRY_HTTP_ATTEMPTS", "2")
    bucket.hook = lambda _: error(429)
    assert "TENSORFERRY_THROTTLE_SECONDS" in run("inspect", source, status=3).stderr
    monkeypatch.setenv("TENSORFERRY_THROTTLE_SECONDS", "60")
    bucket.hook = lambda _: error(429) if len(bucket.requests) < 6 else None
    run("inspect", source)


def test_python_logs_a_throttle_while_it_waits(bucket, tiny, caplog):
    source = bucket.upload(tiny, "hf")
    bucket.hook = lambda _: None if caplog.records else Reply(429)
    with caplog.at_level(logging.WARNING, "tensorferry"):
        assert tensorferry.inspect(source).tensors
    assert "429" in caplog.text


@pytest.mark.parametrize("flags", [[], ["--to=hf"], ["--to=hf", "--shard-size=50KB"]], ids=str)
def test_next_to_nothing_is_deleted_and_the_dry_run_tells_the_cost(golden, bucket, flags):
    words = [golden("gemma3").hf, OUT, "scan_layers=false", *flags]
    plan = converted(*words, "--dry-run")
    assert f"about {plan['requests']} requests" in run("convert", *words, "--dry-run").stdout
    assert not bucket.objects
    bucket.requests.clear()
    run("convert", *words)
    assert bucket.billed_bytes < 0.25 * plan["bytes"]
    assert not any("/pieces/" in request.object for request in bucket.logged("delete"))
    assert plan["temporary_bytes"] == pytest.approx(
        sum(len(r.body) for r in pieces_sent(bucket)), 0.01
    )
    assert plan["requests"] == pytest.approx(len(bucket.requests), 0.2)


def test_orbax_costs_one_copy_where_a_compose_deletes_nothing(golden, bucket):
    bucket.honours_delete_sources = False
    run("convert", golden("gemma3").hf, OUT, "scan_layers=false")
    assert not any(STAGING in name for name in bucket.objects)
    assert not any("/joined/" in request.object for request in bucket.logged("compose"))


def test_compose_whose_answer_is_lost_has_used_up_its_pieces(many, bucket, out):
    def lose(request):
        if request.kind == "compose" and request.object not in lost:
            lost.add(request.object)
            bucket.answer(request)
            return HANG_UP

    lost, bucket.hook = set(), lose
    run("convert", *many)
    run("convert", many[0], out, many[2])
    assert len(lost) > 2
    assert bucket.files() == {"out": out.read_bytes()}


@pytest.mark.parametrize("has_key", [False, True])
def test_pieces_that_are_already_joined_are_not_sent_again(many, bucket, has_key, tmp_path):
    bucket.has_customer_key = has_key
    bucket.hook = lambda r: error(403) if (r.kind, r.object) == ("compose", "out") else None
    run("convert", *many, status=3)
    assert not any("/pieces/" in name for name in bucket.objects)
    bucket.hook = None
    bucket.requests.clear()
    run("convert", *many)
    run("convert", many[0], tmp_path / "disk/out", many[2])
    assert (pieces_sent(bucket), bucket.files()) == ([], files_in(tmp_path / "disk"))


@pytest.mark.parametrize("destination", ["disk", "bucket"])
def test_concurrency_follows_the_limit_on_open_files(golden, bucket, destination, out):
    model = golden("gemma3").hf
    source, out = bucket.upload(model, "hf"), OUT if destination == "bucket" else out
    bucket.hook = lambda _: time.sleep(0.02)
    flags = ["--to=hf", "--shard-size=1KB", "--threads=240", "--memory=4GiB"]
    subprocess.run(
        ["prlimit", "--nofile=48:48", PROGRAM, "convert", source, out, *flags], check=True
    )
    bucket.hook = None
    assert tensors_of(out) == tensors_of(model)
