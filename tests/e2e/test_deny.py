"""`filesystem_policy.deny`."""

import os

import pytest

from nacre._policy.model import Origin, PathGrant
from nacre._workspace import deny
from nacre._workspace.paths import WorkspaceError
from nacre._workspace.view import Mount, View
from tests.e2e.inside import expect, ready, refusal, sh
from tests.e2e.reviewing import agent, changes, contents, listed, plant

both_ways = pytest.mark.parametrize("mode", [(), ("--review",)], ids=["shared", "review"])


def denying(nacre, *patterns):
    files = {"include_workdir": True, "deny": list(map(str, patterns))}
    return "--policy", nacre.policy({"version": 1, "filesystem_policy": files})


def readable(nacre, paths, *flags):
    """Those of the planted files whose content the agent gets."""
    script = 'for path; do cat "$path" >/dev/null 2>&1 && echo "$path"; done; true'
    result = nacre.run(*flags, "--", "sh", "-c", script, "sh", *paths)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@both_ways
def test_matching_files_are_hidden_and_nothing_is_left_behind(nacre, mode):
    hidden = [".env", "a/b/.env", "x.pem", "a/.y.pem", "conf/key", "secrets/a/b", "all/c"]
    hidden += ["m/1/token", "n/token", "n/1/2/token", "odd [1]", "top", "a/cache/x"]
    shown = [".env.example", "a/b/env", "a/conf/key", "m/token", "m/1/2/token", "a/top", "pem"]
    plant(nacre.work, *hidden, *shown)
    before = contents(nacre.work)
    patterns = [".env", "*.pem", "conf/key", f"{nacre.work}/secrets", "all/**", "m/*/token"]
    patterns += ["n/**/token", "odd [1]", "./top", "cache", "missing", "not/there"]

    assert readable(nacre, hidden + shown, *mode, *denying(nacre, *patterns)) == shown

    assert contents(nacre.work) == before and listed(nacre) == []
    assert readable(nacre, hidden, *mode) == hidden


@both_ways
def test_a_hidden_file_cannot_be_changed_or_moved_into_view(nacre, mode):
    plant(nacre.work, "a/b/key", "vault/key", "free/file")
    before = contents(nacre.work)
    outcomes = {
        "open('a/b/key')": "EACCES",
        "open('a/b/key', 'a')": "EACCES",
        "os.chmod('a/b/key', 0o644)": "EROFS",
        "os.unlink('a/b/key')": "EBUSY",
        "os.link('a/b/key', 'other')": "EXDEV",
        "os.rename('a/b/key', 'other')": "EBUSY",
        "os.rename('free/file', 'a/b/key')": "EBUSY",
        "os.rename('a/b', 'a/c')": "EBUSY",
        "os.rename('a', 'c')": "EBUSY",
        "os.listdir('vault')": "EACCES",
        "os.rename('vault', 'open')": "EBUSY",
        "os.rename('free/file', 'a/b/file'); os.rename('a/b/file', 'free/file')": "ok",
    }

    expect(nacre, outcomes, *mode, *denying(nacre, "a/b/key", "vault"))

    assert contents(nacre.work) == before


def test_files_in_other_grants_and_in_the_kept_home_are_hidden(nacre):
    data = nacre.folder / "data"
    plant(data, "a/x.key", "a/x.txt"), plant(nacre.home, ".aws/config", ".env")
    (nacre.folder / "alias").symlink_to(data)
    paths = [data / "a/x.key", data / "a/x.txt", *(nacre.home / n for n in (".aws/config", "own"))]
    paths = [*map(str, paths), "/etc/passwd"]
    grants = ("--ro", data, "--ro", nacre.home / ".aws/config")
    sh(nacre, "touch ~/own")
    policy = denying(nacre, f"{nacre.folder}/alias/**/*.key", f"{nacre.home}/.aw*", paths[3])

    assert readable(nacre, paths, *grants, *policy) == [paths[1], paths[4]]
    assert readable(nacre, paths, *grants) == paths


def test_a_link_that_matches_hides_what_it_leads_to_for_good(nacre):
    plant(nacre.work, "real/values", "kept/key")
    (nacre.work / ".env").symlink_to("step")
    (nacre.work / "step").symlink_to("real/values")
    (nacre.work / "conf").symlink_to("kept")
    (nacre.work / "real/.env").symlink_to("/dev/null")
    outcomes = {
        "open('real/values')": "EACCES",
        "open('kept/key')": "EACCES",
        **{f"os.unlink('{link}')": "EBUSY" for link in (".env", "step", "conf")},
        "os.rename('real', 'moved')": "EBUSY",
        "open('/dev/null', 'w')": "ok",
    }

    expect(nacre, outcomes, *denying(nacre, ".env", "conf/key"))


@pytest.mark.parametrize("pattern", [".env", "sub/.env"])
@pytest.mark.parametrize("mode", ["0", "100", "400"])
def test_closing_a_folder_does_not_uncover_its_file_in_the_next_run(nacre, pattern, mode):
    plant(nacre.work, "sub/.env")
    policy = denying(nacre, pattern)
    sh(nacre, f"chmod {mode} sub", *policy)

    result = nacre.run(*policy, "--", "sh", "-c", "chmod 700 sub; cat sub/.env")

    assert result.stdout == ""
    assert {125: "sub cannot be searched", 1: "Permission denied"}[
        result.returncode
    ] in result.stderr
    (nacre.work / "sub").chmod(0o700)


def test_a_match_too_deep_to_name_is_refused(nacre):
    sh(nacre, "for n in $(seq 25); do d=$(printf %0200d $n); mkdir $d; cd -P $d; done; touch .env")

    assert "cannot be searched" in refusal(nacre, *denying(nacre, ".env"))
    nacre.bare("sh", "-c", "rm -r 0*")


def test_a_match_that_waits_in_the_layer_is_hidden_too(nacre):
    plant(nacre.work, "old/.env")
    agent(nacre, "mkdir new; echo 1 > new/.env; rm -r old; chmod 0 new")

    assert readable(nacre, ["new/.env"], "--review", *denying(nacre, ".env")) == []

    assert readable(nacre, ["new/.env"], "--review") == ["new/.env"]
    changes(nacre, "apply")
    assert os.listdir(nacre.work) == ["new"]


def test_nacres_own_state_is_not_searched(nacre):
    agent(nacre, "touch .env")  # leaves an overlay's closed scratch folder in the state
    plant(nacre.home, ".env", "other")
    flags = ("--workdir", nacre.home, "--allow-broad-workdir", *denying(nacre, ".env"))

    assert readable(nacre, [".env", "other"], *flags) == ["other"]


def test_what_is_not_covered_is_said(nacre):
    plant(nacre.work, ".env", "saved")
    (nacre.work / "alias").hardlink_to(nacre.work / ".env")
    script = "echo ready; read line; cat .env alias"
    run = ready(nacre.popen(*denying(nacre, ".env"), "--", "sh", "-c", script))

    (nacre.work / "saved").rename(nacre.work / ".env")
    output, errors = run.communicate("\n")

    assert output == "saved\n.env\n"
    assert ".env is hidden, but has a hard link" in errors
    assert ".env was replaced on the host, and so no longer hidden" in errors


def test_what_cannot_be_hidden_is_refused(nacre):
    assert "holds the work folder" in refusal(nacre, *denying(nacre, nacre.folder))
    assert "/proc is not supported" in refusal(nacre, *denying(nacre, "/proc/cpuinfo"))
    for number in range(deny.MAX_HIDDEN):
        plant(nacre.work, f"{number % 50}/{number}.key")
    policy = denying(nacre, "*.key")
    assert readable(nacre, ["0/0.key", "49/999.key"], *policy) == []
    plant(nacre.work, "one-more.key")
    assert "over 1000 files match" in refusal(nacre, *policy)


def test_the_search_is_bounded_and_goes_no_deeper_than_the_pattern(nacre, monkeypatch):
    monkeypatch.setattr(deny, "MAX_SEARCHED", 3)
    plant(nacre.work, "a.key", "big/1", "big/2")
    work = str(nacre.work)
    view = View((Mount("user", work, work, True),), "/home/x", (work,))

    def denied(pattern):
        return deny.hide_denied(view, [PathGrant(pattern, False, Origin("p"))], work, {}, []).denied

    assert denied("./*.key") == (f"{work}/a.key",)
    with pytest.raises(WorkspaceError, match="over 3 files to search"):
        denied("*.key")


def test_print_policy_lists_what_is_hidden(nacre):
    plant(nacre.work, "a/.env")

    result = nacre.run(*denying(nacre, ".env"), "--print-policy")

    assert f"# hidden all the same: {nacre.work}/a/.env\n" in result.stdout


def test_a_pattern_anchored_as_git_would_draws_a_warning(nacre):
    plant(nacre.work, ".env")
    assert "write ./.env" in nacre.run(*denying(nacre, "/.env"), "--", "true").stderr
    assert nacre.run(*denying(nacre, "./.env"), "--", "true").stderr == ""


def test_a_read_only_path_in_a_writable_one_draws_a_warning(nacre):
    def said(include_workdir):
        files = {"include_workdir": include_workdir, "read_only": [f"{nacre.work}/part"]}
        policy = nacre.policy({"version": 1, "filesystem_policy": files})
        return nacre.run("--policy", policy, "--", "true").stderr

    plant(nacre.work, "part/file")
    assert "writable all the same" in said(True)
    assert "writable all the same" not in said(False)
