"""The CA files that the gateway's settings name."""

import codecs
import ssl

import pytest
import trustme

from nacre._gateway.errors import SetupError
from nacre._gateway.files import read_ca


def test_a_bundle_as_people_save_it_gives_its_certificates_alone(tmp_path):
    first, second = trustme.CA(), trustme.CA()
    leaf = first.issue_cert("a.example")
    pems = [first.cert_pem.bytes(), second.cert_pem.bytes(), leaf.cert_chain_pems[0].bytes()]
    saved = "# Société\n".encode().join([*pems, leaf.private_key_pem.bytes()])
    (tmp_path / "ca.pem").write_bytes(codecs.BOM_UTF8 + saved.replace(b"\n", b"\r\n"))
    found = read_ca(tmp_path, "ca.pem")
    assert found.replace("\r", "").encode() == b"".join(pems)
    assert ssl.create_default_context(cadata=found).cert_store_stats()["x509"] == 3
    assert read_ca(tmp_path, "") == ""


@pytest.mark.parametrize(
    "content", ["", "words", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"]
)
def test_a_file_without_one_never_stands_for_the_public_roots(tmp_path, content):
    (tmp_path / "ca.pem").write_text(content)
    with pytest.raises(SetupError, match=r"ca\.pem is not a PEM certificate"):
        read_ca(tmp_path, "ca.pem")
