"""The launcher: enters new namespaces, forks the monitor, and stays outside to see it end.

Its layout is the native one's, with `machine`. To the gateway, the monitor stands for pid 1.
"""

import os
import select
import signal

from nacre._channel.local import Channel
from nacre._channel.message import Message
from nacre._drivers.native import identity, network
from nacre._drivers.native.process import serve
from nacre._drivers.spec import DriverError
from nacre._drivers.vm import initrd, programs
from nacre._drivers.vm.inside import NAMESPACES
from nacre._drivers.vm.monitor import Monitor
from nacre._drivers.vm.share import Share
from nacre._sandbox.linux import PR_SET_PDEATHSIG, prctl, syscall, write_file


def run(channel: Channel | None = None) -> None:
    serve(_launch, channel)


def _launch(channel: Channel, layout: Message) -> None:
    parent = os.pidfd_open(os.getppid())
    listener = layout.take_fd() if "tokens" in layout.fields else None
    if layout.get("cgroups", int):
        raise DriverError("a virtual machine takes its limits from `machine`, not from cgroups")
    machine, token = Message("machine", layout.get("machine", dict)), os.urandom(32).hex()
    images = (
        initrd.copy_of(machine.get("kernel", str)),
        initrd.build(machine.get("bundles", str), machine.strings("modules"), token),
    )
    share = Share(layout, kvm=not machine.get("emulate", bool) and os.path.exists(programs.KVM))
    notes = identity.enter(share.root, layout.get("uid", int), layout.get("gid", int))
    syscall("unshare", NAMESPACES, about="namespaces")
    share.open_sources()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # we must not end before it has
    if monitor := os.fork():
        channel.close()
        for fd in (*images, *([] if listener is None else [listener])):
            os.close(fd)
        return _outlast(monitor, parent if listener is None else None)
    os.close(parent)
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    network.configure()
    write_file("/proc/sys/user/max_user_namespaces", "0")
    inner = share.enter()
    kvm = not machine.get("emulate", bool) and os.access(programs.KVM, os.R_OK | os.W_OK)
    inner["notes"] = notes if kvm or machine.get("emulate", bool) else [*notes, programs.NO_KVM]
    inner["umask"] = os.umask(0)
    wire, console = programs.start(machine, images, kvm)
    Monitor(channel, listener, wire, console, token).serve(inner)


def _outlast(monitor: int, parent: int | None) -> None:
    """A resident machine ends on SIGTERM. Any other is left to deliver its last output, unless
    its `parent` has ended."""
    process = os.pidfd_open(monitor)
    if parent is None:
        signal.signal(signal.SIGTERM, lambda *_: signal.pidfd_send_signal(process, signal.SIGKILL))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    select.select([process] if parent is None else [process, parent], [], [])
    os.kill(monitor, signal.SIGKILL)
    os.waitpid(monitor, 0)
