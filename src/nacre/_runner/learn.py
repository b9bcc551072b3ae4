"""`--learn`: the file that a learning run writes, which the agent can neither write nor choose."""

import contextlib
import os
import shlex
import stat
from collections.abc import Iterator

from nacre._authoring.draft_file import blank_policy, policy_text
from nacre._authoring.effective import links
from nacre._authoring.learn import Learner
from nacre._policy.document import read_text
from nacre._prover.subject import effective
from nacre._runner.compose import Composed
from nacre._runner.options import Options
from nacre._runner.output import say, to_stderr, write_all
from nacre._workspace.implicit import WHOLE_IMAGE, writable_folders
from nacre._workspace.paths import WorkspaceError, resolve, resolve_output

_TRUST = (
    "learning: any program may reach any public host, so run only what you trust\n"
    "  files, internal addresses and the request rules for credentials stay as the policy says"
)


class Learning:
    def __init__(self, options: Options, composed: Composed, path: str, fd: int) -> None:
        self._options, self._path, self._fd = options, path, fd
        # Only the default policy brings the toolchains, so a file that replaces it must name them.
        tools = [
            grant
            for grant in composed.policy.paths
            if grant.origin.source.endswith(" on PATH") or grant.origin == WHOLE_IMAGE
        ]
        file, image = options.policy, composed.image
        if file is None and image and image.policy:
            file = image.root + image.policy
        self._base = blank_policy(tools) if file is None else read_text(file)
        subject = effective(composed.policy, composed.profiles)
        self.sink = Learner(subject._replace(links=links(composed.policy)))
        # As an input of the run, the file is read-only inside and its folders are pinned.
        self.composed = composed._replace(policy=self.sink.policy, inputs=[*composed.inputs, path])

    def write(self) -> bool:
        """Whatever became of the command. If the file cannot take the policy, stderr does."""
        options, draft = self._options, self.sink.draft()
        flags = [f"--provider {shlex.quote(name)}" for name in options.providers]
        flags += [f"--allow {shlex.quote(place)}" for place in options.allow]
        flags += [f"--ro {shlex.quote(path)}" for path in options.read_only]
        flags += [f"--rw {shlex.quote(path)}" for path in options.read_write]
        flags += [f"--from {shlex.quote(options.image)}"] if options.image else []
        flags += ["--gpu"] if options.gpu else []
        heading = [
            "Learned from one run. Read it before you use it.",
            *([f"It goes with that run's other flags: {' '.join(flags)}"] if flags else []),
        ]
        text = policy_text(self._base, draft, heading)
        try:
            found = os.fstat(self._fd)
            if found.st_size or not os.path.samestat(found, os.stat(self._path)):
                raise OSError(0, "it was changed during the run")
            try:
                write_all(self._fd, text.encode())
            except OSError:
                os.ftruncate(self._fd, 0)  # half a policy may lack a deny rule
                raise
        except OSError as error:
            say(f"cannot write {self._path}: {error.strerror}; here is the policy")
            to_stderr(text)
            return False
        count = sum(len(rule.endpoints) for rule in draft.rules)
        left_out = "; its last lines say what was left out" if draft.left_out else ""
        say(
            f"wrote {self._path}, with {count} new endpoint{'s' * (count != 1)}{left_out}\n"
            f"  read it, then run with --policy {shlex.quote(self._path)} in place of --learn"
        )
        return True


@contextlib.contextmanager
def learning(path: str, options: Options, composed: Composed) -> Iterator[Learning]:
    """A file that was made here and never written is removed at the end."""
    real = resolve_output("--learn", path, writable_folders(composed.policy, composed.places))
    if options.log is not None and resolve(options.log).real == real:
        raise WorkspaceError(f"--learn {path}: this is the log too\n  name another file")
    made = not os.path.lexists(real)
    try:
        if not made and not _is_spare(os.lstat(real)):
            raise WorkspaceError(
                f"--learn {path}: it exists, and nothing is overwritten\n"
                "  name a new file; to build on a policy, give that with --policy"
            )
        flags = os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK | (os.O_CREAT | os.O_EXCL) * made
        fd = os.open(real, flags, 0o644)
    except OSError as error:
        raise WorkspaceError(f"--learn {path}: {error.strerror}") from None
    try:
        say(_TRUST)
        yield Learning(options, composed, path, fd)
    finally:
        with contextlib.suppress(OSError):
            ours = os.fstat(fd)
            if made and not ours.st_size and os.path.samestat(ours, os.lstat(real)):
                os.unlink(real)
        os.close(fd)


def _is_spare(found: os.stat_result) -> bool:
    """As `mktemp` or a killed run leaves it. Through a second name, an agent could write it."""
    return stat.S_ISREG(found.st_mode) and not found.st_size and found.st_nlink == 1
