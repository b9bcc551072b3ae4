"""What a forked child of pid 1 does to become a confined command."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps each result in an enum, slowly
import ctypes
import fcntl
import os
import resource
import signal
import termios

from nacre._channel.local import Channel
from nacre._channel.message import Message
from nacre._sandbox import privileges, seccomp
from nacre._sandbox.linux import close_from, libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

_CATCHABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}


def needs_leader(request: Message) -> bool:
    """A login shell leads its terminal's session itself, and is never stopped from the keyboard."""
    return "shell" not in request.fields or not request.get("shell", bool)


def _limit(cgroups: list[int], tasks: int) -> None:
    """`tasks`, unless it is 0, is counted for the user in the sandbox's own user namespace."""
    for group in cgroups:
        os.write(group, b"0")
    if tasks:
        inherited = resource.getrlimit(resource.RLIMIT_NPROC)
        soft, hard = (tasks if most < 0 else min(most, tasks) for most in inherited)
        resource.setrlimit(resource.RLIMIT_NPROC, (soft, hard))


def become(
    request: Message,
    stdio: list[int],
    terminal: int | None,
    program: bytes,
    limits: tuple[list[int], int],
    report: Channel,
    prelude: Callable[[], None] | None,
) -> NoReturn:
    """Tell `report` of `confined` (with the listener), then `forked`, and `failed` if need be."""
    step = "setup"
    try:
        _limit(*limits)
        os.setsid()
        if terminal is not None:
            fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        for number, fd in enumerate(stdio):
            os.dup2(fd, number)
        privileges.drop_all()
        report.send("confined", [seccomp.install(program)])
        close_from(3, keep=report.fileno())
        if terminal is not None and needs_leader(request):
            _lead_session(stdio.index(terminal))
        report.send("forked", pid=os.getpid())
        os.chdir(request.get("cwd", str))
        ignored = request.get("ignored_signals", list)
        for number in _CATCHABLE:
            _signal.signal(number, _signal.SIG_IGN if number in ignored else _signal.SIG_DFL)
        _signal.pthread_sigmask(signal.SIG_SETMASK, ())
        if prelude:
            prelude()
        step = "exec"
        _execute(request.strings("argv"), request.get("env", dict))
    except OSError as error:
        report.send("failed", step=step, errno=error.errno, detail=str(error))
    finally:
        os._exit(125)


def _execute(argv: list[str], env: dict[str, str]) -> NoReturn:
    """The C library's `execvp`, so that the search and scripts without `#!` go as in `env`."""
    libc.clearenv()
    for name, value in env.items():
        os.putenv(name, value)
    words = [os.fsencode(word) for word in argv]
    libc.execvp(words[0], (ctypes.c_char_p * (len(words) + 1))(*words, None))
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _lead_session(terminal: int) -> None:
    """Return in a child that is the terminal's foreground job, and stay as its session's leader.

    The kernel ignores Ctrl-Z for a job with no parent in its session. The leader is that parent,
    as confined as the command, and stops or ends just as the command does, for pid 1 to see.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, _CATCHABLE)
    command = os.fork()
    if command == 0:
        os.setpgid(0, 0)
        os.tcsetpgrp(terminal, os.getpid())
        return
    close_from(0, keep=terminal)
    while os.WIFSTOPPED(status := os.waitpid(command, os.WUNTRACED)[1]):
        os.kill(os.getpid(), signal.SIGSTOP)
    if os.WIFSIGNALED(status):
        cause = os.WTERMSIG(status)
        if cause in _CATCHABLE:
            signal.signal(cause, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [cause])
        os.kill(os.getpid(), cause)
    os._exit(os.WEXITSTATUS(status))
