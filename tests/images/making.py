"""Makes layers and images in memory, and runs Debian's docker-registry in the lab."""

import base64
import gzip
import hashlib
import io
import json
import os
import socket
import subprocess
import tarfile
import time
import urllib.request
from pathlib import Path
from urllib.parse import parse_qs

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from tests.lab import HttpServer, Reply, need
from tests.lab.gateway import eventually
from tests.lab.tools import missing

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
OCI = "application/vnd.oci.image"
LOGIN = base64.b64encode(b"ada:made-up-password").decode()


def built(name):
    """An archive that `scripts/engines` made."""
    path = Path(__file__).parents[2] / ".engines" / f"{name}.tar"
    return path if path.exists() else missing(path.name, "scripts/engines")


def entry(name, content=b"", kind=tarfile.REGTYPE, **fields):
    info = tarfile.TarInfo(name)
    content = content.encode() if isinstance(content, str) else content
    info.type, info.size = kind, len(content)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def folder(name, mode=0o755):
    return entry(name, kind=tarfile.DIRTYPE, mode=mode)


def link(name, target):
    return entry(name, kind=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return entry(name, kind=tarfile.LNKTYPE, linkname=str(target))


def layer(*entries):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return data.getvalue()


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def descriptor(data, kind, **more):
    return {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data), **more}


def config(architecture=ARCHITECTURE, **settings):
    return json.dumps({"os": "linux", "architecture": architecture, "config": settings}).encode()


def image(*layers, **settings):
    """The manifest, and the blobs that it names."""
    blobs = [config(**settings), *(gzip.compress(data, 1, mtime=0) for data in layers)]
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{OCI}.manifest.v1+json",
        "config": descriptor(blobs[0], "config.v1+json"),
        "layers": [descriptor(blob, "layer.v1.tar+gzip") for blob in blobs[1:]],
    }
    return json.dumps(manifest).encode(), blobs


def index(**manifests):
    listed = [
        descriptor(data, "manifest.v1+json", platform={"os": "linux", "architecture": name})
        for name, data in manifests.items()
    ]
    kind = f"{OCI}.index.v1+json"
    return json.dumps({"schemaVersion": 2, "mediaType": kind, "manifests": listed}).encode()


def saved(*layers, **settings):
    """As `docker save` writes it."""
    parts = {f"{number}/layer.tar": data for number, data in enumerate(layers)}
    listing = json.dumps([{"Config": "config.json", "Layers": list(parts)}])
    parts |= {"config.json": config(**settings), "manifest.json": listing}
    return layer(*(entry(name, data) for name, data in parts.items()))


class Registry:
    """Its token service lets anyone pull, but from `private/` only with LOGIN."""

    def __init__(self, lab, folder, name):
        self.name, self.storage, self._lab = name, folder / "storage", lab
        program, served = need("docker-registry"), lab.ca.issue_cert(name)
        served.private_key_and_cert_chain_pem.write_to_path(pem := str(folder / "tls.pem"))
        self._key = serialization.load_pem_private_key(served.private_key_pem.bytes(), None)
        self._certificate = x509.load_pem_x509_certificate(served.cert_chain_pems[0].bytes())
        self.tokens = HttpServer(lab, f"auth.{name}", self._issue)
        token = {"realm": f"{self.tokens.url}/token", "service": name, "issuer": "lab"}
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.storage)}},
            "http": {"addr": f"{lab.host(name)}:443", "tls": {"certificate": pem, "key": pem}},
            "auth": {"token": token | {"rootcertbundle": str(lab.ca_file)}},
        }
        (folder / "settings.yaml").write_text(json.dumps(settings))
        with (folder / "log").open("w") as log:
            command = [program, "serve", folder / "settings.yaml"]
            self._process = subprocess.Popen(command, env={}, stdout=log, stderr=log)
        eventually(lambda: self._listens() or self._process.poll() is not None)
        assert self._process.poll() is None, (folder / "log").read_text()

    def close(self):
        self._process.kill()
        self._process.wait()
        self.tokens.close()

    def push(self, repository, tag, manifest, blobs=()):
        """Returns the image's name."""
        base = f"https://{self.name}/v2/{repository}"
        for blob in blobs:
            upload = self._send("POST", f"{base}/blobs/uploads/", repository, b"")
            self._send("PUT", f"{upload}&digest={digest(blob)}", repository, blob)
        kind = json.loads(manifest)["mediaType"]
        self._send("PUT", f"{base}/manifests/{tag}", repository, manifest, kind)
        return f"{self.name}/{repository}:{tag}"

    def stored(self, blob):
        name = digest(blob).removeprefix("sha256:")
        return self.storage / "docker/registry/v2/blobs/sha256" / name[:2] / name / "data"

    def _listens(self):
        with socket.socket() as sock:
            return sock.connect_ex((self.name, 443)) == 0

    def _send(self, method, url, repository, body, kind="application/octet-stream"):
        token = self._token(repository, ["pull", "push"])
        headers = {"Authorization": f"Bearer {token}", "Content-Type": kind}
        request = urllib.request.Request(url, body, headers, method=method)
        secure = urllib.request.HTTPSHandler(context=self._lab.client_context())
        with urllib.request.build_opener(urllib.request.ProxyHandler({}), secure).open(
            request
        ) as r:
            return r.headers["Location"]

    def _issue(self, request):
        repository = parse_qs(request.query)["scope"][0].split(":")[1]
        given = request.headers["Authorization"]
        if given not in (None, f"Basic {LOGIN}"):
            return Reply(status=401)
        allowed = given or not repository.startswith("private/")
        return Reply.json({"token": self._token(repository, ["pull"] if allowed else [])})

    def _token(self, repository, actions):
        def encode(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        chain = [base64.b64encode(self._certificate.public_bytes(serialization.Encoding.DER))]
        header = {"typ": "JWT", "alg": "ES256", "x5c": [chain[0].decode()]}
        claims = {"iss": "lab", "aud": self.name, "exp": int(time.time()) + 900}
        claims["access"] = [{"type": "repository", "name": repository, "actions": actions}]
        signed = b".".join(encode(json.dumps(part).encode()) for part in (header, claims))
        numbers = utils.decode_dss_signature(self._key.sign(signed, ec.ECDSA(hashes.SHA256())))
        return (signed + b"." + encode(b"".join(n.to_bytes(32) for n in numbers))).decode()
