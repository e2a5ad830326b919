"""Google's token servers."""

import base64
import contextlib
import json
import re
from urllib.parse import parse_qsl

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from .bucket import Bucket
from .loopback import Reply, Server, as_json, error, running

CREDENTIAL_VARIABLES = (
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_CLOUD_QUOTA_PROJECT",
    "TENSORFERRY_GCS_TOKEN",
    "TENSORFERRY_GCS_TOKEN_COMMAND",
)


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


@contextlib.contextmanager
def google_cloud(patch, folder):
    """Leaves no default that leads to a real bucket, metadata server or Google credential."""
    with running(Bucket()) as bucket, running(Google()) as google:
        for name in CREDENTIAL_VARIABLES:
            patch.delenv(name, raising=False)
        patch.setenv("CLOUDSDK_CONFIG", str(folder / "gcloud"))
        patch.setenv("STORAGE_EMULATOR_HOST", bucket.url)
        patch.setenv("GCE_METADATA_HOST", google.host)
        yield bucket, google
