"""Who the program is to Cloud Storage."""

import json

import pytest
from servers import HANG_UP, error
from support import run

SOURCE = "gs://bucket/hf"
MACHINE = "machine@project.iam.example"


@pytest.fixture
def sign_in(google, bucket, tiny, tmp_path, monkeypatch):
    """Puts credentials where Google's tools look for them."""
    bucket.upload(tiny, "hf")

    def put(place, document=None):
        if place == "machine":
            google.machine_account = MACHINE
            return None
        file = tmp_path / "key.json"
        if place == "key":
            monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
        else:
            file = tmp_path / ".config/gcloud/application_default_credentials.json"
            file.parent.mkdir(parents=True)
            monkeypatch.setenv("CLOUDSDK_CONFIG", str(file.parent))
        if place == "home":
            monkeypatch.setenv("HOME", str(tmp_path))
            monkeypatch.delenv("CLOUDSDK_CONFIG")
        default = google.service_account if place == "key" else google.user
        file.write_text(json.dumps(document or default()))
        return file

    return put


@pytest.mark.parametrize(
    ("places", "identity"),
    [
        (["key", "gcloud", "machine"], "converter@project.iam.example"),
        (["gcloud", "machine"], "user"),
        (["home", "machine"], "user"),
        (["machine"], MACHINE),
        ([], None),
    ],
    ids=str,
)
def test_credentials_are_found_in_googles_order(sign_in, google, bucket, places, identity):
    for place in places:
        sign_in(place)
    run("convert", SOURCE, "gs://bucket/out")
    assert list(google.issued.values()) == [identity] * bool(places)
    assert {request.token for request in bucket.requests} == (set(google.issued) or {""})


@pytest.mark.parametrize("place", ["key", "gcloud", "machine"])
def test_token_is_renewed_after_a_401(sign_in, google, bucket, place):
    sign_in(place)
    bucket.hook = lambda r: error(401) if r.kind == "compose" and r.token.endswith("0") else None
    run("convert", SOURCE, "gs://bucket/out", "--to=hf")
    assert len(google.issued) == 2


def test_token_is_renewed_before_it_expires(sign_in, google):
    sign_in("machine")
    google.lifetime = 0
    run("inspect", SOURCE)
    assert len(google.issued) > 1


def test_token_server_is_retried(sign_in, google):
    sign_in("key")
    google.hook = lambda _: error(503) if len(google.requests) == 1 else None
    run("inspect", SOURCE)
    assert len(google.issued) == 1


@pytest.mark.parametrize(
    ("place", "identity", "kind", "permission"),
    [
        ("key", "converter@project.iam.example", "list", "storage.objects.list"),
        ("machine", MACHINE, "download", "storage.objects.get"),
        ("gcloud", "application_default_credentials.json", "upload", "storage.objects.create"),
        (None, "anonymous", "upload", "storage.objects.create"),
    ],
)
def test_403_says_which_identity_lacked_what(sign_in, bucket, place, identity, kind, permission):
    if place:
        sign_in(place)
    bucket.hook = lambda request: error(403) if request.kind == kind else None
    message = run("convert", SOURCE, "gs://bucket/out", status=3).stderr
    assert all(text in message for text in (identity, permission, "gs://bucket/")), message
    assert "ya29" not in message
    assert len(bucket.logged(kind)) < 4


def test_private_bucket_tells_the_anonymous_how_to_sign_in(sign_in, bucket):
    bucket.hook = lambda _: error(401)
    message = run("inspect", SOURCE, status=3).stderr
    assert "anonymous" in message
    assert "gcloud auth application-default login" in message


@pytest.mark.parametrize(
    ("change", "naming"),
    [
        ({"type": "external_account"}, "TENSORFERRY_GCS_TOKEN_COMMAND"),
        ({"private_key": "s3cr"}, "private_key"),
        ({"client_email": None}, "key.json"),
    ],
)
def test_unusable_key_is_refused_and_not_passed_over(sign_in, google, bucket, change, naming):
    sign_in("machine")
    file = sign_in("key", google.service_account() | change)
    message = run("inspect", SOURCE, status=2).stderr
    assert naming in message
    assert str(file) in message
    assert "s3cr" not in message
    assert not bucket.requests


def test_broken_or_missing_key_file(sign_in, google):
    file = sign_in("key")
    file.write_text(file.read_text().partition("-----END")[0])
    message = run("inspect", SOURCE, status=2).stderr
    assert str(file) in message
    assert google.service_account()["private_key"].splitlines()[1][:40] not in message
    file.unlink()
    assert "GOOGLE_APPLICATION_CREDENTIALS" in run("inspect", SOURCE, status=2).stderr


def test_revoked_login_is_explained(sign_in, google):
    sign_in("gcloud", google.user() | {"refresh_token": "s3cr-revoked"})
    message = run("inspect", SOURCE, status=3).stderr
    assert "invalid_grant" in message
    assert "s3cr" not in message


def test_local_work_asks_nobody(tiny, google, bucket, hub, golden, tmp_path):
    run("convert", tiny, tmp_path / "orbax")
    run("validate", tmp_path / "orbax", "--reference", tiny, "--tokens=1,2")
    run("convert", golden("qwen3") / "scanned", tmp_path / "hf", *golden("qwen3").words)
    assert google.requests + bucket.requests + hub.requests == []


def test_metadata_server_that_is_late_is_waited_for(sign_in, google, bucket):
    sign_in("machine")
    google.hook = lambda _: HANG_UP if len(google.requests) <= 3 else None
    assert "metadata server" in run("inspect", SOURCE).stderr
    assert {request.token for request in bucket.requests} == set(google.issued) != set()


def test_metadata_server_that_never_answers_is_named(sign_in, google, bucket, monkeypatch):
    monkeypatch.setenv("TENSORFERRY_HTTP_ATTEMPTS", "2")
    google.hook = lambda _: HANG_UP
    assert "anonymous" in run("inspect", SOURCE).stderr
    bucket.hook = lambda _: error(401)
    assert (
        "metadata server did not answer" in run("inspect", SOURCE, status=3).stderr.splitlines()[-1]
    )


def test_token_from_a_variable_beats_the_other_credentials(sign_in, google, bucket, monkeypatch):
    sign_in("key")
    monkeypatch.setenv("TENSORFERRY_GCS_TOKEN", "ya29.s3cr\n")
    run("convert", SOURCE, "gs://bucket/out")
    assert {request.token for request in bucket.requests} == {"ya29.s3cr"}
    assert not google.requests
    bucket.hook = lambda _: error(401)
    message = run("inspect", SOURCE, status=3).stderr
    assert "TENSORFERRY_GCS_TOKEN" in message
    assert "s3cr" not in message


def test_command_gives_any_account_a_token_and_renews_it(sign_in, bucket, monkeypatch, tmp_path):
    sign_in("key", {"type": "impersonated_service_account"})
    command = f"cd {tmp_path} && echo >>calls && echo ya29.$(wc -l <calls)"
    monkeypatch.setenv("TENSORFERRY_GCS_TOKEN_COMMAND", command)
    bucket.hook = lambda r: error(401) if r.kind == "compose" and r.token == "ya29.1" else None
    run("convert", SOURCE, "gs://bucket/out")
    assert {request.token for request in bucket.requests} == {"ya29.1", "ya29.2"}


@pytest.mark.parametrize(
    ("command", "status"), [("echo s3cr; echo s3cr >&2; false", 3), ("true", 3), ("echo s3cr x", 2)]
)
def test_command_that_gives_no_token_is_not_quoted(sign_in, bucket, command, status, monkeypatch):
    monkeypatch.setenv("TENSORFERRY_GCS_TOKEN_COMMAND", command)
    message = run("inspect", SOURCE, status=status).stderr
    assert "TENSORFERRY_GCS_TOKEN_COMMAND" in message
    assert "s3cr" not in message
    assert not bucket.requests


def test_requester_pays(sign_in, bucket, monkeypatch):
    sign_in("key")
    bucket.payer = "example.com:research"
    assert "GOOGLE_CLOUD_QUOTA_PROJECT" in run("inspect", SOURCE, status=3).stderr
    monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", bucket.payer)
    run("convert", SOURCE, "gs://bucket/out")
    run("diff", "gs://bucket/out", SOURCE)
