"""Who is calling: a thread's memory, its sockets, and the programs that started it.

`Callers` needs `CAP_SYS_PTRACE` in the sandbox's user namespace; `unprivileged` does without. With
the capability, `/proc/PID/mem` would not serve: a non-dumpable caller's belongs to root.
"""

import _socket
import ctypes
import hashlib
import os
import struct

from nacre._sandbox.linux import syscall
from nacre._sandbox.notifications import Call

MAX_ANCESTORS = 64
_MAX_REMEMBERED_HASHES = 4096

hashlib.sha256()  # OpenSSL reads its configuration at first use: let that be the host's


class Socket(_socket.socket):
    """A caller's own. Its blocking mode is shared with the caller: never change it."""

    def deliver(self, call: Call) -> None:
        """Have the caller's descriptor be this socket, before its `connect` is answered."""


class Callers:
    privileged = True

    def read_memory(self, thread: int, address: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        local = struct.pack("PN", ctypes.addressof(buffer), size)
        remote = struct.pack("PN", address, size)
        count = syscall("process_vm_readv", thread, local, 1, remote, 1, 0)
        return buffer.raw[:count]

    def open_descriptor(self, thread: int, fd: int) -> int:
        """A descriptor of ours for the same file."""
        return _copy(process_and_parent(thread)[0], fd)

    def make_socket(self, call: Call) -> None:
        """Answer a `socket`, if the filter holds those."""
        call.resume()

    def release(self, call: Call) -> None:
        """The socket in the call's first argument will not be asked for."""

    def take_socket(self, call: Call, process: int) -> Socket:
        """The one that a `connect` is about."""
        copy = _copy(process, call.integer(0))
        try:
            return Socket(fileno=copy)
        except OSError:
            os.close(copy)
            raise


def _copy(process: int, fd: int) -> int:
    pidfd = os.pidfd_open(process)
    try:
        return syscall("pidfd_getfd", pidfd, fd, 0)
    finally:
        os.close(pidfd)


def process_and_parent(thread: int) -> tuple[int, int]:
    with open(f"/proc/{thread}/status", "rb", buffering=0) as file:
        status = file.read(1024)  # the kernel escapes line breaks in the name that comes first
    process, parent = (status.partition(key)[2].split()[0] for key in (b"\nTgid:", b"\nPPid:"))
    return int(process), int(parent)


class Programs:
    """Paths and hashes of running executables. An agent's binary is large, so hashes are kept."""

    def __init__(self, helpers: set[int]) -> None:
        self._helpers = helpers  # Nacre's own processes, whose interpreter must admit nobody
        self._hashes: dict[tuple[int, ...], str] = {}

    def chain(self, thread: int, parent: int) -> list[tuple[str, str]]:
        """(path, SHA-256) of the caller, then of each ancestor. No hash means no evidence."""
        found = [self._program(thread)]
        while parent > 1 and parent not in self._helpers and len(found) <= MAX_ANCESTORS:
            try:
                program = self._program(parent)
                parent = process_and_parent(parent)[1]
            except (FileNotFoundError, ProcessLookupError):
                break  # it has just ended, and is no ancestor any more
            found.append(program)
        return found

    def _program(self, process: int) -> tuple[str, str]:
        link = f"/proc/{process}/exe"
        path = os.readlink(link)
        try:
            with open(link, "rb", buffering=0) as file:
                info = os.fstat(file.fileno())
                if not os.path.samestat(info, os.stat(path)):
                    return path, ""
                key = (info.st_dev, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)
                if key not in self._hashes:
                    if len(self._hashes) >= _MAX_REMEMBERED_HASHES:
                        self._hashes.clear()
                    self._hashes[key] = hashlib.file_digest(file, "sha256").hexdigest()
                return path, self._hashes[key]
        except OSError:  # deleted, replaced, in memory only, or not readable
            return path, ""
