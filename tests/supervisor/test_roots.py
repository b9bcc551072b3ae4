"""OpenSSL trusts the same servers, whether it finds roots in the index or is given them all."""

import asyncio
import contextlib
import datetime
import os
import shutil
import ssl
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.name import _ASN1Type as Kind
from cryptography.x509.oid import NameOID

from nacre._policy.compose import default_policy
from nacre._supervisor import roots, trust
from nacre._supervisor.authority import Authority
from nacre._supervisor.service import Service
from nacre._supervisor.settings import Settings

HOST = "api.example"
PEM = serialization.Encoding.PEM


def named(text, kind=Kind.UTF8String, field=NameOID.ORGANIZATION_NAME):
    return x509.NameAttribute(field, text, kind)


SUBJECTS = [
    [[named("Twin")]],
    [[named("Twin")]],
    [[named("  TWIN ", Kind.PrintableString)]],
    [[named(" Runs \t of\n\vSPACE\f\r")]],
    [[named("Écrin\u00a0Ü")]],
    [[named("Écrin", Kind.BMPString)]],
    [[named("Écrin 🐚", Kind.UniversalString)]],
    [[named("Écrin", Kind.T61String)]],
    [[named("A@Example", Kind.IA5String, NameOID.EMAIL_ADDRESS)]],
    [[named("1  2 ", Kind.NumericString)]],
    [[named("Long" * 70)], [named("Second")]],
    [[named("B         b"), named("Longer", field=NameOID.COMMON_NAME)]],
]


class Root:
    def __init__(self, subject):
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
        name, day = x509.Name(map(x509.RelativeDistinguishedName, subject)), datetime.timedelta(1)
        self.pem = (
            x509.CertificateBuilder(name, name, public := key.public_key(), 1, now - day, now + day)
            .add_extension(x509.BasicConstraints(True, None), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .sign(key, hashes.SHA256())
            .public_bytes(PEM)
        )
        plainly = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        self.server = Authority(key.private_bytes(PEM, *plainly) + self.pem).server_context(HOST)

    def is_trusted_by(self, context):
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        client = context.wrap_bio(down, up, server_hostname=HOST)
        try:
            for side in (client, self.server.wrap_bio(up, down, True)) * 2:
                with contextlib.suppress(ssl.SSLWantReadError):
                    side.do_handshake()
        except ssl.SSLCertVerificationError:
            return False
        return bool(client.getpeercert())


def service_for(store, *known):
    async def make():
        return Service(Settings(default_policy(), (), loaded, {}), [])

    store.mkdir()
    (file := store / "roots.pem").write_bytes(b"".join(root.pem for root in known))
    loaded = trust.load_trust(str(store), [str(file)])
    return asyncio.run(make())


def test_a_root_is_read_when_a_server_names_it(tmp_path):
    known = [Root(subject) for subject in SUBJECTS]
    context = service_for(tmp_path / "store", *known).upstream_context(())
    assert context.cert_store_stats()["x509"] == 0
    for root, subject in zip(known, SUBJECTS, strict=True):
        assert root.is_trusted_by(context), subject
        assert not Root(subject).is_trusted_by(context)


def test_the_hosts_roots_have_the_names_that_openssl_gave_them(tmp_path):
    theirs = [link for link in Path("/etc/ssl/certs").glob("????????.0") if link.exists()]
    if not theirs:
        pytest.skip("this system keeps no folder of hashed roots")
    for link in theirs:
        pem = trust.read_roots([str(link)])
        (folder := tmp_path / link.name).mkdir()
        roots.write_index(str(folder), pem)
        assert os.listdir(roots.find_index(str(folder), pem)) == [link.name]


@pytest.mark.parametrize("mishap", ["emptied", "zeroed", "deleted in use", "outdated", "a colon"])
def test_without_a_true_index_the_files_decide(tmp_path, mishap):
    ours, other = Root(SUBJECTS[0]), Root(SUBJECTS[-1])
    service = service_for(store := tmp_path / mishap.replace("a colon", "a:b"), ours)
    (entry,) = store.glob("*/roots-*/*")
    if mishap == "emptied":
        entry.write_bytes(b"")
    elif mishap == "zeroed":
        entry.write_bytes(bytes(entry.stat().st_size))
    elif mishap == "deleted in use":
        service.upstream_context(())
        shutil.rmtree(service.settings.trust.folder)
    elif mishap == "outdated":
        (store / "roots.pem").write_bytes(other.pem)
        ours, other = other, ours
    assert ours.is_trusted_by(service.upstream_context(()))
    assert not other.is_trusted_by(service.upstream_context(()))


def test_a_root_whose_name_is_not_text_means_no_index(tmp_path):
    ours, odd = Root(SUBJECTS[0]), Root(SUBJECTS[0])
    plain = ssl.PEM_cert_to_DER_cert(odd.pem.decode())
    name = x509.load_der_x509_certificate(plain).subject.public_bytes()
    odd.pem = ssl.DER_cert_to_PEM_cert(plain.replace(name, name[:-1] + b"\xff")).encode()
    roots.write_index(str(tmp_path), ours.pem + odd.pem)
    assert not os.listdir(tmp_path)
    roots.write_index(str(tmp_path), ours.pem)
    assert roots.find_index(str(tmp_path), ours.pem)
