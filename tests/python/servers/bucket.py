"""Cloud Storage."""

import base64
import contextlib
import http.client
import json
import re
from urllib.parse import quote

import gcp_storage_emulator.server
import google_crc32c

from .files import files_in, write_files
from .loopback import Reply, Request, Server, as_json, error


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
