"""Starts virtiofsd and QEMU, each with no capability and under a command's seccomp filter.

So even one that the guest has taken over makes no set-id file, and connects to nothing.
"""

import ctypes
import os
import resource
import signal
import socket
import struct
from collections.abc import Sequence

from nacre._channel.message import Message
from nacre._drivers.vm import initrd
from nacre._drivers.vm.inside import DEFAULT_MEMORY, PORT, SHARE, TAG
from nacre._sandbox import privileges, seccomp
from nacre._sandbox.linux import PR_SET_NO_NEW_PRIVS, prctl, syscall

KVM = "/dev/kvm"
NO_KVM = f"{KVM} cannot be used, so the machine is emulated, many times slower"
_DEFAULT_CORES = 2
_GUESTS_MEMORY = 256 << 20  # for its kernel and pid 1, beside a share of the rest for page tables
_MAX_DESCRIPTORS = 1 << 20  # virtiofsd holds one for each file that the guest has seen

# QEMU's virtiofsd needs these two to confine itself, and is told to keep none of its usual ones.
_CAP_SETPCAP, _CAP_SYS_CHROOT = 8, 18
_USUAL = ("chown", "dac_override", "fowner", "fsetid", "setgid", "setuid", "mknod", "setfcap")
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 47, 2
# It also ends unless `setgroups` succeeds, which an ordinary user's never can.
_SKIP_SETGROUPS = (
    (0x20, 0, 0, 0),  # load the call's number
    (0x15, 0, 1, 116),  # if it is `setgroups`
    (0x06, 0, 0, 0x00050000),  # answer 0 in place of making it
    (0x06, 0, 0, 0x7FFF0000),  # allow any other
)
_SET_MODE_FILTER = 1


def start(machine: Message, images: tuple[int, int], kvm: bool) -> tuple[int, int]:
    """Takes the kernel and the initrd. Gives the wire to the guest, and a pipe of all messages."""
    most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], _MAX_DESCRIPTORS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    console, output = os.pipe()
    ours, wire = socket.socketpair()
    with (
        wire,
        socket.create_server("", family=socket.AF_UNIX) as listener,
        socket.socket(socket.AF_UNIX) as files,
    ):
        files.connect(listener.getsockname())
        known = machine.strings("virtiofsd_options")
        argv = [machine.get("virtiofsd", str), *_virtiofsd(listener.fileno(), known)]
        _spawn(argv, [listener.fileno()], output, "--shared-dir" not in known)
        fds = [*images, wire.fileno(), files.fileno()]
        _spawn([machine.get("qemu", str), *_qemu(machine, kvm, *fds)], fds, output, False)
    for fd in (*images, output):
        os.close(fd)
    return ours.detach(), console


def _virtiofsd(listener: int, known: list[str]) -> list[str]:
    """The guest must see one mount: a Landlock rule is lost under one that is made later."""
    both = [f"--fd={listener}", "--rlimit-nofile=0"]
    if "--shared-dir" in known:  # and not the one that came with QEMU until 8.0
        one_mount = {"--no-announce-submounts"}.intersection(known)
        return [*both, *one_mount, f"--shared-dir={SHARE}", "--sandbox=none", "--log-level=error"]
    dropped = ":".join(f"-{name}" for name in _USUAL)
    return [*both, "-o", f"source={SHARE},sandbox=chroot,log_level=err,modcaps={dropped}"]


def _qemu(machine: Message, kvm: bool, kernel: int, disk: int, wire: int, files: int) -> list[str]:
    memory = machine.get("memory", int) or DEFAULT_MEMORY
    mebibytes = (memory + memory // 32 + _GUESTS_MEMORY) >> 20
    cores = min(-(-machine.get("cpu", int) // 1000) or _DEFAULT_CORES, len(os.sched_getaffinity(0)))
    init, *arguments = initrd.init_command()
    options = ["console=ttyS0 quiet panic=-1 reboot=t", *([] if kvm else ["mitigations=off"])]
    options += [f"rdinit={init}", "--", *(f'"{argument}"' for argument in arguments)]
    settings = [
        ("-accel", "kvm" if kvm else "tcg,tb-size=256"),
        ("-machine", "q35,memory-backend=memory,sata=off,smbus=off,i8042=off"),
        ("-cpu", "max,la57=off"),
        ("-smp", str(cores)),
        ("-m", str(mebibytes)),
        ("-object", f"memory-backend-memfd,id=memory,size={mebibytes}M,share=on"),
        ("-display", "none"),
        ("-nic", "none"),
        ("-serial", "stdio"),
        ("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny"),
        ("-kernel", f"/proc/self/fd/{kernel}"),
        ("-initrd", f"/proc/self/fd/{disk}"),
        ("-append", " ".join(options)),
        ("-chardev", f"socket,id=wire,fd={wire}"),
        ("-device", "virtio-serial-pci,max_ports=2"),
        ("-device", f"virtserialport,chardev=wire,name={PORT}"),
        ("-chardev", f"socket,id=files,fd={files}"),
        ("-device", f"vhost-user-fs-pci,chardev=files,tag={TAG}"),
    ]
    return ["-nodefaults", "-no-user-config", "-no-reboot", *(w for pair in settings for w in pair)]


def _spawn(argv: list[str], fds: Sequence[int], output: int, confines_itself: bool) -> None:
    if os.fork():
        return
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for fd in (1, 2):
            os.dup2(output, fd)
        for name in os.listdir("/proc/self/fd"):
            if int(name) > 2 and os.path.lexists(f"/proc/self/fd/{name}"):
                os.set_inheritable(int(name), int(name) in fds)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        prctl(PR_SET_NO_NEW_PRIVS, 1)
        _lend_capabilities() if confines_itself else privileges.drop_all()
        os.close(seccomp.install(seccomp.assemble()))  # with no listener, a `connect` fails
        os.execve(argv[0], argv, {})
    except OSError as error:
        os.write(2, f"cannot start {argv[0]}: {error}\n".encode())
    finally:
        os._exit(1)


def _lend_capabilities() -> None:
    mask = 1 << _CAP_SETPCAP | 1 << _CAP_SYS_CHROOT
    privileges.capset(mask, inheritable=mask)
    for capability in (_CAP_SETPCAP, _CAP_SYS_CHROOT):
        syscall("prctl", _PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, capability, 0, 0, about="ambient")
    steps = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *s) for s in _SKIP_SETGROUPS))
    program = struct.pack("HP", len(_SKIP_SETGROUPS), ctypes.addressof(steps))
    syscall("seccomp", _SET_MODE_FILTER, 0, program, about="setgroups")
