"""The fence around a command: namespaces, identity, seccomp, Landlock and the network."""

import json
import os
import socket
import stat
from pathlib import Path

import pytest

from nacre._sandbox.linux import MACHINE, numbers
from tests.e2e.inside import (
    WAIT,
    attempts,
    descendants,
    expect,
    python,
    ready,
    sh,
    without_landlock,
    write,
)
from tests.lab import need
from tests.lab.gateway import eventually

CALL = numbers(MACHINE)
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can test root's sandbox")


def with_own_mounts(script, *command):
    """`script`, then `command`, in a mount namespace whose mounts propagate as systemd's do."""
    user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    unshare = (need("unshare"), *user, "--mount", "--propagation", "shared")
    return *unshare, "sh", "-ec", f'{script}; exec "$@"', "sh", *command


def listen(address, kind=socket.SOCK_STREAM):
    sock = socket.socket(socket.AF_UNIX, kind)
    sock.bind(str(address))
    if kind == socket.SOCK_STREAM:
        sock.listen()
    return sock


def dial(address):
    return f"socket.socket(socket.AF_UNIX).connect({str(address)!r})"


def test_the_sandbox_has_namespaces_of_its_own(nacre):
    links = [f"/proc/self/ns/{name}" for name in ("user", "mnt", "pid", "net", "ipc", "uts")]
    inside = sh(nacre, f"readlink {' '.join(links)}").split()
    assert len(inside) == len(links)
    assert not set(inside) & set(map(os.readlink, links))


def test_the_agent_is_not_root_and_can_gain_no_capability(nacre):
    name, *lines = sh(nacre, "id -un; cat /proc/self/status").splitlines()
    status = {key: value.split() for key, _, value in (line.partition(":") for line in lines)}
    assert name == "sandbox"
    assert status["Uid"] == status["Gid"] == ["1000"] * 4
    for capabilities in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"):
        assert int(status[capabilities][0], 16) == 0, capabilities
    assert status["NoNewPrivs"] == ["1"]


def test_the_policy_chooses_the_agents_ids(nacre):
    policy = nacre.policy({"version": 1, "process": {"run_as_user": "1500", "run_as_group": "17"}})
    assert sh(nacre, "id -u; id -g", "--policy", policy).split() == ["1500", "17"]


def test_the_agent_sees_only_its_own_processes(nacre):
    own, *listed = sh(nacre, "echo $$; cd /proc; echo [0-9]*").split()
    assert listed == [own]


def test_the_agent_cannot_end_read_or_starve_pid_1(nacre):
    limit = "__import__('resource').prlimit({}, 7, (9, 9))"
    outcomes = {
        "for number in range(1, 65): os.kill(1, number)": "ok",
        "assert not os.access('/proc/1/mem', os.R_OK)": "ok",
        "os.setpriority(os.PRIO_PROCESS, 1, 19)": "EPERM",
        limit.format(1): "EPERM",
        "socket.gethostbyname('still.example')": "ok",
        limit.format(0): "ok",
    }
    expect(nacre, outcomes)


def test_seccomp_refuses_user_namespaces_and_mounts(nacre):
    new_user, files = 0x10000000, 0x400
    outcomes = {
        f"syscall({CALL['unshare']}, {new_user})": "EPERM",
        f"syscall({CALL['clone']}, {new_user}, 0, 0, 0, 0)": "EPERM",
        f"syscall({CALL['clone3']}, 0, 0)": "ENOSYS",
        f"syscall({CALL['setns']}, -1, 0)": "EPERM",
        f"syscall({CALL['mount']}, 0, 0, 0, 0, 0)": "EPERM",
        f"syscall({CALL['open_tree']}, -1, 0, 0)": "EPERM",
        f"syscall({CALL['unshare']}, {files})": "ok",
    }
    expect(nacre, outcomes)


def test_one_program_cannot_trace_or_rewrite_another(nacre):
    outcomes = {
        f"syscall({CALL['ptrace']}, 0, 0, 0, 0)": "EPERM",
        f"syscall({CALL['process_vm_writev']}, os.getpid(), 0, 0, 0, 0, 0)": "EPERM",
        f"syscall({CALL['pidfd_getfd']}, os.pidfd_open(os.getpid()), 1, 0)": "EPERM",
        "open('/proc/self/mem', 'r+b')": "EROFS",
        "open('/proc/self/maps').read()": "ok",
    }
    expect(nacre, outcomes)


def test_seccomp_refuses_the_kernels_side_doors(nacre):
    outcomes = {
        f"syscall({CALL['io_uring_setup']}, 0, 0)": "ENOSYS",
        f"syscall({CALL['keyctl']}, -1)": "EPERM",
        f"syscall({CALL['perf_event_open']}, 0, 0, 0, 0, 0)": "EPERM",
        f"syscall({CALL['ioctl']}, 1, 0x5412, 0)": "EPERM",  # TIOCSTI
        f"syscall({CALL['ioctl']}, 1, 0x5413, 0)": "ENOTTY",  # TIOCGWINSZ reaches the kernel
    }
    expect(nacre, outcomes)


def test_the_agent_cannot_leave_a_setuid_file_on_the_host(nacre):
    outcomes = {
        "fd = os.open('plain', os.O_CREAT | os.O_WRONLY, 0o644)": "ok",
        "os.chmod('plain', 0o755)": "ok",
        "os.chmod('plain', 0o4755)": "EPERM",
        "os.fchmod(fd, 0o2755)": "EPERM",
        "os.open('created', os.O_CREAT | os.O_WRONLY, 0o4755)": "EPERM",
        "os.open('.', os.O_TMPFILE | os.O_WRONLY, 0o4755)": "EPERM",
        "os.mknod('node', 0o104755)": "EPERM",
        f"syscall({CALL['openat2']}, 0, 0, 0, 0)": "ENOSYS",
    }
    expect(nacre, outcomes)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in nacre.work.iterdir()}
    assert modes == {"plain": 0o755}


def test_only_unix_tcp_udp_and_routing_sockets_can_be_made(nacre):
    outcomes = {
        "socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)": "ok",
        "socket.socket(socket.AF_INET, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)": "ok",
        "socket.socket(socket.AF_INET, socket.SOCK_DGRAM)": "ok",
        "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)": "ok",
        "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15)": "EPROTONOSUPPORT",
        "socket.socket(socket.AF_PACKET, socket.SOCK_RAW)": "EAFNOSUPPORT",
        "socket.socket(socket.AF_INET, socket.SOCK_STREAM, 262)": "EPROTONOSUPPORT",  # MPTCP
        "socket.socket(socket.AF_INET, socket.SOCK_SEQPACKET)": "EPROTONOSUPPORT",  # SCTP
    }
    expect(nacre, outcomes)


def test_names_are_answered_inside_and_never_with_the_real_address(nacre, serve):
    server = serve("docs.example")
    script = "import socket, sys; print(*map(socket.gethostbyname, sys.argv[1:]))"
    names = ("docs.example", "nowhere.example", "DOCS.example", "localhost")
    result = nacre.run("--allow", "docs.example", "--", *python(script, *names))
    known, unknown, again, local = result.stdout.split()
    assert known.startswith("198.18.") and unknown.startswith("198.18.")
    assert known == again != unknown
    assert local == "127.0.0.1"
    assert server.connections == 0


def test_a_query_for_another_name_server_is_answered_inside(nacre, lab):
    address = str(lab.host("resolver.example"))
    query = b"ab\1\0\0\1\0\0\0\0\0\0\6secret\7example\0\0\1\0\1"
    with socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as resolver:
        resolver.bind((address, 53))
        outcomes = {
            f"s = socket.socket(type=socket.SOCK_DGRAM); s.connect(({address!r}, 53))": "ok",
            f"s.send({query!r}); assert s.recv(512)[-4:-2] == bytes([198, 18])": "ok",
        }
        expect(nacre, outcomes)
        with pytest.raises(BlockingIOError):
            resolver.recv(512)


def test_the_network_works_with_no_proxy_variable(nacre, serve):
    server = serve("docs.example")
    script = f"{need('curl')} -fsS -o /dev/null {server.url}; env"
    proxies = dict.fromkeys(("HTTPS_PROXY", "http_proxy"), "http://proxy.example")
    proxies["NO_PROXY"] = "docs.example"
    assert "proxy=" not in sh(nacre, script, "--allow", "docs.example", env=proxies).lower()
    assert len(server.requests) == 1


def test_there_is_no_route_out_even_to_an_allowed_host(nacre, serve_raw):
    server = serve_raw("db.example", lambda sock: sock.sendall(b"hello"), 5000)
    target = (str(server.address), 5000)
    datagram = f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {target})"
    outcomes = {
        datagram: "ENETUNREACH",
        f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {target})": "ENOTSUP",
        f"socket.socket().connect({target})": "EACCES",
        "socket.socket().connect(('db.example', 5001))": "EACCES",
        "assert socket.create_connection(('db.example', 5000)).recv(5) == b'hello'": "ok",
    }
    expect(nacre, outcomes, "--allow", "db.example:5000")
    assert server.connections == 1
    assert json.loads(nacre.bare(*attempts([datagram])).stdout) == {datagram: "ok"}


def test_the_hosts_loopback_and_abstract_sockets_are_out_of_reach(nacre):
    with socket.create_server(("127.0.0.1", 0)) as tcp, listen("\0nacre-test"):
        tries = [f"socket.create_connection({tcp.getsockname()})", dial("\0nacre-test")]
        expect(nacre, dict.fromkeys(tries, "ECONNREFUSED"))
        assert json.loads(nacre.bare(*attempts(tries)).stdout) == dict.fromkeys(tries, "ok")


def test_the_agent_inherits_no_socket_and_no_stray_descriptor(nacre):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"typed\n")
        script = "read line; echo $line; stat -L -c %F /dev/stdin /dev/stdout; ls /proc/$$/fd"
        streams = {"stdin": theirs, "stdout": theirs, "pass_fds": [theirs.fileno()]}
        assert nacre.run("--", "sh", "-c", script, **streams).returncode == 0
        theirs.close()
        assert ours.makefile().read().split() == ["typed", "fifo", "fifo", "0", "1", "2"]


def test_a_host_socket_in_a_shared_folder_is_unreachable(nacre):
    (shared := nacre.folder / "shared").mkdir()
    with listen(nacre.work / "s"), listen(shared / "s"):
        outcomes = {
            dial("s"): "EACCES",
            dial(shared / "s"): "EACCES",
            "own = socket.socket(socket.AF_UNIX); own.bind('own'); own.listen()": "ok",
            dial("own"): "ok",
        }
        expect(nacre, outcomes, "--ro", shared)
        masked = nacre.bare(*without_landlock(*nacre.argv("--", *attempts([dial("s")]))))
        assert json.loads(masked.stdout) == {dial("s"): "EACCES"}


def test_a_host_socket_made_after_the_start_is_unreachable(nacre):
    if tuple(map(int, os.uname().release.split(".")[:2])) < (7, 1):
        pytest.skip("Landlock covers socket files from Linux 7.1")
    tries = [
        dial("stream"),
        "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'', 'dgram')",
    ]
    script = 'echo ready; read line; exec "$@"'
    process = ready(nacre.popen("--", "sh", "-c", script, "sh", *attempts(tries)))
    with listen(nacre.work / "stream"), listen(nacre.work / "dgram", socket.SOCK_DGRAM):
        assert json.loads(process.communicate("\n")[0]) == dict.fromkeys(tries, "EACCES")
        assert json.loads(nacre.bare(*attempts(tries)).stdout) == dict.fromkeys(tries, "ok")


def test_without_landlock_best_effort_says_so_and_the_mounts_hold(nacre):
    shared = write(nacre.folder / "shared/file")
    outcomes = {
        f"open({str(shared)!r})": "ok",
        f"open({str(shared)!r}, 'w')": "EROFS",
        f"open({str(write(nacre.folder / 'unlisted'))!r})": "ENOENT",
        "open('/new', 'w')": "EROFS",
        "open('new', 'w')": "ok",
    }
    result = nacre.bare(
        *without_landlock(*nacre.argv("--ro", shared.parent, "--", *attempts(outcomes)))
    )
    assert json.loads(result.stdout) == outcomes
    assert "warning: Landlock is off" in result.stderr


def test_without_landlock_a_hard_requirement_never_starts_the_command(nacre):
    policy = nacre.policy({"version": 1, "landlock": {"compatibility": "hard_requirement"}})
    command = ("--policy", policy, "--", "touch", "started")
    result = nacre.bare(*without_landlock(*nacre.argv(*command)))
    assert result.returncode == 125
    assert "hard_requirement" in result.stderr and "lsm=" in result.stderr
    assert not (nacre.work / "started").exists()

    assert nacre.run(*command).returncode == 0
    assert (nacre.work / "started").exists()


def test_no_mount_reaches_the_host(nacre):
    write(nacre.work / ".git/config")
    record = "cat /proc/self/mountinfo > ../before"
    process = ready(nacre.start(*with_own_mounts(record, *nacre.argv("--", *WAIT))))
    outside, inside = (
        Path(f"/proc/{pid}/mountinfo").read_text()
        for pid in (process.pid, descendants(process.pid)[-1])
    )
    assert "shared:" in outside
    assert outside == (nacre.folder / "before").read_text()
    assert f"{nacre.work}/.git/config" in inside


@as_root
def test_roots_agent_is_an_unused_user_on_the_host(nacre):
    process = ready(nacre.popen("--", *WAIT, extra_groups=[0]))
    for pid in descendants(process.pid):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        status = {key: value.split() for key, _, value in (line.partition(":") for line in lines)}
        assert min(map(int, status["Uid"] + status["Gid"])) >= 0x70000000
        assert status["Groups"] == []


@as_root
def test_roots_agent_cannot_read_roots_files_in_system_folders(nacre):
    outcomes = {"open('/usr/src/closed')": "EACCES", "open('/usr/src/open')": "ok"}
    script = (
        "mount -t tmpfs -o mode=755 none /usr/src; "
        "touch /usr/src/open /usr/src/closed; chmod 640 /usr/src/closed"
    )
    result = nacre.bare(*with_own_mounts(script, *nacre.argv("--", *attempts(outcomes))))
    assert json.loads(result.stdout) == outcomes


@as_root
@pytest.mark.parametrize("script", ["true", 'mount -t ramfs none "$PWD"; cd "$PWD"'])
def test_roots_launcher_keeps_no_capability(nacre, script):
    process = nacre.start(*with_own_mounts(script, *nacre.argv("--", "sh", "-c", "echo; read _")))
    process.stdout.readline()
    (launcher,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    eventually(lambda: "CapPrm:\t" + "0" * 16 in Path(f"/proc/{launcher}/status").read_text())
    assert "CapPrm:\t" + "0" * 16 not in Path(f"/proc/{process.pid}/status").read_text()


@as_root
def test_where_owners_cannot_be_mapped_root_is_warned_and_etc_stays_closed(nacre):
    script = (
        'mount -t ramfs none "$PWD"; cd "$PWD"; mount -t tmpfs -o mode=755 none /etc/default; '
        "touch /etc/default/open /etc/default/closed; chmod 600 /etc/default/closed"
    )
    outcomes = {
        "open('/etc/default/closed')": "EACCES",
        "open('/etc/default/open')": "ok",
        "open('new', 'w')": "ok",
    }
    result = nacre.bare(*with_own_mounts(script, *nacre.argv("--", *attempts(outcomes))))
    assert json.loads(result.stdout) == outcomes
    assert "warning: cannot give the agent a host user of its own" in result.stderr
