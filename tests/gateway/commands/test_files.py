"""`upload` and `download`."""

import io
import os
import stat
import tarfile

import pytest

from nacre._channel.archive import ArchiveError
from nacre._cli.output import Failure
from nacre._cli.sandbox_files import place
from tests.e2e.inside import write
from tests.lab import need


def tree(top):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return oct(stat.S_IMODE(path.stat().st_mode)), path.is_file() and path.read_bytes()

    return {str(path.relative_to(top)): describe(path) for path in top.rglob("*")}


def test_a_folder_goes_in_and_out_with_its_links_and_modes(cli, box, tmp_path):
    top = tmp_path / "project"
    write(top / "bin/run", "#!/bin/sh\n", 0o750)
    (top / "big").write_bytes(os.urandom(3 << 20))
    (top / "empty").mkdir(0o700)
    (top / "dangling").symlink_to("../absent")
    expected = tree(top)
    os.mkfifo(top / "pipe\x1b[2J")

    result = cli("sandbox", "upload", box, top)
    assert result.stdout == "✓ Upload complete: 3 files, 3.0 MiB\n"
    assert "skipped pipe\\x1b[2J: " in result.stderr
    assert "not in a git work tree" in result.stderr
    assert "Download complete" in cli.ok("sandbox", "download", box, "project", tmp_path / "back")
    assert tree(tmp_path / "back") == expected


def test_a_file_is_placed_as_cp_would(cli, gateway, box, tmp_path):
    write(note := tmp_path / "note", "text")
    (link := tmp_path / "link").symlink_to(note)
    for source, destination in ((note, "cp/a/"), (note, "cp/b"), (note, "cp"), (link, "cp")):
        cli.ok("sandbox", "upload", box, source, destination)
    found = gateway.run_in(box, "find", "cp", "!", "-type", "d", "-printf", "%y:%P ").stdout
    assert sorted(found.split()) == ["f:a/note", "f:b", "f:note", "l:link"]

    cli.ok("sandbox", "upload", box, note, "~/at-home")
    assert gateway.run_in(box, "sh", "-c", "cat ~/at-home").stdout == "text"

    (out := tmp_path / "out").mkdir()
    for destination in (out, out / "renamed", f"{out}/new/"):
        cli.ok("sandbox", "download", box, "/sandbox/cp/b", destination)
    assert sorted(tree(out)) == ["b", "new", "new/b", "renamed"]
    for outside in ("/etc/passwd", "../etc/passwd", "absent"):
        cli.error("sandbox", "download", box, outside, tmp_path / "never")
    assert not (tmp_path / "never").exists()


def test_what_is_left_out_is_what_git_ignores_and_git_is_not_run(cli, gateway, box, tmp_path):
    top = tmp_path / "repo"
    gateway.bare(need("git"), "init", "-q", top, check=True)
    write(top / ".gitignore", "\ufeff*.log\r\n\r\n/app/build/\r\n!\r\nbad\\\r\ncache/\r\n!keep.tmp")
    write(top / "app/.gitignore", "!keep.log\n/local\n!build/wanted\n")
    write(top / ".git/info/exclude", "*.tmp\n")
    write(gateway.home / ".config/git/ignore", ".env\n")
    for name in "a.log keep.log local sub/local build/wanted x.tmp keep.tmp .env cache".split():  # noqa: SIM905
        write(top / "app" / name)
    listed = gateway.bare("git", "ls-files", "-co", "--exclude-standard", cwd=top / "app").stdout
    gateway.bare("git", "config", "core.fsmonitor", f"touch {tmp_path}/ran", cwd=top, check=True)

    def uploaded(source, folder, *flags):
        cli.ok("sandbox", "upload", box, *flags, source, folder)
        found = gateway.run_in(box, "find", folder, "-type", "f", "-printf", "%P\n").stdout
        return sorted(found.split())

    assert uploaded(top / "app", "one") == sorted(f"app/{name}" for name in listed.split())
    assert "app/.env" in uploaded(top / "app", "two", "--no-git-ignore")
    assert not [name for name in uploaded(top, "three") if ".git/" in name]
    assert "skipped a.log: ignored by git" in cli("sandbox", "upload", box, top / "app").stderr
    for ignored in ("app/build", "app/build/wanted", "app/a.log"):
        assert "--no-git-ignore" in cli.error("sandbox", "upload", box, top / ignored)
    assert not (tmp_path / "ran").exists()


def test_create_uploads_first(cli, gateway, tmp_path):
    write(tmp_path / "data/file", "text")
    cli.ok("sandbox", "create", "--name", "filled", "--upload", f"{tmp_path}/data:in")
    assert gateway.run_in("filled", "cat", "in/data/file").stdout == "text"


def test_a_terminal_sees_progress(gateway, box, screen, tmp_path):
    write(tmp_path / "file", "text")
    screen.start(gateway.program, "sandbox", "upload", box, tmp_path / "file")
    assert "512 B" in screen.until("Upload complete")


def archive(*members):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as tar:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, str(link), 0o6755
            tar.addfile(member)
    return iter([data.getvalue()[:1], data.getvalue()[1:]])


FILE, FOLDER, LINK, HARD = tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE


def test_a_hostile_archive_writes_nothing_outside_and_keeps_no_set_id_bit(tmp_path):
    write(precious := tmp_path / "outside/precious", "mine")
    (target := tmp_path / "target").mkdir()
    (target / "old").symlink_to(precious)
    before = tree(precious.parent)
    pieces = archive(
        *((".", FOLDER, ""), ("../outside/a", FILE, ""), (f"{tmp_path}/outside/b", FILE, "")),
        *(("door", LINK, precious.parent), ("door/c", FILE, ""), ("door", FOLDER, "")),
        *(("hard", HARD, precious), ("soft", HARD, "door/precious"), ("old", FILE, "")),
        *(("device", tarfile.CHRTYPE, ""), ("folder", FOLDER, "")),
    )
    assert len(place(pieces, "results", str(target)).skipped) == 7
    assert tree(precious.parent) == before
    assert precious.stat().st_nlink == 1
    assert sorted(os.listdir(target)) == ["door", "folder", "old"]
    assert [stat.S_IMODE((target / name).stat().st_mode) for name in ("old", "folder")] == [
        0o755
    ] * 2


def test_the_sandbox_does_not_choose_a_files_name_and_a_broken_one_replaces_nothing(tmp_path):
    place(archive((".bashrc", FILE, "")), "out/report", str(tmp_path))
    assert os.listdir(tmp_path) == ["report"]
    write(tmp_path / "report", "good")
    with pytest.raises(Failure, match="one file"):
        place(archive(("report", FILE, ""), (".bashrc", FILE, "")), "report", str(tmp_path))
    with pytest.raises(ArchiveError):
        place(iter([b"".join(archive(("report", FILE, "")))[:512]]), "report", str(tmp_path))
    assert tree(tmp_path) == {"report": ("0o644", b"good")}


def test_a_download_installs_no_git_hook(cli, gateway, box, tmp_path):
    script = "mkdir -p repo/.git/hooks; cd repo; touch kept .git/HEAD .git/config .git/hooks/update"
    gateway.run_in(box, "sh", "-c", script)
    result = cli("sandbox", "download", box, "repo", tmp_path / "repo")
    assert set(tree(tmp_path / "repo")) == {"kept", ".git", ".git/HEAD", ".git/hooks"}
    assert result.returncode == 0 and ".git/hooks/update: git would run it" in result.stderr
