"""An apply that is killed, or fails, at any point can be run again with nothing lost."""

import itertools
import os
import resource
import shutil
import signal
import sys

from nacre._review.apply import apply
from nacre._review.layer import Layer
from tests.e2e.inside import write
from tests.e2e.reviewing import agent, changes, contents, layer, listed, places, plant, refused

SCRIPT = """
echo 2 | tee -a edited closed/file; mv old new; mkdir -m 750 made; ln -s ../new made/link
rm -r was-folder was-file; echo 1 > was-folder; mkdir was-file; echo 1 > was-file/in
"""
_WRITES = "os.rename os.remove os.rmdir os.mkdir os.chmod os.symlink os.setxattr os.removexattr"


def project(work):
    plant(work, "edited", "old", "closed/file", "was-folder/x", "was-file")
    (work / "closed").chmod(0o555)


def apply_all(nacre):
    with Layer(places(nacre)) as held:
        apply(held, accept_flagged=False, overwrite=False)


def killed_at(nacre, step):
    """Apply in a child that gets SIGKILL just before its `step`th write. False if it finished."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    counter = itertools.count()

    def hook(event, _arguments):
        if event in _WRITES.split() and next(counter) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(hook)
        apply_all(nacre)
        os._exit(0)
    finally:
        os._exit(1)


def test_a_kill_before_any_write_loses_nothing(nacre):
    project(nacre.work)
    before = contents(nacre.work)
    agent(nacre, SCRIPT)
    nacre.bare("cp", "-a", layer(nacre) / "upper", saved := nacre.folder / "saved")
    apply_all(nacre)
    after, halfway = contents(nacre.work), 0

    for step in itertools.count():
        (nacre.work / "closed").chmod(0o755)
        shutil.rmtree(nacre.work)
        project(nacre.work)
        with Layer(places(nacre)) as held:
            held.begin([])
        assert nacre.bare("cp", "-aT", saved, layer(nacre) / "upper").returncode == 0
        if not killed_at(nacre, step):
            break
        now = contents(nacre.work)
        halfway += now not in (before, after)
        for path in ("edited", "closed/file"):
            assert now[path] in (before[path], after[path])
        assert "old" in now or now["new"] == after["new"]

        apply_all(nacre)

        assert contents(nacre.work) == after, step
        assert not layer(nacre).exists()
    assert halfway > 15


def test_a_discard_after_a_kill_leaves_no_spare_file(nacre):
    for step in itertools.count():
        agent(nacre, "echo 1 > file") if not layer(nacre).exists() else None
        assert killed_at(nacre, step)
        if os.listdir(nacre.work):
            break
    assert os.listdir(nacre.work)[0].startswith(".nacre-")

    changes(nacre, "discard")

    assert os.listdir(nacre.work) == []


def test_a_failed_write_keeps_the_rest_and_a_later_edit_is_respected(nacre):
    plant(nacre.work, "a", "b")
    agent(nacre, "echo 1 > a; seq 100000 > b; echo 3 > c")

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    result = nacre.cli("changes", "apply", preexec_fn=small_files)

    assert result.returncode == 1 and "cannot apply b: File too large" in result.stderr
    assert {path: text for path, (_, text) in contents(nacre.work).items()} == {
        "a": b"1\n",
        "b": b"b\n",
    }
    assert listed(nacre) == ["modified b", "added c"]
    write(nacre.work / "c", "user\n")
    assert "c  (created meanwhile)" in refused(nacre, "apply")
    changes(nacre, "discard", "c")
    changes(nacre, "apply")
    assert (nacre.work / "b").read_text().endswith("\n100000\n")
