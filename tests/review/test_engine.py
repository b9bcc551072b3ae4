"""Flags and limits, on a layer written by hand. `tests/e2e/test_review.py` has real overlays."""

import os
import shutil
from pathlib import Path

import pytest

from nacre._review import baseline, scan
from nacre._review.apply import apply
from nacre._review.layer import Layer
from nacre._review.risks import flags
from nacre._review.tree import ReviewError
from nacre._workspace.places import Places


@pytest.fixture
def layer(tmp_path):
    (tmp_path / "work").mkdir()
    places = Places(str(tmp_path / "work"), str(tmp_path), str(tmp_path / "state"))
    with Layer(places) as held:
        yield held


def make(top, entries):
    """Each entry is a file, or `link>target`."""
    for entry in entries.split():
        name, _, target = entry.partition(">")
        path = Path(top, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target) if target else path.write_text(str(top))


def flagged(layer, written, host=""):
    make(layer.work, host)
    layer.begin([])
    make(f"{layer.folder}/upper", written)
    return set(flags(layer, layer.changes()))


RUN = """
.git/hooks/pre-commit .git/config .git/commondir .git/info/attributes .git/modules/m/config
.git/modules/refs/hooks/post-merge .git/rebase-merge/git-rebase-todo sub/.git other/.GIT/config
.gitmodules .husky/pre-push .pre-commit-config.yaml .envrc deep/er/.envrc .vscode/tasks.json
.VSCode/settings.json a.code-workspace .idea/workspace.xml .claude/settings.json .mcp.json
package.json web/package.json .npmrc setup.py pyproject.toml Makefile build.rs .cargo/config.toml
node_modules/x/index.js env/bin/activate env/lib/site-packages/x.py .github/workflows/ci.yml
"""
PLAIN = """
README.md src/main.py src/config src/hooks/use.js docs/HEAD my.envrc package.json.bak .gitignore
.github/CODEOWNERS .git/HEAD .git/index .git/refs/heads/config .git/objects/ab/cd
.git/hooks/update.sample .git/modules/m/index
"""


def test_files_that_the_host_runs_are_flagged_and_others_are_not(layer):
    assert flagged(layer, RUN + PLAIN) == set(RUN.split())


def test_a_planted_repository_is_flagged_under_any_name(layer):
    written = "bare/HEAD bare/config bare/hooks/update bare/notes old/config"

    assert flagged(layer, written, host="old/HEAD") == set(written.split()) - {"bare/notes"}


def test_what_the_hosts_links_and_git_settings_lead_to_is_flagged(layer):
    make(layer.work, ".git/config .git/hooks/pre-push>../../scripts/check .envrc>env.sh")
    Path(layer.work, ".git/config").write_bytes(
        b"[core]\r\n\tHooksPath = tools/hooks\r\n[include]\r\n\tpath = ../shared.cfg\r\n"
    )
    run = "scripts/check env.sh tools/hooks/pre-commit shared.cfg"

    assert flagged(layer, run + " scripts/other tools/other") == set(run.split())


def test_links_are_flagged_by_where_they_will_lead(layer):
    out = "root>/ up>.. d/up>../../x chain>d/top/.. via>hosts/x .vscode>d .github>d .git/refs>../d"
    inside = f"near>d d/top>.. whole>{layer.work}/d loop>loop d/dot>./../near/."

    found = flagged(layer, f"{out} {inside}", host="hosts>/etc")

    assert found == {entry.partition(">")[0] for entry in out.split()}


def test_too_many_changes_are_refused_until_some_are_discarded(layer, monkeypatch):
    monkeypatch.setattr(scan, "MAX_ENTRIES", 4)
    layer.begin([])
    make(f"{layer.folder}/upper", "kept many/1 many/2 many/3")

    with pytest.raises(ReviewError, match="over 4 files, counted as far as many"):
        layer.changes()

    layer.discard(["many/3"])
    assert len(layer.changes()) == 4


def test_too_large_a_work_folder_is_refused(layer, monkeypatch):
    monkeypatch.setattr(baseline, "MAX_FILES", 2)
    make(layer.work, "1 2")
    layer.begin([])
    make(layer.work, "3")

    with pytest.raises(ReviewError, match="too many for --review"):
        layer.begin([])


def test_changes_that_would_not_fit_on_the_disk_are_refused(layer):
    layer.begin([])
    for number in range(shutil.disk_usage(layer.work).total // scan.MAX_FILE_BYTES + 1):
        with open(f"{layer.folder}/upper/{number}", "wb") as sparse:
            sparse.truncate(scan.MAX_FILE_BYTES)

    with pytest.raises(ReviewError, match=r"the disk has [\d,]+ free"):
        apply(layer, accept_flagged=False, overwrite=False)

    assert os.listdir(layer.work) == []
    layer.discard_all()
