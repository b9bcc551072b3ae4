"""The gateway's key: its file, and moving a database to a new one."""

import asyncio
import base64
import contextlib
import io
import os
import re
import tarfile
from pathlib import Path
from typing import Any, ClassVar

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from nacre._gateway import keys
from nacre._gateway.cipher import Cipher, load_cipher
from nacre._gateway.errors import FailedPrecondition, SetupError
from nacre._gateway.events.chain import Chains
from nacre._gateway.store import Record, Store
from nacre._gateway.store.config import Storage
from nacre._gateway.store.database import Database
from nacre._gateway.store.schema import migrate
from tests.lab.postgres import sql
from tests.lab.storage import add_provider, caller, command, new_key, settings

API = "127.0.0.1:17682"
KEY = bytes(range(32))


class Box(Record, frozen=True, kw_only=True):
    kind: ClassVar[str] = "sandbox"

    workspace: str = ""
    held: dict[str, Any] = {}  # noqa: RUF012


def first_format(cipher, secret, owner):
    nonce, aead = os.urandom(12), AESGCM(cipher.derive("secrets at rest"))
    sealed = aead.encrypt(nonce, secret.encode(), owner.encode())
    return "v1:" + base64.b64encode(nonce + sealed).decode()


@pytest.fixture
def under(place, tmp_path):
    """Opens the database as a gateway does, under keys that are made as they are named."""

    @contextlib.contextmanager
    def opened(key, previous=""):
        for name in filter(None, (key, previous)):
            (tmp_path / name).write_text(name * 32)
        storage, settled = Storage(key_file=key, previous_key_file=previous), []

        def first(connection):
            migrate(connection)
            settled.append(keys.settle(connection, storage, tmp_path)[0])

        with contextlib.closing(Database(place, first)) as database:
            yield Store(database), settled[0]

    return opened


@pytest.mark.parametrize("form", [b"%s", b"%s\n", b"%s\r\n", b"\xef\xbb\xbf %s\r\n\r\n", KEY])
def test_a_key_as_people_save_it(tmp_path, form):
    (tmp_path / "key").write_bytes(form.replace(b"%s", base64.b64encode(KEY)))
    assert load_cipher(Storage(key_file="key"), tmp_path).derive("a") == Cipher(KEY).derive("a")


@pytest.mark.parametrize("content", [None, b"", b"password\n", KEY.hex().encode(), b"\xff" * 44])
def test_what_is_no_key_is_refused_and_none_is_made_in_its_place(tmp_path, content):
    if content is not None:
        (tmp_path / "key").write_bytes(content)
    with pytest.raises(SetupError, match=r"not a key of 32 bytes|cannot read"):
        load_cipher(Storage(key_file="key"), tmp_path, create=True)


def test_every_secret_moves_wherever_it_lies_and_other_text_stays(under):
    with under("a") as (store, a):
        stranger = Cipher(KEY)
        others = ["v1:", "v2:é", stranger.seal("x", "y"), first_format(stranger, "x", "id"), 2**63]
        held = {
            "deep": [{"er": a.seal("new", "anyone")}],
            "environment": first_format(a, "old", "id"),
            "refresh": {"TOKEN": {"material": first_format(a, "older", "id TOKEN")}},
            "others": others,
        }
        asyncio.run(store.put(Box(name="box", id="id", held=held)))
    for key, previous in (("b", "a"), ("b", "a"), ("c", "b"), ("c", "")):
        with under(key, previous) as (store, cipher):
            held = asyncio.run(store.require(Box, "", "box")).held
        for sealed, owner, secret in (
            (held["deep"][0]["er"], "anyone", "new"),
            (held["environment"], "id", "old"),
            (held["refresh"]["TOKEN"]["material"], "id TOKEN", "older"),
        ):
            assert cipher.unseal(sealed, owner) == secret
            for opener, claimed in ((a, owner), (cipher, "another")):
                with pytest.raises(FailedPrecondition):
                    opener.unseal(sealed, claimed)
        assert held["others"] == others
        assert cipher.sandbox_key("id") == a.sandbox_key("id")
        assert cipher.sandbox_key("later") != a.sandbox_key("later")
    with pytest.raises(SetupError, match="not the key of the database"), under("a", "b"):
        pass


def test_a_rotation_that_is_cut_short_changes_nothing(under, place, monkeypatch):
    with under("a") as (store, a):
        asyncio.run(store.put(Box(name="box", held={"secret": a.seal("kept", "box")})))
    before = sql(place, "SELECT * FROM records ORDER BY kind")
    monkeypatch.setattr(Chains, "take_over", None)  # the last step
    with pytest.raises(TypeError), under("b", "a"):
        pass
    assert sql(place, "SELECT * FROM records ORDER BY kind") == before


def test_a_gateway_changes_its_key_while_a_sandbox_runs(fresh_gateway, place, serve):
    user, old, new = fresh_gateway, new_key(), new_key()
    url = place if isinstance(place, str) else ""
    place = url or user.folder_of_state / "gateway.db"
    hub = serve("api.github.com")

    def text(**keys):
        return settings(user, f"[tcp]\nlisten = '{API}'", url=url, **keys)

    def issue(name, *more):
        packed = user.cli("gateway", "issue-certificate", name, "--out", "-", *more, text=False)
        with tarfile.open(fileobj=io.BytesIO(packed.stdout)) as archive:
            archive.extractall(user.work / name)
        return user.work / name

    def call_out():
        line = 'curl -sS https://api.github.com/user -H "Authorization: Bearer $GITHUB_TOKEN"'
        assert user.run_in("busy", "sh", "-c", line).returncode == 0
        return hub.requests.pop().headers["authorization"]

    user.serve(text(key=old))
    add_provider(user, "hub", "made-up-token")
    policy = """
    version: 1
    network_policies:
      hub:
        endpoints:
        - {host: api.github.com, port: 443, protocol: rest, access: read-only, enforcement: enforce}
        binaries: [{path: /usr/bin/curl}]
    """
    running = user.create("busy", policy=policy, providers=["hub"], environment={"A": "b"})
    user.run_in("busy", "sh", "-c", "echo here >/tmp/mark")
    assert call_out() == "Bearer made-up-token"
    alice = issue("alice")
    user.kill()
    sealed = re.findall(r"v2:[\w+/=]+", str(sql(place, "SELECT body FROM records")))
    assert "not the key of the database" in command(user, text(key=new), "serve").stderr

    user.serve(text(key=new, previous_key=old))
    bob = issue("bob", "--role", "user")
    assert (caller(API, alice), caller(API, bob)) == ("alice", "bob")
    subject = x509.load_pem_x509_certificate((bob / "tls.crt").read_bytes()).subject
    assert subject.rfc4514_string() == "CN=bob,OU=openshell-user"
    user.kill()
    kept = str(sql(place, "SELECT body FROM records")).encode()
    kept += b"".join(map(Path.read_bytes, user.folder_of_state.glob("gateway.db*")))
    assert len(sealed) >= 3 and not any(each[:40].encode() in kept for each in sealed)

    user.serve(text(key=new))
    (alice / "ca.crt").write_text(user.cli("gateway", "print-ca").stdout)
    assert (caller(API, alice), caller(API, bob)) == ("", "bob")
    (bob / "ca.crt").write_bytes((alice / "ca.crt").read_bytes())
    assert caller(API, bob) == "bob"
    assert user.call("GetSandbox", name="busy").sandbox.status == running.status
    assert user.run_in("busy", "cat", "/tmp/mark").stdout == "here\n"
    assert call_out() == "Bearer made-up-token"
    for log in ("busy", "--global"):
        assert user.cli("logs", log, "--verify").returncode == 0
