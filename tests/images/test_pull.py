"""Pulls from a real registry in the lab, and from stand-ins that misbehave."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nacre._images.image import ImageError, default_reference
from nacre._images.names import parse_name
from nacre._images.progress import Progress
from tests.images.making import ARCHITECTURE, LOGIN, digest, entry, image, index, layer
from tests.lab import Reply
from tests.lab.gateway import eventually


@pytest.fixture(autouse=True)
def trusting(cache, lab):
    cache.environ["SSL_CERT_FILE"] = str(lab.ca_file)


def saying(text, **settings):
    return image(layer(entry("word", text)), **settings)


def word(found):
    return Path(found.root, "word").read_text()


def stand_in(manifest, blobs, change=lambda request, data: Reply(data)):
    known = {digest(blob): blob for blob in blobs}
    return lambda request: change(request, known.get(request.path.rpartition("/")[2], manifest))


def test_an_image_is_pulled_with_a_token_once(cache, registry):
    layers = layer(entry("word", "one"), entry("gone")), layer(entry(".wh.gone"))
    name = registry.push("team/app", "1", *image(*layers, Env=["A=b"], WorkingDir="/app"))
    found = cache.get(name)
    assert sorted(path.name for path in Path(found.root).iterdir()) == ["app", "word"]
    assert (found.reference, found.env, found.workdir) == (name, {"A": "b"}, "/app")
    assert cache.said[0] == f"nacre: pulling {name}\n"
    assert "nacre: unpacking layer 2 of 2\n" in cache.said
    asked, said = len(registry.tokens.requests), len(cache.said)
    assert cache.get(name) == found
    assert (len(registry.tokens.requests), len(cache.said)) == (asked, said)


def test_a_tag_moves_only_when_asked_and_a_digest_never(cache, registry):
    name = registry.push("moving", "latest", *(old := saying("old")))
    first = cache.get(name.removesuffix(":latest"))
    registry.push("moving", "latest", *saying("new"))
    assert word(cache.get(name)) == "old"
    assert word(cache.get(name, pull=True)) == word(cache.get(name)) == "new"
    assert cache.get(f"{name}@{digest(old[0])}").root == first.root
    assert word(first) == "old"


def test_an_index_gives_this_machines_image(cache, registry):
    theirs, ours = saying("theirs", architecture="s390x"), saying("ours")
    registry.push("multi", "theirs", *theirs)
    registry.push("multi", "ours", *ours)
    both = registry.push("multi", "both", index(s390x=theirs[0], **{ARCHITECTURE: ours[0]}))
    assert word(cache.get(both)) == "ours"
    with pytest.raises(
        ImageError, match=f"'linux/s390x', and this machine is linux/{ARCHITECTURE}"
    ):
        cache.get(registry.push("multi", "one", index(s390x=theirs[0])))


@pytest.mark.parametrize(
    ("file", "key"),
    [
        (".docker/config.json", "images.example"),
        (".docker/config.json", "https://Images.Example/v1/"),
        (".config/containers/auth.json", "images.example/private"),
    ],
)
def test_a_private_image_needs_the_users_login(cache, registry, tmp_path, file, key):
    name = registry.push("private/app", "1", *saying("private"))
    (path := tmp_path / file).parent.mkdir(parents=True)
    others = {"images.example.org": {"auth": LOGIN}, "images.example/priv": {"auth": LOGIN}}
    for logins in (others, {key: {"auth": "YTpi"}}):
        path.write_text(json.dumps({"auths": logins}))
        with pytest.raises(ImageError, match=r"refuses access.*\n.*docker login images\.example"):
            cache.get(name)
    path.write_text("\ufeff" + json.dumps({"auths": {key: {"auth": LOGIN}}}) + "\r\n")
    assert word(cache.get(name)) == "private"


def test_a_company_ca_must_be_named(cache, registry):
    name = registry.push("company", "1", *saying("trusted"))
    with pytest.raises(ImageError, match=r"is not trusted.*\n.*SSL_CERT_FILE"):
        cache.get(name, SSL_CERT_FILE="")
    assert word(cache.get(name)) == "trusted"


@pytest.mark.parametrize("part", ["manifest", "config", "layer"])
def test_a_part_that_was_changed_in_the_registry_is_refused(cache, registry, part):
    manifest, blobs = saying(part, Env=[f"PART={part}"])
    name = f"{registry.push('changed', part, manifest, blobs)}@{digest(manifest)}"
    good = {"manifest": manifest, "config": blobs[0], "layer": blobs[1]}[part]
    registry.stored(good).write_bytes(
        good.replace(b" ", b"\t", 1).replace(b"\x08\0\0", b"\x08\0\1")
    )
    with pytest.raises(ImageError, match="has another digest"):
        cache.get(name)
    assert cache.held() == []
    registry.stored(good).write_bytes(good)
    assert word(cache.get(name)) == part


def test_a_short_name_and_the_default_image_use_the_configured_registry(cache, registry):
    registry.push("mirror/library/ubuntu", "24.04", *saying("default"))
    with pytest.raises(ImageError, match="set NACRE_REGISTRY"):
        cache.get(default_reference({}))
    found = cache.get(default_reference({}), NACRE_REGISTRY="https://images.example/mirror/")
    assert word(found) == "default"
    assert default_reference({"NACRE_IMAGE": "team/base"}) == "team/base"
    with pytest.raises(ImageError, match=r"images\.example has no such image"):
        cache.get("team/none", NACRE_REGISTRY="images.example")


@pytest.mark.parametrize(
    "name",
    ["", "Ubuntu", "a b", "a.example/", "a.example/../b", "a.example/b?c", "a:b@c.example/d"],
)
def test_a_malformed_name_is_refused(name):
    with pytest.raises(ImageError, match="not an image's name"):
        parse_name(name, {"NACRE_REGISTRY": "images.example"})


def test_a_login_does_not_follow_a_redirect(cache, serve, tmp_path):
    store = serve("store.example", stand_in(*saying("moved")))

    def front(request):
        if request.headers["Authorization"] != f"Basic {LOGIN}":
            return Reply(status=401, headers={"WWW-Authenticate": 'Basic realm="x"'})
        return Reply(status=307, headers={"Location": store.url + request.path})

    serve("front.example", front)
    (file := tmp_path / "logins").write_text(
        json.dumps({"auths": {"front.example": {"auth": LOGIN}}})
    )
    assert word(cache.get("front.example/app", REGISTRY_AUTH_FILE=file)) == "moved"
    assert {request.headers["Authorization"] for request in store.requests} == {None}


def test_nothing_is_sent_without_tls(cache, serve):
    plain = serve("plain.example", stand_in(*saying("plain")), port=80, tls=False)
    challenge = {"WWW-Authenticate": f'Bearer realm="{plain.url}"'}
    serve("asks.example", lambda _: Reply(status=401, headers=challenge))
    serve("sends.example", lambda _: Reply(status=307, headers={"Location": plain.url}))
    for name in ("asks.example/app", "sends.example/app"):
        with pytest.raises(ImageError, match="not https"):
            cache.get(name)
    assert plain.connections == 0


def test_only_a_registry_on_this_machine_may_do_without_tls(cache, tmp_path, lab):
    manifest, blobs = saying("local")
    for path, data in {"manifests/1": manifest, **{f"blobs/{digest(b)}": b for b in blobs}}.items():
        (file := tmp_path / "v2/app" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    lab.host("far.example")
    command = [sys.executable, "-um", "http.server", "-b", "0.0.0.0", "-d", tmp_path, "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = server.stdout.readline().split()[5]
            assert word(cache.get(f"localhost:{port}/app:1")) == "local"
            with pytest.raises(ImageError, match=r"cannot read from far\.example"):
                cache.get(f"far.example:{port}/app:1")
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data + b"more", "sent over"),
        (lambda data: data[:-1], "cut short"),
    ],
)
def test_a_layer_of_another_size_is_refused(cache, serve, change, message):
    manifest, blobs = saying("sized")
    handler = stand_in(manifest, blobs, lambda _, d: Reply(change(d) if d == blobs[1] else d))
    serve("sized.example", handler)
    with pytest.raises(ImageError, match=message):
        cache.get("sized.example/app")


@pytest.mark.parametrize(
    "manifest",
    [b"<html>", b"{}", b"[" * 99999, b" " * 2**23, b'{"config": {"digest": "../x", "size": 1}}'],
    ids=["page", "empty", "nested", "huge", "path"],
)
def test_a_bad_manifest_is_refused(cache, serve, manifest):
    server = serve("odd.example", lambda _: Reply(manifest))
    with pytest.raises(ImageError, match="manifest"):
        cache.get("odd.example/app")
    assert len(server.requests) == 1


def test_a_killed_pull_leaves_nothing_and_those_that_waited_share_one(cache, serve):
    (manifest, blobs), reached, released = saying("shared"), threading.Event(), threading.Event()

    def stall(request, data):
        if data == blobs[1] and not reached.is_set():
            reached.set()
            released.wait()
        return Reply(data)

    server = serve("slow.example", stand_in(manifest, blobs, stall))
    script = (
        "import os, sys; from nacre._images.cache import *;"
        "obtain('slow.example/app', sys.argv[1], os.environ, Progress(len))"
    )
    first = subprocess.Popen([sys.executable, "-c", script, cache.folder], env=cache.environ)
    with first, ThreadPoolExecutor() as pool:
        try:
            assert reached.wait(60)
            waiting = [pool.submit(cache.get, "slow.example/app") for _ in range(3)]
            eventually(lambda: sum("waiting" in line for line in cache.said) == 3)
        finally:
            first.kill()
            released.set()
    assert [word(each.result()) for each in waiting] == ["shared"] * 3
    assert sum(request.path.endswith(digest(blobs[1])) for request in server.requests) == 2
    assert [path.name for path in cache.held()] == ["root"]


def test_a_terminal_gets_a_running_count():
    progress = Progress((said := []).append, live=True)
    progress.step("fetching")
    progress.count(1, 4)
    progress.end()
    assert "".join(said).split("\r")[1:] == ["nacre: fetching:  25%", "nacre: fetching      \n"]
