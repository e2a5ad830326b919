"""hf:// paths and Hub names, against a mock Hub that redirects weights to a second host."""

import json
import os
import ssl
import time
from pathlib import Path

import pytest
from cloud_support import comparable, tensors_of
from servers import Reply, as_json, error, files_in, write_files
from servers.hub import Hub
from servers.loopback import running, self_signed
from support import (
    as_words,
    assert_same,
    copy_of,
    edited_hf,
    load_hf,
    logits,
    report_of,
    restore,
    run,
    validate,
)

NAME = "Qwen/Qwen3-0.6B"
MODEL = f"hf://{NAME}"
TOKEN = "hf_" + "s3cret" * 6
TOKENIZER = {"tokenizer.model": b"\0\1\2", "additional_chat_templates/tools.jinja": b"{{ x }}"}


@pytest.fixture
def qwen(golden, hub, tmp_path):
    """The golden Qwen3, published with a tokenizer."""
    model = golden("qwen3")
    model.published = write_files(copy_of(model.hf, tmp_path / "published"), TOKENIZER)
    model.sha = hub.publish(NAME, model.published)
    return model


def has_tokenizer(folder):
    return TOKENIZER.items() <= files_in(folder).items()


def test_an_unknown_certificate_gets_a_remedy_that_works(golden, tmp_path, monkeypatch):
    key, certificate = self_signed(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with running(Hub()) as signed:
        signed.socket = context.wrap_socket(signed.socket, server_side=True)
        signed.url = f"https://{signed.host}"
        signed.publish(NAME, golden("qwen3").hf)
        monkeypatch.setenv("HF_ENDPOINT", signed.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
        refusal = run("inspect", MODEL, status=3).stderr
        assert "after 1 attempt." in refusal and "set CURL_CA_BUNDLE" in refusal
        monkeypatch.setenv("CURL_CA_BUNDLE", str(certificate))
        assert "Qwen3" in run("inspect", MODEL).stdout


def test_conversion_streams_ranges_of_one_commit(qwen, hub, tmp_path, out):
    run("convert", MODEL, out)
    assert_same(restore(out / "0/items"), restore(qwen / "scanned"))
    assert hub.cdn.requests
    assert all(request.range for request in hub.cdn.requests)
    assert all(qwen.sha in r.path for r in hub.requests if "/resolve/" in r.path)
    assert not Path(os.environ["HF_HOME"]).exists()
    run("convert", out, tmp_path / "back")
    assert has_tokenizer(tmp_path / "back")


def test_commands_that_read(qwen, bucket, tmp_path):
    def outcomes(hf):
        return (
            json.loads(run("inspect", hf, "--json").stdout)["tensors"],
            comparable(validate(qwen / "scanned", "--reference", hf, "--tokens=1,2", *qwen.words)),
            comparable(report_of("diff", hf, qwen.hf)),
            logits(hf, [1, 2], tmp_path / "logits").tobytes(),
            run("generate", hf, "--tokens=1,2", "--max-tokens=2").stdout,
            tensors_of(f"{hf}/model.safetensors"),
        )

    assert outcomes(MODEL) == outcomes(qwen.published)
    run("convert", MODEL, "gs://bucket/out", "--to=hf")
    assert has_tokenizer(bucket.download("out", tmp_path / "copy"))


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/7", "sha"])
def test_revision(qwen, hub, tiny, revision, tmp_path):
    run("convert", tiny, tmp_path / "shards", "--to=hf", "--shard-size=4KB")
    sha = hub.publish(NAME, tmp_path / "shards", revision)
    assert tensors_of(f"{MODEL}@{sha if revision == 'sha' else revision}") == tensors_of(tiny)
    assert tensors_of(MODEL) == tensors_of(qwen.hf)


@pytest.mark.parametrize("place", ["variable", "file"])
def test_token_goes_to_the_hub_and_to_no_other_host(qwen, hub, place, monkeypatch, out):
    hub.token = TOKEN
    assert "HF_TOKEN" in run("convert", MODEL, out, status=3).stderr
    if place == "variable":
        monkeypatch.setenv("HF_TOKEN", TOKEN)
    else:
        write_files(Path(os.environ["HF_HOME"]), {"token": f"{TOKEN}\n".encode()})
    done = run("convert", MODEL, out)
    assert hub.cdn.requests
    assert not any(TOKEN in f"{r.target}{r.headers}" for r in hub.cdn.requests)
    assert TOKEN not in done.stdout + done.stderr
    assert not any(TOKEN.encode() in data for data in files_in(out).values())


def test_expired_link_to_the_weights_is_renewed(qwen, hub, out):
    hub.cdn.hook = lambda _: error(403) if len(hub.cdn.requests) == 2 else None
    run("convert", MODEL, out, "--to=hf", "--threads=1")
    assert tensors_of(out) == tensors_of(qwen.hf)


def test_busy_hub_is_retried_and_a_loop_is_left(qwen, hub, monkeypatch):
    for server in (hub, hub.cdn):
        server.hook = lambda _, server=server: error(429) if len(server.requests) == 1 else None
    run("inspect", MODEL)
    monkeypatch.setenv("TENSORFERRY_HTTP_ATTEMPTS", "1")
    hub.cdn.hook = lambda request: Reply(302, headers={"Location": request.target})
    assert "model.safetensors" in run("inspect", MODEL, status=3).stderr


def fill_cache(cache, model, names):
    """As huggingface_hub lays it out."""
    root = write_files(cache / "models--Qwen--Qwen3-0.6B", {"refs/main": model.sha.encode()})
    (root / "snapshots" / model.sha).mkdir(parents=True)
    for number, name in enumerate(names):
        write_files(root, {f"blobs/{number}": (model.published / name).read_bytes()})
        (root / "snapshots" / model.sha / name).symlink_to(f"../../blobs/{number}")


@pytest.mark.parametrize("variable", ["HF_HOME", "HF_HUB_CACHE"])
def test_cached_files_are_not_fetched(qwen, hub, variable, tmp_path, monkeypatch, out):
    monkeypatch.setenv(variable, str(tmp_path / "cache"))
    cache = tmp_path / ("cache/hub" if variable == "HF_HOME" else "cache")
    fill_cache(cache, qwen, ["model.safetensors"])
    run("convert", MODEL, out, "--to=hf")
    assert (tensors_of(out), has_tokenizer(out)) == (tensors_of(qwen.hf), True)
    assert not hub.cdn.requests


def test_stale_cache_is_used_only_offline(qwen, hub, tiny, monkeypatch, tmp_path):
    fill_cache(Path(os.environ["HF_HOME"], "hub"), qwen, ["model.safetensors", "config.json"])
    hub.publish(NAME, tiny)
    run("diff", MODEL, tiny)
    hub.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    run("diff", MODEL, qwen.hf)
    assert "HF_HUB_OFFLINE" in run("inspect", "hf://Qwen/Other", status=3).stderr
    assert not hub.requests


@pytest.mark.parametrize(
    ("words", "naming"),
    [
        (["inspect", "hf://Qwen/Nothing"], "Qwen/Nothing"),
        (["inspect", f"{MODEL}@nothing"], "nothing"),
        (["inspect", f"{MODEL}/nothing"], "nothing"),
        (["inspect", "hf://"], "hf://"),
        (["convert", MODEL, "hf://me/mine"], "hf upload"),
        (["logits", MODEL, "--tokens=1", "--output=hf://me/mine/logits"], "hf upload"),
        (["config", "check", "--report=hf://me/mine/report.json"], "hf upload"),
        (["validate", MODEL, "--report=hf://me/mine/report.json"], "hf upload"),
    ],
)
def test_bad_paths(qwen, hub, words, naming):
    assert naming in run(*words, status=2).stderr
    assert {request.method for request in hub.requests} <= {"GET"}


@pytest.mark.parametrize("words", [[], [f"--hf_model_path={NAME}"], ["--revision=old"]], ids=str)
def test_to_maxtext_fetches_the_presets_model(qwen, hub, tiny, words, out):
    if "--revision=old" in words:
        hub.publish(NAME, qwen.published, "old")
        hub.publish(NAME, tiny)
    run("to_maxtext", "model_name=qwen3-0.6b", f"base_output_directory={out}", *words)
    assert_same(restore(out / "0/items"), restore(qwen / "scanned"))


def test_maxtexts_token_setting_opens_a_gated_model(qwen, hub, out):
    hub.token = TOKEN
    words = ["model_name=qwen3-0.6b", f"base_output_directory={out}", f"hf_access_token={TOKEN}"]
    done = run("to_maxtext", *words)
    assert TOKEN not in done.stdout + done.stderr


def export(qwen, out, *words):
    paths = [f"load_parameters_path={qwen / 'scanned'}", f"base_output_directory={out}"]
    return run("to_huggingface", "model_name=qwen3-0.6b", *paths, *as_words(qwen.overrides), *words)


def test_export_fetches_the_tokenizer_and_no_weights(qwen, hub, tmp_path):
    export(qwen, tmp_path / "preset")
    hub.publish("me/mine", qwen.published)
    del hub.commits[NAME, "main"]
    export(qwen, tmp_path / "named", "--hf_model_path=me/mine")
    run("convert", qwen / "scanned", tmp_path / "flag", *qwen.words, "--tokenizer=me/mine")
    assert all(has_tokenizer(tmp_path / name) for name in ("preset", "named", "flag"))
    assert not hub.cdn.requests


@pytest.mark.parametrize("failing", ["/api/models/", "/tokenizer.model"])
def test_tokenizer_that_cannot_be_fetched_is_a_warning(qwen, hub, failing, out):
    hub.hook = lambda request: error(403) if failing in request.path else None
    done = export(qwen, out)
    assert "warning" in done.stderr
    assert NAME in done.stderr
    assert_same(load_hf(out), load_hf(qwen.hf))


def test_trigger_may_name_hub_models(qwen, hub, tmp_path):
    def triggered(status, **fields):
        document = qwen.trigger(maxtext_overrides=qwen.overrides | {"tokenizer_path": "me/words"})
        (tmp_path / "t.json").write_text(json.dumps(document | fields))
        return run("validate", "--trigger=t.json", "--json", status=status, cwd=tmp_path)

    done = triggered(0, hf_model_path=NAME)
    assert {check["status"] for check in json.loads(done.stdout)["checks"]} == {"SUCCESS"}
    assert len(json.loads(done.stdout)["checks"]) == 6

    norm = load_hf(qwen.hf)["model.norm.weight"]
    hub.publish("me/other", edited_hf(qwen.hf, tmp_path / "other", {"model.norm.weight": -norm}))
    assert "model.norm.weight" in triggered(1, hf_model_path="me/other").stdout

    assert "no-tokenizer" in triggered(0, prompts=["a b"]).stdout
    assert any("me/words" in request.path for request in hub.requests)

    hub.token = TOKEN
    done = triggered(0, hf_model_path=NAME, hf_token=TOKEN)
    assert len(json.loads(done.stdout)["checks"]) == 6
    assert TOKEN not in done.stdout + done.stderr


def test_token_may_be_given_as_maxtext_takes_it(qwen, hub, tmp_path):
    hub.token = TOKEN
    words = ["to_maxtext", f"model_name={qwen.name}", f"base_output_directory={tmp_path / 'out'}"]
    run(*words, status=3)
    imported = run(*words, f"hf_access_token={TOKEN}")

    trigger = qwen.trigger(
        checkpoint_gcs_path=str(tmp_path / "out"), hf_model_path=NAME, hf_token=TOKEN
    )
    (tmp_path / "t.json").write_text(json.dumps(trigger))
    compared = run("validate", "--trigger=t.json", "--checks=compare", cwd=tmp_path)

    assert not any(TOKEN in done.stdout + done.stderr for done in (imported, compared))
    for folder in ("out", "reports"):
        assert not any(TOKEN.encode() in data for data in files_in(tmp_path / folder).values())


def resolves(hub):
    return [request for request in hub.requests if request.path.endswith(".safetensors")]


def test_one_link_serves_every_range_of_a_file(qwen, hub, out):
    run("convert", MODEL, out)
    assert len(hub.cdn.requests) > 20
    assert len(resolves(hub)) == 1


def test_link_that_expires_under_many_threads_is_renewed_once(qwen, hub, out):
    def number(request):
        reply = hub.answer(request)
        if reply.status == 302:
            reply.headers["Location"] += f"&link={len(resolves(hub))}"
        return reply

    hub.hook = number
    hub.cdn.hook = lambda r: error(403) if r.query["link"] == "1" and hub.cdn.requests[9:] else None
    run("convert", MODEL, out, "--to=hf")
    assert len(resolves(hub)) == 2
    assert tensors_of(out) == tensors_of(qwen.hf)


def test_links_that_serve_only_one_range_still_work(qwen, hub):
    hub.needs_range = True
    assert tensors_of(MODEL) == tensors_of(qwen.hf)
    assert sum(not request.range for request in resolves(hub)) == 2


def test_rate_limit_header_is_waited_out(qwen, hub):
    times = []

    def limit(request):
        if request.path.endswith(".safetensors"):
            times.append(time.monotonic())
            if len(times) == 1:
                return Reply(429, headers={"RateLimit": '"api";r=9;t=90, "resolvers";r=0;t=2'})

    hub.hook = limit
    assert "429" in run("inspect", MODEL, timeout=60).stderr
    assert times[1] - times[0] >= 2


@pytest.mark.parametrize(("page_size", "has_tree"), [(2, True), (1000, False)])
def test_listing_is_followed_to_its_last_page(tiny, hub, page_size, has_tree, tmp_path, out):
    run("convert", tiny, tmp_path / "shards", "--to=hf", "--shard-size=1KB")
    hub.publish(NAME, write_files(tmp_path / "shards", TOKENIZER))
    hub.page_size, hub.has_tree = page_size, has_tree
    run("convert", MODEL, out, "--to=hf")
    assert (tensors_of(out), has_tokenizer(out)) == (tensors_of(tiny), True)


def test_listing_that_breaks_off_is_not_taken_for_whole(qwen, hub):
    hub.page_size = 2
    hub.hook = lambda request: error(403) if "cursor" in request.query else None
    assert NAME in run("inspect", MODEL, status=3).stderr


def test_url_may_say_that_it_is_a_model(qwen):
    assert tensors_of(f"hf://models/{NAME}") == tensors_of(qwen.hf)


@pytest.mark.parametrize("spelling", ["~/cache", "$HOME/cache", "${HOME}/cache"])
def test_home_is_expanded_as_the_hubs_library_does(qwen, hub, spelling, tmp_path, monkeypatch):
    fill_cache(tmp_path / "cache/hub", qwen, ["model.safetensors"])
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HF_HOME", spelling)
    run("diff", MODEL, qwen.hf)
    assert not hub.cdn.requests


def test_login_that_has_expired_is_renewed_by_the_hubs_library(qwen, hub):
    hub.token = TOKEN
    login = "[me]\nhf_token = hf_old\nrefresh_token = again\nexpires_at = 1\n"
    home = Path(os.environ["HF_HOME"])
    write_files(home, {"token": b"hf_old", "stored_tokens": login.encode()})
    renewed = as_json({"access_token": TOKEN, "expires_in": 10**7})
    hub.hook = lambda request: renewed if b"refresh_token=again" in request.body else None
    done = run("inspect", MODEL)
    assert TOKEN not in done.stdout + done.stderr
    assert (home / "token").read_text() == TOKEN
