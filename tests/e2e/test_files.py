"""The work folder, the home folder, grants, and the files that a run must not change."""

import json
import os
import socket
import sys

import pytest
import yaml

import nacre as package
from tests.e2e.inside import expect, refusal, sh, write

POLICY = "version: 1\n"


def immovable(path):
    """Attempts to change or replace a file, each with the way it must fail."""
    return {
        f"open({path!r}).read()": "ok",
        f"open({path!r}, 'a')": "EROFS",
        f"os.chmod({path!r}, 0o666)": "EROFS",
        f"os.link({path!r}, 'alias')": "EXDEV",
        f"os.unlink({path!r})": "EBUSY",
        f"os.rename({path!r}, {path!r} + '.old')": "EBUSY",
        f"open({path!r} + '.new', 'w'); os.rename({path!r} + '.new', {path!r})": "EBUSY",
    }


def test_the_work_folder_is_at_its_own_path_and_files_stay_the_users(nacre):
    write(nacre.work / "private", "mine\n", 0o600)
    output = sh(nacre, "pwd; cat private; stat -c %U private; mkdir made; touch made/file")
    assert output.split() == [str(nacre.work), "mine", "sandbox"]
    for path in (nacre.work / "made", nacre.work / "made/file"):
        assert (path.stat().st_uid, path.stat().st_gid) == (os.geteuid(), os.getegid())


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can work in another user's folder")
def test_what_roots_agent_makes_belongs_to_the_folders_owner(nacre):
    os.chown(nacre.work, 4321, 4322)
    sh(nacre, "touch made")
    info = (nacre.work / "made").stat()
    assert (info.st_uid, info.st_gid) == (4321, 4322)


def test_workdir_replaces_the_current_folder(nacre):
    other = write(nacre.home / "projects/a b:é/file").parent
    output = sh(nacre, f"pwd; ls; test ! -e {nacre.work}", "--workdir", other)
    assert output == f"{other}\nfile\n"
    assert "is not a folder" in refusal(nacre, "--workdir", other / "file")


def test_names_and_arguments_need_not_be_utf_8(nacre):
    (folder := nacre.work / os.fsdecode(b"caf\xe9")).mkdir()
    result = nacre.run("--", "sh", "-c", 'pwd; echo "$0"', folder.name, cwd=folder, text=False)
    assert result.stdout == bytes(folder) + b"\ncaf\xe9\n"
    assert "caf" in refusal(nacre, "--ro", folder)
    assert nacre.run("--print-policy", cwd=folder, text=False).returncode == 0


def test_only_granted_paths_exist_and_the_systems_are_read_only(nacre):
    own = f"/tmp/nacre-test-{os.urandom(8).hex()}"
    outcomes = {
        f"open({str(write(nacre.folder / 'beside'))!r})": "ENOENT",
        "os.stat('/run')": "ENOENT",
        "os.stat('/sys')": "ENOENT",
        "assert os.listdir('/var/log') == os.listdir('/dev/shm') == []": "ok",
        "open('/etc/shadow')": "EACCES",
        "open('/etc/passwd')": "ok",
        "assert os.statvfs('/usr').f_flag & os.statvfs('/etc').f_flag & os.ST_RDONLY": "ok",
        f"open({own!r}, 'w')": "ok",
    }
    expect(nacre, outcomes)
    assert not os.path.exists(own)


def test_the_policy_file_cannot_be_changed_or_replaced(nacre):
    policy = write(nacre.work / "conf/agent/policy.yaml", POLICY)
    outcomes = immovable("conf/agent/policy.yaml") | {
        "os.rename('conf/agent', 'conf/other')": "EBUSY",
        "os.rename('conf', 'other')": "EBUSY",
        "open('note', 'w'); os.rename('note', 'conf/agent/note')": "ok",
    }
    expect(nacre, outcomes, "--policy", "conf/agent/policy.yaml")
    assert policy.read_text() == POLICY


def test_a_link_to_the_policy_file_cannot_be_pointed_elsewhere(nacre):
    write(nacre.work / "real.yaml", POLICY)
    (nacre.work / "policy.yaml").symlink_to("real.yaml")
    outcomes = immovable("real.yaml") | {
        "os.unlink('policy.yaml')": "EBUSY",
        "os.symlink('x', 'link'); os.rename('link', 'policy.yaml')": "EBUSY",
    }
    expect(nacre, outcomes, "--policy", "policy.yaml")


def test_the_log_cannot_be_changed_or_replaced(nacre):
    (nacre.work / "logs").mkdir()
    outcomes = immovable("logs/events.jsonl") | {
        "os.rename('logs', 'other')": "EBUSY",
        "socket.socket().connect(('denied.example', 443))": "EACCES",
    }
    expect(nacre, outcomes, "--log", "logs/events.jsonl")
    lines = (nacre.work / "logs/events.jsonl").read_text().splitlines()
    assert [json.loads(line)["action"] for line in lines] == ["Denied"]


def test_naming_the_policy_or_the_log_as_writable_lifts_nothing(nacre):
    write(nacre.work / "policy.yaml", POLICY)
    write(nacre.work / "log")
    flags = ("--policy", "policy.yaml", "--log", "log", "--rw", "policy.yaml", "--rw", "log")
    expect(nacre, immovable("policy.yaml") | immovable("log"), *flags)


def test_the_log_is_never_written_through_an_agents_link(nacre):
    target = write(nacre.home / ".profile")
    (nacre.work / "log").symlink_to(target)
    assert "a link that an agent could have written" in refusal(nacre, "--log", "log")
    assert sh(nacre, "echo started", "--log", target) == "started\n"


def test_a_path_that_cannot_be_used_is_refused_with_the_true_cause(nacre):
    (nacre.work / "loop").symlink_to("loop")
    assert "in a circle" in refusal(nacre, "--log", "loop")
    assert "Too many levels" in refusal(nacre, "--ro", "loop")
    if os.geteuid():
        (closed := nacre.work / "closed").mkdir(0)
        assert "Permission denied" in refusal(nacre, "--ro", "closed/in")
        assert "may not enter" in refusal(nacre, "--workdir", "closed")
        closed.chmod(0o700)
        assert sh(nacre, "echo started", "--workdir", "closed") == "started\n"


def test_nacres_own_code_is_read_only_even_in_the_work_folder(nacre, pytestconfig):
    checkout = pytestconfig.rootpath
    if not package.__file__.startswith(f"{checkout}/src/"):
        pytest.skip("Nacre does not run from this checkout's source")
    listed = nacre.run("--workdir", checkout, "--print-policy").stdout
    assert f"# read-only all the same: {checkout}/src\n" in listed
    assert f"# read-only all the same: {checkout}/tests\n" not in listed
    assert not sys.prefix.startswith(f"{checkout}/") or f"the same: {sys.prefix}\n" in listed


@pytest.mark.parametrize("folder", ["/", "home", "."], ids=["root", "home", "above the home"])
def test_a_broad_work_folder_needs_the_flag(nacre, folder):
    flags = ("--workdir", nacre.folder / folder, "--print-policy")
    assert "--allow-broad-workdir" in refusal(nacre, *flags)
    assert nacre.run("--allow-broad-workdir", *flags).returncode == 0


def test_nacres_state_is_hidden_even_when_the_whole_home_is_shared(nacre):
    write(nacre.home / "notes")
    outcomes = {
        "open('notes', 'w')": "ok",
        "os.listdir('.local/state/nacre')": "EACCES",
        "os.rename('.local/state/nacre', '.local/state/old')": "EBUSY",
        "os.rename('.local', 'old')": "EBUSY",
    }
    expect(nacre, outcomes, "--allow-broad-workdir", "--fresh", cwd=nacre.home)


def test_nacres_state_cannot_be_granted_or_seen_through_a_grant(nacre):
    write(nacre.home / ".local/state/other")
    outcomes = {
        f"open('{nacre.home}/.local/state/other')": "ok",
        f"os.listdir('{nacre.home}/.local/state/nacre')": "EACCES",
    }
    expect(nacre, outcomes, "--fresh", "--ro", "~/.local")
    assert "cannot be granted" in refusal(nacre, "--ro", "~/.local/state/nacre")


def test_the_home_is_private_and_kept_for_each_work_folder_unless_fresh(nacre):
    write(nacre.home / "users-own")
    (other := nacre.folder / "other/work").mkdir(parents=True)
    assert sh(nacre, "ls -A ~; touch ~/kept") == ""
    assert sh(nacre, "ls -A ~; touch ~/lost", "--fresh") == ""
    assert sh(nacre, "ls -A ~", cwd=other) == ""
    assert sh(nacre, "ls -A ~") == "kept\n"
    assert sorted(os.listdir(nacre.home)) == [".local", "users-own"]
    assert (nacre.home / ".local/state/nacre").stat().st_mode & 0o077 == 0


def test_what_a_run_leaves_in_its_home_cannot_redirect_or_block_the_next(nacre):
    work = write(nacre.home / "projects/app/file", "work\n").parent
    data = write(nacre.home / "data/sets/file", "data\n").parent
    sh(nacre, f"ln -s {work} ~/data; mv ~/projects ~/moved; touch ~/projects; chmod 0 ~", cwd=work)
    assert sh(nacre, "cat file ~/data/sets/file", "--ro", data, cwd=work) == "work\ndata\n"
    assert os.listdir(work) == ["file"]


def test_a_user_without_a_home_folder_gets_one_inside(nacre):
    output = sh(nacre, "touch ~/file; echo ~", "--fresh", env={"HOME": nacre.folder / "absent"})
    assert output == "/home/sandbox\n"


def test_ro_and_rw_grant_a_path_for_one_run(nacre):
    read, written = write(nacre.home / "read/file"), write(nacre.folder / "written/file")
    outcomes = {
        f"open('{read}')": "ok",
        f"open('{read}', 'w')": "EROFS",
        f"open('{written}', 'w').write('changed')": "ok",
    }
    expect(nacre, outcomes, "--ro", "~/read", "--rw", "../written")
    assert written.read_text() == "changed"
    expect(nacre, {f"open('{read}')": "ENOENT", f"open('{written}')": "ENOENT"})


def test_a_granted_file_brings_none_of_its_neighbours(nacre):
    granted = write(nacre.folder / "data/granted", "content\n")
    write(nacre.folder / "data/neighbour")
    assert sh(nacre, f"ls ../data; cat {granted}", "--ro", granted) == "granted\ncontent\n"


def test_rw_opens_one_part_of_a_read_only_folder(nacre):
    write(nacre.folder / "data/out/file")
    outcomes = {"open('../data/out/new', 'w')": "ok", "open('../data/new', 'w')": "EROFS"}
    expect(nacre, outcomes, "--rw", "../data/out", "--ro", "../data")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--ro", "part"), "is in a writable folder"),
        (("--ro", "."), "is in a writable folder"),
        (("--ro", "../data", "--rw", "../data"), "is in a writable folder"),
        (("--rw", "absent"), "no such file or folder"),
        (("--rw", "link/.."), "comes after a link"),
        (("--rw", "/"), "cannot be writable"),
        (("--ro", "../socket"), "socket or disk"),
    ],
)
def test_a_grant_that_cannot_mean_what_it_says_is_refused(nacre, flags, message):
    (nacre.work / "part").mkdir()
    (nacre.folder / "data").mkdir()
    (nacre.work / "link").symlink_to("../data")
    with socket.socket(socket.AF_UNIX) as sock:
        sock.bind(str(nacre.folder / "socket"))
    assert message in refusal(nacre, *flags, "--print-policy")


def test_granting_one_of_the_sandboxes_own_folders_draws_a_warning(nacre):
    warnings = nacre.run("--rw", "/tmp", "--ro", "~", "--print-policy").stderr
    assert "--rw /tmp: /tmp is the sandbox's own" in warnings
    assert f"--ro ~: {nacre.home} is the sandbox's own" in warnings


@pytest.mark.parametrize("flag", ["--ro", "--rw"])
def test_a_link_that_the_agent_could_have_written_is_refused_as_a_grant(nacre, flag):
    keys = write(nacre.home / ".ssh/key", "made up\n").parent
    (nacre.work / "cache").symlink_to(keys)
    (nacre.folder / "users-link").symlink_to(keys)
    assert "a link that an agent could have written" in refusal(nacre, flag, "cache")
    assert sh(nacre, "cat ../users-link/key", flag, "../users-link") == "made up\n"


def test_a_policy_can_leave_the_work_folder_out(nacre):
    policy = nacre.policy({"version": 1, "filesystem_policy": {"include_workdir": False}})
    result = expect(nacre, {f"os.stat('{nacre.work}')": "ENOENT"}, "--policy", policy)
    assert "does not grant the work folder" in result.stderr


def test_print_policy_gives_each_grant_its_origin_and_runs_nothing(nacre):
    read, written = (write(nacre.folder / name) for name in ("read", "written"))
    write(
        nacre.work / "policy.yaml",
        "version: 1\nfilesystem_policy:\n  include_workdir: true\n  read_only: [/usr]\n",
    )
    flags = ("--policy", "policy.yaml", "--ro", read, "--rw", written, "--provider", "github")
    result = nacre.run(*flags, "--allow", "a.example:80", "--print-policy", "--", "touch", "ran")
    assert (result.returncode, result.stderr) == (0, "")
    for line in (
        "- /usr  # policy.yaml:4",
        "- /etc  # baseline",
        f"- {read}  # --ro {read}",
        f"- {written}  # --rw {written}",
        f"- {nacre.work}  # work folder",
        "- host: a.example  # --allow a.example:80",
        "- host: api.github.com  # ",
        f"# read-only all the same: {nacre.work}/policy.yaml",
    ):
        assert line in result.stdout
    assert str(written) in yaml.safe_load(result.stdout)["filesystem_policy"]["read_write"]
    hidden = [line.split(": ")[1] for line in result.stdout.splitlines() if "# hidden" in line]
    assert "/etc/shadow" in hidden and all(map(os.path.lexists, hidden))
    assert os.listdir(nacre.work) == ["policy.yaml"] and os.listdir(nacre.home) == []
