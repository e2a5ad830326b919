"""Who the program is to Cloud Storage."""

import json

import pytest
from servers import error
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
        ({"type": "external_account"}, "external_account"),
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
