"""Kept files, work folders, transfers and removal."""

import io
import os
import tarfile

import pytest

from nacre._channel.archive import ArchiveError, pack, unpack
from nacre._gateway.runtime import Host, Refused, SandboxError
from tests.runtime.driving import plan, run, say, state_of


def archive(*members):
    """Each member is (name, type, content or link)."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for name, kind, text in members:
            member = tarfile.TarInfo(name)
            member.type, member.mode = kind, 0o4755
            member.size, member.linkname = (len(text), "") if member.isreg() else (0, text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


async def pieces(*chunks):
    for chunk in chunks:
        yield chunk


async def download(box, source):
    async def write(data):
        buffer.write(data)

    buffer = io.BytesIO()
    result = await box.download(source, write)
    return result, io.BytesIO(buffer.getvalue())


async def test_files_are_kept_across_a_stop_and_removal_follows_no_link(harness, runtime, work):
    (work / "precious").write_text("mine")
    wanted = plan()
    box = await runtime.start(wanted)
    deep = "import os\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')"
    await say(box, f'echo a >a; echo b >~/b; echo c >/tmp/c; ln -s {work} out; python3 -c "{deep}"')
    await say(box, "mkdir -p x/y; touch x/y/z; chmod 0 x/y x .")
    await box.stop()
    assert await box.wait() is None and await runtime.recover(wanted) is None
    box = await runtime.start(wanted)
    assert await say(box, "cat a ~/b; ls /tmp; chmod 0 . ~") == "a\nb\n"
    pids = [harness.pid(wanted, role) for role in ("launcher", "init", "supervisor")]
    await runtime.remove(wanted.id)
    assert runtime.known() == [] and not any(map(state_of, pids))
    assert (work / "precious").read_text() == "mine"


async def test_a_work_folder_comes_with_its_guards(runtime, work):
    (work / ".git").mkdir()
    for name in (".git/HEAD", ".git/config", ".env"):
        (work / name).write_text("# text\n")
    document = {"version": 1, "filesystem_policy": {"include_workdir": True, "deny": [".env"]}}
    box = await runtime.start(plan(document, host=Host({}, str(work))))
    assert await say(box, "pwd; echo new >new; touch /sandbox/own") == f"{work}\n"
    assert (work / "new").read_text() == "new\n"
    for forbidden in ("echo >>.git/config", "touch .git/hooks/pre-commit", "grep text .env"):
        assert (await run(box, forbidden))[0]
    with pytest.raises(SandboxError, match="whole home"):
        await runtime.start(plan(host=Host({"HOME": str(work)}, str(work))))


async def test_the_gateways_folder_is_hidden_wherever_it_is(harness, runtime):
    around = harness.folder.parent
    (around / "neighbour").write_text("seen")
    box = await runtime.start(plan(host=Host({}, str(around))))
    assert await say(box, "cat neighbour") == "seen"
    for forbidden in ("ls long-*/sandboxes", "mv long-* other"):
        assert (await run(box, forbidden))[0]
    with pytest.raises(SandboxError, match="cannot be granted"):
        await runtime.start(plan(host=Host({}, str(harness.folder / "sandboxes"))))


async def test_a_tree_goes_in_and_out_with_its_links_and_modes(runtime, work):
    source, name = work / "source", "é" * 100 + os.fsdecode(b"\xff")
    (source / "bin").mkdir(parents=True)
    (source / "bin/tool").write_bytes(content := os.urandom(300_000))
    (source / "bin/tool").chmod(0o750)
    (source / name).touch()
    (source / "link").symlink_to("/etc/hostname")
    (source / "bin").chmod(0o555)
    box, chunks = await runtime.start(plan()), []
    pack(str(source), chunks.append)
    assert await box.upload("new/place", pieces(*chunks)) == (3, 300_000, [])
    await say(box, "cd new/place; mkfifo pipe; touch closed; chmod 0 closed")
    result, stream = await download(box, "new/place")
    assert result.skipped == ["closed: Permission denied", "pipe: not a file, a folder or a link"]
    unpack(str(copy := work / "copy"), stream.read)
    assert sorted(os.listdir(copy)) == ["bin", "link", name]
    assert os.readlink(copy / "link") == "/etc/hostname"
    assert (copy / "bin/tool").read_bytes() == content
    assert [(copy / path).stat().st_mode & 0o7777 for path in ("bin", "bin/tool")] == [0o555, 0o750]


async def test_a_transfer_stays_where_it_belongs(runtime):
    box = await runtime.start(plan())
    await say(box, "mkdir target; echo old >victim; ln -s ../victim target/ok; ln -s /etc etc")
    hostile = archive(
        ("../up", tarfile.REGTYPE, "x"),
        ("/tmp/absolute", tarfile.REGTYPE, "x"),
        ("door", tarfile.SYMTYPE, "/tmp"),
        ("door/through", tarfile.REGTYPE, "x"),
        ("hard", tarfile.LNKTYPE, "../victim"),
        ("device", tarfile.CHRTYPE, ""),
        ("ok", tarfile.REGTYPE, "fine\n"),
    )
    assert len((await box.upload("target", pieces(hostile))).skipped) == 5
    listing = await say(box, "ls /tmp; ls; cat victim target/ok; stat -c %a target/ok")
    assert listing.split() == ["etc", "target", "victim", "old", "fine", "755"]
    for outside in ("/etc/hostname", "../etc", "etc/hostname"):
        with pytest.raises(Refused, match="not in the working directory"):
            await download(box, outside)
    with pytest.raises(Refused, match="No such file"):
        await download(box, "missing")
    assert (await download(box, "/sandbox/victim"))[0] == (1, 4, [])
    with pytest.raises(Refused, match=r"/usr/new"):
        await box.upload("/usr/new", pieces(hostile))


async def test_a_single_file_is_placed_as_cp_would_and_whole_or_not_at_all(runtime):
    box, one = await runtime.start(plan()), archive(("one", tarfile.REGTYPE, "1" * 2000))
    for target in ("renamed", "made/", "made/deeper/other", "."):
        await box.upload(target, pieces(one), single_file=True)
    with pytest.raises(Refused, match="cut short"):
        await box.upload("torn", pieces(one[:1024]), single_file=True)

    async def failing():
        yield one[:100]
        raise LookupError

    with pytest.raises(LookupError):
        await box.upload(".", failing())
    found = await say(box, "find . -type f | sort")
    assert found.split() == ["./made/deeper/other", "./made/one", "./one", "./renamed"]


@pytest.mark.parametrize("damage", ["garbage", "second header", "no end", "huge header"])
def test_a_damaged_archive_is_an_error(tmp_path, damage):
    good = archive(("a", tarfile.REGTYPE, "x"), ("b", tarfile.REGTYPE, "y"))
    assert unpack(str(tmp_path), io.BytesIO(good).read).files == 2
    data = {
        "garbage": b"no archive" * 200,
        "second header": good[:1024] + b"?" * 512 + good[1536:],
        "no end": good[:2048],
        "huge header": archive(("n" * (2 << 20), tarfile.REGTYPE, "")),
    }[damage]
    with pytest.raises(ArchiveError):
        unpack(str(tmp_path), io.BytesIO(data).read)
