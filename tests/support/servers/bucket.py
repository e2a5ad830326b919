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
        self.has_customer_key = self.is_zonal = self.retains = False
        self.payer = None  # If set, the requester pays, and must name this project.
        self.shows_settings = True  # Or else the caller may only use objects.
        self.honours_delete_sources = True
        self.held = set()
        self.billed_bytes = 0  # Deleted or overwritten, and so kept by soft delete.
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
            reply = (
                self.refusal_by_settings(request) or self.refusal(request) or self.serve(request)
            )
        if reply.status == 404:
            known = "/b/bucket/" in request.path
            return error(404, "No such object" if known else "The specified bucket does not exist.")
        is_listing = request.kind == "list" and reply.status == 200
        return self.page(request, json.loads(reply.body)) if is_listing else reply

    def serve(self, request):
        if request.kind == "bucket":
            return self.describe(request)
        before = self.objects.get(request.object)
        reply = self.forward(request)
        if reply.status >= 300 or request.kind == "list":
            return reply
        if request.kind == "download":
            reply.headers["X-Goog-Hash"] = f"crc32c={before['crc32c']}"
            return reply
        if request.method != "GET" and before:
            self.billed_bytes += int(before["size"])
        asked = json.loads(request.body) if request.kind == "compose" else {}
        if asked.get("deleteSourceObjects") and self.honours_delete_sources:
            for source in asked["sourceObjects"]:
                self.storage.delete_file("bucket", source["name"])
        return reply if request.kind == "delete" else as_json(self.marked(json.loads(reply.body)))

    def describe(self, request):
        if request.path.split("/")[4] != "bucket":
            return error(404)
        layout = {"locationType": "zone" if self.is_zonal else "region"}
        if request.path.endswith("/storageLayout"):
            return as_json(layout)
        policy = {"retentionPolicy": {"retentionPeriod": "86400"}} if self.retains else {}
        return as_json(layout | policy) if self.shows_settings else error(403)

    def marked(self, described):
        if self.retains:
            return described | {"retentionExpirationTime": "2999-01-01T00:00:00.000Z"}
        return described | {"temporaryHold": described["name"] in self.held}

    def refusal_by_settings(self, request):
        payer = request.query.get("userProject", request.headers.get("X-Goog-User-Project"))
        if self.payer and payer != self.payer:
            return error(400, "No user project was provided.", "required")
        if request.method == "GET":
            return None
        if self.is_zonal:
            return error(400, "This bucket requires appendable objects.", "invalid")
        if request.object in self.objects and (self.retains or request.object in self.held):
            return error(403, "The object cannot be deleted yet.", "retentionPolicyNotMet")
        return None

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
                if live is None or str(source.get("generation", live)) != live:
                    return error(404)
            whole = b"".join(self.storage.get_file("bucket", each["name"]) for each in sources)
            if json.loads(request.body)["destination"]["crc32c"] != crc32c(whole):
                return error(400, "Provided CRC32C doesn't match calculated CRC32C.")
        return None

    def page(self, request, listing):
        hidden = ("crc32c", "md5Hash") if self.has_customer_key else ()
        entries = {
            item["name"]: {
                key: value for key, value in self.marked(item).items() if key not in hidden
            }
            for item in listing["items"]
        }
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
