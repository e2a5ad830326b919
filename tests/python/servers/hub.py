"""The Hugging Face Hub."""

import contextlib
import hashlib
import json
import os
import re
from urllib.parse import unquote, urlsplit

from .files import files_in
from .loopback import Reply, Server, as_json, error, running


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
def hugging_face(patch, folder):
    """Leaves no default that leads to a proxy, the real Hub, or the user's token or cache."""
    with running(Hub()) as hub:
        for name in list(os.environ):
            if re.match("HF_|HUGGING_?FACE|(HTTPS?|ALL)_PROXY", name.upper()):
                patch.delenv(name)
        patch.setenv("HF_HOME", str(folder / "huggingface"))
        patch.setenv("HF_ENDPOINT", hub.url)
        yield hub
