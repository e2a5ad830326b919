"""The Hugging Face Hub."""

import contextlib
import hashlib
import json
import os
import re
from urllib.parse import quote, unquote, urlsplit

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
        self.cdn.answer = self.answer_link
        super().__init__()

    def answer_link(self, request):
        if request.query.get("range", asked := request.headers.get("Range")) != asked:
            return error(403, "Auth failed: invalid range")
        return ranged(request, self.blobs[request.path[1:]])

    def server_close(self):
        super().server_close()
        self.cdn.shutdown()
        self.cdn.server_close()

    def reset(self):
        super().reset()
        self.cdn.reset()
        self.commits, self.blobs = {}, {}
        self.token = None  # If set, every repository needs it.
        self.page_size = 1000  # Also the most files that a model's description names.
        self.has_tree = True  # A mirror may not.
        self.needs_range = False  # Whether even a link that was asked without one is bound.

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
        listing = re.fullmatch("/api/models/([^/]+/[^/]+)/(?:revision|tree)/([^/]+)", path)
        found = listing or re.fullmatch("/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        sha, ids = self.commits.get(found and (found[1], unquote(found[2])), (None, {}))
        if sha and listing and "/tree/" in path:
            return self.tree(request, ids) if self.has_tree else error(404)
        if sha and listing:
            siblings = [{"rfilename": file, "size": len(self.blobs[ids[file]])} for file in ids]
            return as_json({"sha": sha, "siblings": siblings[: self.page_size]})
        if not sha or not (blob := ids.get(unquote(found[3]))):
            return as_json({"error": "Not found"}, 404)
        if path.endswith(".safetensors"):
            link = f"{self.cdn.url}/{blob}?Signature=a%2Bb"
            if asked := request.headers.get("Range", "none" * self.needs_range):
                link += f"&range={quote(asked)}"
            return Reply(302, b"Found", {"Location": link})
        return Reply(307, b"Temporary Redirect", {"Location": f"/api/resolve-cache/{blob}"})

    def tree(self, request, ids):
        entries = [{"type": "directory", "path": "folder", "size": 0}]
        entries += [
            {"type": "file", "path": file, "size": len(self.blobs[blob])}
            for file, blob in ids.items()
            if "/" not in file or request.query.get("recursive") == "true"
        ]
        start = int(request.query.get("cursor", 0))
        reply = as_json(entries[start : (end := start + self.page_size)])
        if entries[end:]:
            link = f"{self.url}{request.path}?recursive=true&cursor={end}"
            reply.headers["Link"] = f'<{link}>; rel="next"'
        return reply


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
