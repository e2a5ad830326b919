"""An HTTP server on loopback that logs requests, and lets a test answer in its place."""

import contextlib
import http.server
import json
import re
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from email.message import Message
from urllib.parse import parse_qsl, unquote, urlsplit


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
            if re.fullmatch("/storage/v1/b/[^/]+(/storageLayout)?", self.path):
                return "bucket"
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


def error(status, message="Refused", reason="unknown"):
    described = {"code": status, "message": message, "errors": [{"reason": reason}]}
    return as_json({"error": described}, status)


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

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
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


@contextlib.contextmanager
def running(server):
    with server:
        yield server
        server.shutdown()


def self_signed(folder):
    """The files of a key, and of its certificate for loopback."""
    key, certificate = folder / "key", folder / "certificate"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    return key, certificate
