"""Loopback stand-ins for Cloud Storage, Google's token servers and the Hub."""

import base64
import contextlib
import hashlib
import http.client
import http.server
import json
import os
import re
import sys
import threading
from dataclasses import dataclass, field
from email.message import Message
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import gcp_storage_emulator.server
import google_crc32c
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa


@dataclass
class Request:
    method: str
    target: str
    headers: Message = field(default_factory=Message)
    body: bytes = b""
    port: int = 0  # The client's.

    def __post_init__(self):
        parts = urlsplit(self.target)
        self.path, self.query = unquote(parts.path), dict(parse_qsl(parts.query))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")

    @property
    def kind(self):
        """Which call of the Cloud Storage API this is."""
        if self.method == "GET":
            if self.query.get("alt") == "media":
                return "download"
            return "list" if re.fullmatch("/storage/v1/b/[^/]+/o", self.path) else "metadata"
        if self.method == "DELETE":
            return "delete"
        return "upload" if self.path.startswith("/upload/") else "compose"

    @property
    def object(self):
        name = self.query.get("name", self.path.partition("/o/")[2])
        return name.removesuffix("/compose") if self.kind == "compose" else name

    @property
    def range(self):
        found = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        return found and slice(int(found[1]), int(found[2]) + 1 if found[2] else None)


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut_at: int | None = None  # The connection breaks after this much of the body.


HANG_UP = Reply()


def as_json(value, status=200):
    return Reply(status, json.dumps(value).encode(), {"Content-Type": "application/json"})


def error(status, message="Refused"):
    return as_json({"error": {"code": status, "message": message}}, status)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        request = Request(self.command, self.path, self.headers, body, self.client_address[1])
        reply = self.server.receive(request) if len(request.body) == size else HANG_UP
        self.close_connection = reply is HANG_UP or reply.cut_at is not None
        if reply is not HANG_UP:
            self.send_response_only(reply.status)
            for name, value in (reply.headers | {"Content-Length": len(reply.body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.body[: reply.cut_at])

    do_GET = do_POST = do_DELETE = serve


class Server(http.server.ThreadingHTTPServer):
    """Logs requests. `hook`, if set, sees each one first, and may reply in the server's place."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.lock = threading.RLock()
        self.reset()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def reset(self):
        self.requests, self.hook = [], None

    def receive(self, request):
        self.requests.append(request)
        hook = self.hook
        return (hook and hook(request)) or self.answer(request)

    def answer(self, request):
        return error(404)

    def handle_error(self, *details):
        if not isinstance(sys.exception(), ConnectionError):  # Clients are killed on purpose.
            super().handle_error(*details)


def crc32c(data):
    return base64.b64encode(google_crc32c.Checksum(data).digest()).decode()


class Bucket(Server):
    """gs://bucket in gcp-storage-emulator, behind a proxy that adds the rules it leaves out."""

    def __init__(self):
        self.emulator = gcp_storage_emulator.server.create_server("127.0.0.1", 0, in_memory=True)
        self.storage = self.emulator._storage
        # It would serialise all metadata at each write, for a restart that never comes.
        self.storage._write_config_to_file = lambda: None
        self.emulator.start()
        super().__init__()

    def server_close(self):
        super().server_close()
        self.emulator.stop()

    def reset(self):
        super().reset()
        self.page_size = 1000
        with self.lock:
            self.storage.wipe()
            policy = {"softDeletePolicy": {"retentionDurationSeconds": 0}}
            self.storage.create_bucket("bucket", {"name": "bucket", **policy})

    def forward(self, request):
        with self.lock, contextlib.closing(self.connect()) as connection:
            connection.request(request.method, request.target, request.body, dict(request.headers))
            reply = connection.getresponse()
            kept = {name: reply.getheader(name) for name in ("Content-Type", "Content-Range")}
            return Reply(reply.status, reply.read(), {k: v for k, v in kept.items() if v})

    def connect(self):
        return http.client.HTTPConnection(*self.emulator._api._httpd.server_address)

    def answer(self, request):
        with self.lock:
            reply = self.refusal(request) or self.forward(request)
        if reply.status == 404:
            known = "/b/bucket/" in request.path
            return error(404, "No such object" if known else "The specified bucket does not exist.")
        return self.page(request, json.loads(reply.body)) if request.kind == "list" else reply

    def refusal(self, request):
        stored, query = self.objects.get(request.object), request.query
        generation = stored["generation"] if stored else "0"
        if query.get("generation", generation) != generation:
            return error(404)
        if query.get("ifGenerationMatch", generation) != generation:
            return error(412, "At least one of the pre-conditions you specified did not hold.")
        if stored and request.range and request.range.start >= int(stored["size"]):
            return error(416, "The requested range cannot be satisfied.")
        sent = re.search("crc32c=([^,]+)", request.headers.get("X-Goog-Hash", ""))
        if sent and sent[1] != crc32c(request.body):
            return error(400, f'Provided CRC32C "{sent[1]}" doesn\'t match calculated CRC32C.')
        if request.kind == "compose":
            sources = json.loads(request.body)["sourceObjects"]
            if not 1 <= len(sources) <= 32:
                return error(400, "The number of source components must be from 1 to 32.")
            for source in sources:
                live = self.objects.get(source["name"], {}).get("generation")
                if str(source.get("generation", live)) != live:
                    return error(404)
        return None

    def page(self, request, listing):
        entries = {item["name"]: item for item in listing["items"]}
        entries |= dict.fromkeys(listing["prefixes"])
        after = base64.b64decode(request.query.get("pageToken", "")).decode()
        names = sorted(name for name in entries if name > after)
        size = min(self.page_size, int(request.query.get("maxResults", 1000)))
        page = {
            "items": [entries[name] for name in names[:size] if entries[name]],
            "prefixes": [name for name in names[:size] if not entries[name]],
            "nextPageToken": names[size:] and base64.b64encode(names[size - 1].encode()).decode(),
        }
        wanted = request.query.get("fields", ",".join(page))
        return as_json({key: value for key, value in page.items() if value and key in wanted})

    @property
    def objects(self):
        return self.storage.objects.get("bucket", {})

    def put(self, name, data):
        """A multipart upload, since the emulator takes no empty body."""
        body = b"--B0UNDARY\r\n\r\n{}\r\n--B0UNDARY\r\nContent-Transfer-Encoding: base64\r\n\r\n"
        body += base64.b64encode(data) + b"\r\n--B0UNDARY--\r\n"
        target = f"/upload/storage/v1/b/bucket/o?uploadType=multipart&name={quote(name)}"
        request = Request("POST", target, body=body)
        request.headers["Content-Type"] = "multipart/related; boundary=B0UNDARY"
        assert self.forward(request).status == 200

    def upload(self, folder, prefix):
        for name, data in files_in(folder).items():
            self.put(f"{prefix}/{name}", data)
        return f"gs://bucket/{prefix}"

    def files(self, prefix=""):
        with self.lock:
            names = [name for name in self.objects if name.startswith(prefix)]
            return {n.removeprefix(prefix): self.storage.get_file("bucket", n) for n in names}

    def download(self, prefix, folder):
        return write_files(folder, self.files(prefix + "/"))

    def snapshot(self):
        with self.lock:
            return {name: (data, self.objects[name]) for name, data in self.files().items()}

    def restore(self, snapshot):
        with self.lock:
            self.reset()
            for name, (data, described) in snapshot.items():
                self.storage.create_file("bucket", name, data, described)

    def logged(self, kind):
        return [request for request in self.requests if request.kind == kind]


def files_in(folder):
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


class Google(Server):
    """The token endpoint, and the metadata server of a machine that may have an account."""

    ACCOUNT = "converter@project.iam.example"
    USER = {"client_id": "client", "client_secret": "s3cr+t&", "refresh_token": "1//re fresh"}
    METADATA = "/computeMetadata/v1/instance/service-accounts/default/"
    key = None

    def reset(self):
        super().reset()
        self.machine_account, self.lifetime = None, 3600
        self.issued = {}  # Token to identity.

    def service_account(self):
        self.key = self.key or rsa.generate_private_key(65537, 2048)
        pem = self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        described = {"type": "service_account", "client_email": self.ACCOUNT}
        return described | {"private_key": pem.decode(), "token_uri": f"{self.url}/token"}

    def user(self):
        return self.USER | {"type": "authorized_user", "token_uri": f"{self.url}/token"}

    def answer(self, request):
        if request.path == "/token":
            identity = self.identify(dict(parse_qsl(request.body.decode())))
            return self.issue(identity) if identity else as_json({"error": "invalid_grant"}, 400)
        if request.headers.get("Metadata-Flavor") != "Google":
            return error(403)
        if self.machine_account and request.path == self.METADATA + "token":
            reply = self.issue(self.machine_account)
        elif self.machine_account and request.path == self.METADATA + "email":
            reply = Reply(body=self.machine_account.encode())
        else:
            reply = error(404)
        reply.headers["Metadata-Flavor"] = "Google"
        return reply

    def identify(self, form):
        if form == self.USER | {"grant_type": "refresh_token"}:
            return "user"
        if form.get("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer":
            return None
        if not re.fullmatch(r"[\w-]+\.[\w-]+\.[\w-]+", form["assertion"]):
            return None
        signed = form["assertion"].rpartition(".")[0].encode()
        parts = [base64.urlsafe_b64decode(part + "==") for part in form["assertion"].split(".")]
        try:
            self.key.public_key().verify(parts[2], signed, padding.PKCS1v15(), hashes.SHA256())
        except InvalidSignature:
            return None
        claims = json.loads(parts[1])
        is_good = (
            json.loads(parts[0])["alg"] == "RS256"
            and claims["aud"] == f"{self.url}/token"
            and 0 < claims["exp"] - claims["iat"] <= 3600
            and re.search("auth/(devstorage|cloud-platform)", claims["scope"])
        )
        return claims["iss"] if is_good else None

    def issue(self, identity):
        with self.lock:
            token = f"ya29.token{len(self.issued)}"
            self.issued[token] = identity
        return as_json({"access_token": token, "expires_in": self.lifetime, "token_type": "Bearer"})


def ranged(request, data):
    if not request.range:
        return Reply(body=data)
    part, start = data[request.range], request.range.start
    if not part:
        return error(416)
    return Reply(206, part, {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"})


class Hub(Server):
    """Like the real one, it redirects small files to itself and weights to another host."""

    def __init__(self):
        self.cdn = Server()
        self.cdn.answer = lambda request: ranged(request, self.blobs[request.path[1:]])
        super().__init__()

    def server_close(self):
        super().server_close()
        self.cdn.shutdown()
        self.cdn.server_close()

    def reset(self):
        super().reset()
        self.cdn.reset()
        self.commits, self.blobs = {}, {}
        self.token = None  # If set, every repository needs it.

    def publish(self, name, folder, revision="main"):
        files = files_in(folder)
        ids = {file: hashlib.sha1(data).hexdigest() for file, data in files.items()}
        self.blobs |= {ids[file]: data for file, data in files.items()}
        sha = hashlib.sha1(json.dumps(ids).encode()).hexdigest()
        self.commits[name, revision] = self.commits[name, sha] = sha, ids
        return sha

    def answer(self, request):
        if self.token and request.token != self.token:
            return as_json({"error": "Invalid credentials in Authorization header"}, 401)
        path = urlsplit(request.target).path
        if path.startswith("/api/resolve-cache/"):
            return ranged(request, self.blobs[path.rpartition("/")[2]])
        listing = re.fullmatch("/api/models/([^/]+/[^/]+)/revision/([^/]+)", path)
        found = listing or re.fullmatch("/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        sha, ids = self.commits.get(found and (found[1], unquote(found[2])), (None, {}))
        if sha and listing:
            siblings = [{"rfilename": file, "size": len(self.blobs[ids[file]])} for file in ids]
            return as_json({"sha": sha, "siblings": siblings})
        if not sha or not (blob := ids.get(unquote(found[3]))):
            return as_json({"error": "Not found"}, 404)
        if path.endswith(".safetensors"):
            return Reply(302, b"Found", {"Location": f"{self.cdn.url}/{blob}?Signature=a%2Bb"})
        return Reply(307, b"Temporary Redirect", {"Location": f"/api/resolve-cache/{blob}"})


@contextlib.contextmanager
def running(server):
    with server:
        yield server
        server.shutdown()


@contextlib.contextmanager
def google_cloud(patch, folder):
    """Leaves no default that leads to a real bucket, metadata server or Google credential."""
    with running(Bucket()) as bucket, running(Google()) as google:
        patch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
        patch.setenv("CLOUDSDK_CONFIG", str(folder / "gcloud"))
        patch.setenv("STORAGE_EMULATOR_HOST", bucket.url)
        patch.setenv("GCE_METADATA_HOST", google.host)
        yield bucket, google


@contextlib.contextmanager
def hugging_face(patch, folder):
    """Leaves no default that leads to a proxy, the real Hub, or the user's token or cache."""
    with running(Hub()) as hub:
        for name in list(os.environ):
            if re.match("HF_|HUGGING_?FACE|(HTTPS?|ALL)_PROXY", name.upper()):
                patch.delenv(name)
        patch.setenv("HF_HOME", str(folder / "huggingface"))
        patch.setenv("HF_ENDPOINT", hub.url)
        yield hub
