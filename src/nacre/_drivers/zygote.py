"""A process that has loaded one module, and forks a child to `run` it for each stream it is sent.

It holds no secret and has no environment, since every child inherits its memory. It ends with its
channel, and its children go on.
"""

import gc
import importlib
import os
import signal

from nacre._channel.local import Channel
from nacre._channel.message import ChannelError
from nacre._drivers import heap
from nacre._drivers.native.process import CHANNEL_FD
from nacre._sandbox.linux import PR_SET_CHILD_SUBREAPER, close_from, prctl


def main(modules: list[str]) -> None:
    """The first module has `run`. Any others are those that it would import later."""
    close_from(CHANNEL_FD + 1)
    os.chdir("/")
    os.umask(0o022)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that the kernel reaps them
    prctl(PR_SET_CHILD_SUBREAPER, 1)  # and their orphans
    signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGUSR1])  # until a child can take it
    gc.disable()
    first, *_ = [importlib.import_module(name) for name in modules]
    heap.settle()
    channel = Channel(CHANNEL_FD)
    while True:
        try:
            stream = channel.receive().take_fd()
        except ChannelError:
            os._exit(0)
        try:
            child = os.fork()
        except OSError:
            child = -1  # the stream closes unanswered
        if child == 0:
            try:
                channel.close()
                first.run(_become_child(stream))
            finally:
                os._exit(0)
        os.close(stream)


def _become_child(stream: int) -> Channel:
    gc.enable()
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(stream, CHANNEL_FD, inheritable=False)
    os.close(stream)
    channel = Channel(CHANNEL_FD)
    channel.send("born", [itself := os.pidfd_open(os.getpid())], pid=os.getpid())
    os.close(itself)
    return channel
