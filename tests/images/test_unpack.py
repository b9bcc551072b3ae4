"""Archives, well made and not. None may write outside its folder."""

import bz2
import gzip
import json
import lzma
import os
import random
import shutil
import stat
import tarfile
from pathlib import Path

import pytest

from nacre._images import unpack
from nacre._images.cache import obtain_from_engine
from nacre._images.image import ImageError
from nacre._images.progress import Progress
from tests.images.making import (
    descriptor,
    digest,
    entry,
    folder,
    hard_link,
    image,
    layer,
    link,
    saved,
)

PASSWD = entry("etc/passwd", "root:x:0:0::/root:/bin/sh\r\nada:x:1200:1300::/home/ada:/bin/sh\r\n")
GROUP = entry("etc/group", "staff:x:50:\n")


def listing(root):
    return sorted(
        os.path.relpath(f"{top}/{name}", root)
        for top, folders, files in os.walk(root)
        for name in folders + files
    )


@pytest.fixture
def outside(tmp_path):
    """A folder beside the cache, which must stay as it is."""
    (place := tmp_path / "outside").mkdir()
    (place / "file").write_text("mine")

    def state():
        return [(p, p.stat().st_ctime_ns) for p in (place, *place.iterdir())]

    before = state()
    yield place
    assert state() == before


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lzma.compress, bz2.compress])
def test_a_root_archive_keeps_content_links_modes_and_times(cache, pack):
    entries = [
        folder("./"),
        entry("./usr/bin/tool", "program", mode=0o755, mtime=1234567),
        hard_link("usr/bin/twin", "./usr/bin/tool"),
        link("bin", "/usr/bin"),
        entry("bin/later", "through the link"),
        entry("/absolute", "is relative"),
    ]
    root = cache.root(pack(layer(*entries)))
    tool = (root / "usr/bin/tool").stat()
    assert (stat.S_IMODE(tool.st_mode), tool.st_mtime, tool.st_nlink) == (0o755, 1234567, 2)
    assert os.readlink(root / "bin") == "/usr/bin"
    assert (root / "usr/bin/later").read_text() == "through the link"
    assert (root / "absolute").read_text() == "is relative"


def test_devices_and_set_id_bits_are_left_out_and_closed_folders_open(cache):
    root = cache.root(
        layer(
            entry("disk", kind=tarfile.BLKTYPE, devmajor=8),
            entry("memory", kind=tarfile.CHRTYPE, devmajor=1, devminor=1),
            entry("pipe", kind=tarfile.FIFOTYPE),
            folder("closed", 0o2000),
            entry("closed/su", "x", mode=0o6755, uid=77),
        )
    )
    assert listing(root) == ["closed", "closed/su"]
    assert [stat.S_IMODE((root / p).stat().st_mode) for p in listing(root)] == [0o700, 0o755]
    assert (root / "closed/su").stat().st_uid == os.geteuid()
    assert stat.S_IMODE((cache.folder / "images").stat().st_mode) == 0o700


def test_whiteouts_remove_only_what_lower_layers_have(cache):
    names = ["a/gone", "a/kept", "b/old", "b/sub/old", "c/file", "d"]
    upper = layer(
        entry("a/.wh.gone"),
        entry("b/sub/new"),
        entry("b/.wh..wh..opq"),
        entry("c", "now a file"),
        folder("d"),
        entry("e"),
        entry(".wh.e"),
        entry(".wh.never"),
    )
    root = cache.root(saved(layer(*map(entry, names)), upper))
    assert listing(root) == ["a", "a/kept", "b", "b/sub", "b/sub/new", "c", "d", "e"]
    assert (root / "c").is_file() and (root / "d").is_dir()


def ways_out(outside):
    up = "../" * 40 + str(outside)
    for target in (outside, up):
        yield [link("out", target), entry("out/file", "theirs")]
        yield [link("out", target), entry("out/new/file", "theirs")]
        yield [link("out", target), folder("out", 0o777)]
        yield [link("out", target), entry("out/.wh.file")]
        yield [link("out", target), entry("out/.wh..wh..opq")]
        yield [link("out", target), entry(".wh.out")]
        yield [link("out", target), hard_link("twin", "out/file")]
        yield [link("out", f"{target}/file"), entry("out", "theirs")]
        yield [link("out", f"{target}/file"), hard_link("twin", "out"), entry("twin", "theirs")]
        yield [folder("out"), entry("out/a"), link("out", target), entry("out/file", "theirs")]
        yield [hard_link("twin", f"{target}/file")]
        yield [entry(f"{target}/file", "theirs")]
    yield [entry(".wh..."), entry("a/.wh..")]
    yield [link("self", "."), link("self/self/up", ".."), entry("up/up/up/up/outside/file")]


def test_no_link_or_name_leads_out(cache, outside):
    outcomes = set()
    for entries in ways_out(outside):
        # The second has a twin of the outside folder, so that its links lead somewhere.
        twin = layer(entry(f"{outside}/file"))
        for archive in (layer(*entries), saved(twin, *map(layer, entries))):
            try:
                outcomes.add(bool(cache.load(archive)))
            except ImageError:
                outcomes.add(False)
    assert outcomes == {True, False}


def test_random_archives_stay_in_their_folder(cache, outside):
    chance, unpacked = random.Random(7), 0
    names = ["a", "b", "a/b", "a/file", "b/a", "b/.wh.file", "a/.wh..wh..opq", ".wh.a", "a/b/file"]
    targets = [outside, outside / "file", "..", ".", "a", "b", "../" * 6 + "outside"]
    for _ in range(60):
        entries = [entry(f"{outside}/file")]
        for _ in range(5):
            name, target = chance.choice(names), chance.choice(targets)
            forms = [entry(name, "x"), folder(name), link(name, target), link(name, target)]
            entries.append(chance.choice([*forms, hard_link(name, chance.choice(names))]))
        try:
            unpacked += bool(cache.load(layer(*entries)))
        except ImageError as error:
            assert "cannot unpack" in str(error)
    assert unpacked > 5


GOOD = layer(entry("a", "x" * 2000), entry("b", "x" * 2000))
HUGE = entry("huge")[0]
HUGE.size = 2**31
REFUSED = {
    "dots": (layer(entry("a/../../b")), "has '..' in it"),
    "empty": (b"", "not a tar archive"),
    "no entries": (layer(), "holds no file"),
    "text": (b"FROM debian\n" * 100, "not a tar archive"),
    "cut in a file": (GOOD[:1000], "damaged"),
    "cut in a header": (GOOD[:2600], "damaged"),
    "cut between entries": (GOOD[:2560], "cut short"),
    "cut, then packed": (gzip.compress(GOOD[:5120]), "cut short"),
    "bad header": (GOOD[:2560] + b"x" * 512 + GOOD[3072:], "damaged"),
    "cut gzip": (gzip.compress(GOOD)[:-4], "damaged"),
    "bad checksum": (gzip.compress(GOOD)[:-8] + bytes(8), "damaged"),
    "bad bzip2": (bz2.compress(GOOD)[:20] + bytes(99), "damaged"),
    "zstd": (b"\x28\xb5\x2f\xfd" + bytes(99), "zstd compression is not supported"),
    "bomb": (gzip.compress(HUGE.tobuf()), "plus 100 times its own size"),
    "long header": (gzip.compress(layer(entry("a" * 2**21))), "header in it is over 1 MiB"),
    "deep": (layer(entry("a/" * 1500 + "b")), "over 128 deep"),
    "deep by links": (
        layer(folder("a/" * 100), link("l", "a/" * 100), entry("l/" + "a/" * 100)),
        "over 128 deep",
    ),
    "link loop": (layer(link("a", "a"), entry("a/b")), "levels of symbolic links"),
    "no such user": (saved(layer(PASSWD), User="bob"), "USER names 'bob'"),
    "another machine": (saved(GOOD, architecture="s390x"), "it is for 'linux/s390x'"),
    "bad settings": (saved(GOOD, Env="A=b"), "configuration cannot be understood"),
    "workdir is a file": (saved(GOOD, WorkingDir="/a"), "WORKDIR cannot be made"),
    "policy leads nowhere": (layer(link("etc/openshell/policy.yaml", "/etc/hosts")), "not a file"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_archive_is_refused_by_name_and_leaves_nothing(cache, case):
    data, message = REFUSED[case]
    with pytest.raises(ImageError, match=message):
        cache.load(data)
    assert cache.held() == []
    assert listing(cache.root(GOOD)) == ["a", "b"]


def test_the_limits_count_all_layers_together(cache, monkeypatch):
    one = layer(*(entry(name) for name in "abcdefgh"))
    monkeypatch.setattr(unpack, "MAX_ENTRIES", 10)
    assert cache.load(saved(one))
    with pytest.raises(ImageError, match="over 10 files"):
        cache.load(saved(one, one))


def test_endless_padding_is_a_bomb_too(cache, monkeypatch):
    monkeypatch.setattr(unpack, "FREE_BYTES", 2**20)
    with pytest.raises(ImageError, match="times its own size"):
        cache.load(gzip.compress(GOOD + bytes(2**24)))


@pytest.mark.parametrize(
    ("user", "account"),
    [
        ("", (0, 0, "")),
        ("root", (0, 0, "")),
        ("ada", (1200, 1300, "/home/ada")),
        ("1200", (1200, 1300, "/home/ada")),
        ("ada:staff", (1200, 50, "/home/ada")),
        ("77:88", (77, 88, "")),
    ],
)
def test_the_user_is_looked_up_in_the_image(cache, user, account):
    found = cache.load(saved(layer(PASSWD, GROUP, folder("home/ada")), User=user))
    assert (found.uid, found.gid, found.home) == account


def test_settings_follow_links_only_within_the_image(cache, tmp_path):
    (theirs := tmp_path / "passwd").write_text("ada:x:1:1::/:/bin/sh\n")
    links = layer(
        link("etc/passwd", theirs),
        link("etc/openshell", "/conf"),
        entry("conf/policy.yaml"),
        link("srv", "../../conf"),
    )
    with pytest.raises(ImageError, match="USER names 'ada'"):
        cache.load(saved(links, User="ada"))
    own = layer(entry(str(theirs), "ada:x:2:2::/:/bin/sh\n"))
    found = cache.load(saved(links, own, User="ada", WorkingDir="srv/new", Env=["A=b=c", "B"]))
    assert (found.uid, found.workdir, found.env) == (2, "/conf/new", {"A": "b=c"})
    assert found.policy == "/conf/policy.yaml"
    assert Path(found.root, "conf/new").is_dir()


def test_an_oci_archive_is_verified(cache):
    manifest, blobs = image(GOOD, Env=["A=b"])
    listed = json.dumps({"manifests": [descriptor(manifest, "manifest.v1+json")]})
    parts = {f"blobs/{digest(blob).replace(':', '/')}": blob for blob in (manifest, *blobs)}

    def archive():
        files = parts | {"index.json": listed, "oci-layout": "{}"}
        return layer(*(entry(name, data) for name, data in files.items()))

    found = cache.load(archive())
    assert (listing(found.root), found.env) == (["a", "b"], {"A": "b"})
    parts[list(parts)[-1]] = layer(entry("other"))
    with pytest.raises(ImageError, match="has another digest"):
        cache.load(archive())


def test_an_archive_is_unpacked_once_and_again_when_it_changes(cache, tmp_path):
    (path := tmp_path / "root.tar").write_bytes(GOOD)
    assert cache.get(path) == cache.get(path)
    assert cache.said == ["nacre: unpacking 'root.tar'\n"]
    path.write_bytes(layer(entry("changed", "x" * 20000)))
    assert listing(cache.get(path).root) == ["changed"]


def test_only_a_layer_may_lack_the_end_marker(cache):
    assert listing(cache.root(saved(GOOD[:2560]))) == ["a"]
    assert listing(cache.root(GOOD[:5632])) == ["a", "b"]


def test_an_archive_has_the_same_folder_for_as_long_as_it_has_the_same_content(cache):
    first = cache.root(GOOD)
    shutil.rmtree(cache.folder)
    assert cache.root(GOOD) == cache.root(gzip.compress(GOOD)) == first
    assert cache.held() == [first]
    assert cache.root(GOOD.replace(b"xx", b"yy")) != first


def test_an_engines_image_is_saved_once_and_what_a_killed_copy_left_is_removed(cache):
    saves = []

    def get(image_id, save):
        return obtain_from_engine("tool:1", image_id, save, str(cache.folder), Progress(len))

    def save(path):
        saves.append(Path(path).write_bytes(saved(GOOD)))

    if not (child := os.fork()):
        try:
            get("sha256:0", lambda path: (save(path), os._exit(0)))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0 and list(cache.folder.rglob("*.tar"))
    first = get("sha256:1", save)
    assert (get("sha256:1", save), len(saves), cache.held()) == (first, 1, [Path(first.root)])
    shutil.rmtree(cache.folder)
    assert get("sha256:1", save) == first != get("sha256:2", save)


def test_an_image_says_whether_anything_in_it_is_for_its_owner_alone(cache):
    usual = [folder("bin"), entry("bin/tool", mode=0o755), entry("text"), link("l", "/nowhere")]
    assert not cache.load(layer(*usual)).closed
    for own in (folder("root", 0o700), entry("bin/a", mode=0o750), entry("bin/a", mode=0o744)):
        assert cache.load(layer(*usual, own)).closed


def test_what_is_no_archive_is_named(cache, tmp_path):
    with pytest.raises(ImageError, match="this is not a file"):
        cache.get(tmp_path)
    with pytest.raises(ImageError, match=r"gone\.tar: No such file"):
        cache.get(tmp_path / "gone.tar")
