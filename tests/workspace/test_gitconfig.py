"""The user's name and email are found as git finds them, and nothing else is copied."""

import subprocess

import pytest

from nacre._workspace.gitconfig import inner_files
from tests.lab import need

WORK = "[user]\nname = At Work\n"
FILES = {
    "plain": {".gitconfig": "[user]\n\tname = Ada Lovelace\n\temail = ada@example.org\n"},
    "case and comments": {".gitconfig": "# a\n[User] Name = Ada ; b\n; name = c\nEMAIL=a@b # d\n"},
    "quotes": {".gitconfig": '[user]\nname = "Ada \\"#1\\" \\\\ L"\r\n'},
    "escapes": {".gitconfig": '[user]\nname = "Ada\\tL\\n[core]"\n'},
    "a continued line": {".gitconfig": "[user]\nname = Ada \\\nLovelace\n"},
    "other sections": {".gitconfig": '[user]\nname = A\n[user "b"]\nname = B\n[x]\nname = C\n'},
    "xdg first": {".config/git/config": WORK + "email = a@b\n", ".gitconfig": "[user]\nname = A\n"},
    "include": {".gitconfig": "[user]\nname = A\n[include]\npath = more\n", "more": WORK},
    "condition holds": {".gitconfig": '[includeIf "gitdir:~/job/"]\npath = ~/more\n', "more": WORK},
    "condition fails": {".gitconfig": '[includeIf "gitdir:~/fun/"]\npath = more\n', "more": WORK},
    "relative": {".gitconfig": '[includeIf "gitdir:./job/"]\npath = more\n', "more": WORK},
    "any case": {".gitconfig": '[includeIf "gitdir/i:JOB/"]\npath = more\n', "more": WORK},
    "none": {},
}


@pytest.mark.parametrize("files", FILES.values(), ids=FILES)
def test_the_identity_inside_is_the_one_that_git_finds_outside(tmp_path, files):
    def git(*arguments):
        env = {"HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}
        command = [need("git"), *arguments]
        return subprocess.run(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE).stdout

    git("init", "-q", "--template=", "job/app")
    (tmp_path / ".config/git").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    inner = inner_files(str(tmp_path), f"{tmp_path}/job/app/.git", {}, [], "/in")
    (tmp_path / "inner").write_text(inner["gitconfig"])
    for key in ("user.name", "user.email"):
        assert git("config", "-f", "inner", key) == git("-C", "job/app", "config", key)


def test_credentials_stay_out_and_a_file_that_includes_itself_is_harmless(tmp_path):
    text = "[include]\npath = .gitconfig\n[user]\nname = Ada\nsigningkey = private-words\n"
    (tmp_path / ".gitconfig").write_text(text + '[url "https://private-words@a/"]\ninsteadOf = a:')
    inner = inner_files(str(tmp_path), "/none", {}, [], "/in")["gitconfig"]
    assert 'name = "Ada"' in inner and "private-words" not in inner
