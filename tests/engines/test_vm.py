"""`nacre run --driver vm`. Emulation is slow, so most tests share one machine."""

import contextlib
import errno
import os
import shutil
import signal
import socket
import termios
import threading
import time
from pathlib import Path

import pytest

from nacre._drivers.vm.machine import check
from tests.e2e import test_terminal
from tests.e2e.inside import Processes, descendants, refusal, write
from tests.engines import box
from tests.lab import User
from tests.lab.shell import Shell

pytestmark = pytest.mark.timeout(900)

ORDINARY = 4242
PUBLISHED = 18080


def settings(version):
    return {"NACRE_VM_EMULATE": "1", "NACRE_VM_KERNEL": str(box.kernel(version) / "vmlinuz")}


def in_a_vm(image):
    return "--driver", "vm", "--from", box.archive(image)


def process_named(parent, name):
    paths = (Path(f"/proc/{pid}") for pid in descendants(parent))
    return next(path for path in paths if (path / "comm").read_text().startswith(name))


class Ordinary(User):
    """With a second group, as real users have."""

    def argv(self, *arguments):
        for path in (self.folder, *self.folder.rglob("*")):
            os.lchown(path, ORDINARY, ORDINARY)
        ids = [f"--reuid={ORDINARY}", f"--regid={ORDINARY}", "--groups=100"]
        return ["setpriv", *ids, *super().argv(*arguments)]


@pytest.fixture(scope="module")
def user(lab):
    (folder := box.folder() / "vm").mkdir()
    with contextlib.closing(Ordinary(lab, folder)) as user:
        user.env |= settings("6.12") | {"SSL_CERT_FILE": shutil.copy(lab.ca_file, folder)}
        yield user


@pytest.fixture(scope="module")
def vm(user):
    """A shell in Debian, for an ordinary user."""
    write(user.work / ".env", "private")
    write(user.work / ".git/config", "[core]\n")
    write(user.work / ".git/HEAD", "ref: refs/heads/main\n")
    write(user.folder / "reference/page", "read me")
    write(user.folder / "neighbour", "not granted")
    endpoints = [{"host": "raw.example", "port": 7000}, {"host": "docs.example", "port": 443}]
    policy = {
        "version": 1,
        "filesystem_policy": {
            "include_workdir": True,
            "read_only": ["/usr", "/etc"],
            "read_write": ["/tmp", "/opt"],
            "deny": [".env"],
        },
        "network_policies": {
            "raw": {"binaries": [{"path": "/usr/bin/bash"}], "endpoints": endpoints[:1]},
            "docs": {"binaries": [{"path": "/usr/bin/curl"}], "endpoints": endpoints[1:]},
        },
    }
    flags = [*in_a_vm("debian"), "--policy", user.policy(policy), "--ro", user.folder / "reference"]
    flags += ["--publish", f"{PUBLISHED}:8000"]
    with Shell(user, [*flags, "--cpu", "1", "--memory", "200Mi", "--pids", "30"]) as shell:
        assert "warning" not in shell.run("true")
        yield shell


def test_it_has_another_kernel_no_network_device_and_the_usual_confinement(vm):
    assert vm.run("uname -r").startswith("6.12.")
    assert vm.run("cat /etc/debian_version")[0].isdigit()
    assert vm.run("cut -sd: -f1 /proc/net/dev").split() == ["lo"]
    status = vm.run("grep -E '^(Uid|CapEff|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2")
    assert status.split() == ["1000", "0" * 16, "1", "2"]
    qemu = process_named(vm.process.pid, "qemu")
    assert b"-nic\0none\0" in (qemu / "cmdline").read_bytes()
    assert not (qemu / "root/dev/kvm").exists()


def test_the_work_folder_is_shared_and_the_rest_is_as_the_policy_says(vm, user):
    assert vm.run("echo made > new; cat ../reference/page") == "read me"
    assert (user.work / "new").read_text() == "made\n"
    assert (user.work / "new").stat().st_uid == ORDINARY
    assert vm.run("echo x > /tmp/own; cat /tmp/own") == "x\n"
    for attempt in ("cat .env", "cat ../neighbour", ": > ../reference/page", ": > .git/config"):
        vm.run(attempt)
        assert vm.status, attempt


def test_the_file_policy_does_not_depend_on_the_guests_kernel(vm, user):
    """All that a guest can ask for, virtiofsd does in its own root. Here root does it there."""
    root = process_named(vm.process.pid, "virtiofsd") / "root"
    share = root / "share" if (root / "share").exists() else root  # QEMU's own changes root
    work = share / user.work.relative_to("/")
    (work / ".git/HEAD").open("a").close()
    assert (work / ".env").read_text() == ""
    assert sorted(os.listdir(work.parent)) == ["reference", "work"]
    for path in (work.parent / "reference/page", work / ".git/config", share / "usr/bin/curl"):
        with pytest.raises(OSError) as error:
            path.open("a")
        assert error.value.errno == errno.EROFS, path


def test_the_host_refuses_a_set_id_bit_that_the_guest_allows(vm, user):
    assert vm.run("mkdir /tmp/d d; chmod 2750 /tmp/d; chmod 750 d; stat -c %a /tmp/d") == "2750\n"
    vm.run("chmod 2750 d")
    assert vm.status and (user.work / "d").stat().st_mode & 0o7777 == 0o750


@pytest.mark.parametrize("program", ["qemu", "virtiofsd"])
def test_the_hosts_programs_are_confined_too(vm, user, program):
    process = process_named(vm.process.pid, program)
    status = dict(line.split(":\t") for line in (process / "status").read_text().splitlines())
    assert (int(status["CapPrm"], 16), status["NoNewPrivs"]) == (0, "1")
    assert status["Seccomp"] == "2"
    assert (process / "ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    assert (process / "environ").read_bytes() == b""
    assert not (process / "root" / user.folder.relative_to("/") / "neighbour").exists()


def test_a_stalled_download_blocks_no_other(vm, serve_raw):
    stalled, size = threading.Event(), 1 << 20

    def send(sock):
        if sock.recv(1) == b"a":
            sock.settimeout(3)
            with contextlib.suppress(TimeoutError):
                for _ in range(1000):
                    sock.sendall(bytes(1 << 16))
            return stalled.set()
        sock.sendall(bytes(size))

    serve_raw("raw.example", send, 7000)
    vm.run("exec 3<>/dev/tcp/raw.example/7000; echo -n a >&3")
    assert stalled.wait(300)
    count = vm.run("exec 4<>/dev/tcp/raw.example/7000; echo -n b >&4; wc -c <&4; exec 3<&- 4<&-")
    assert int(count) == size


def test_a_published_port_reaches_a_server_inside(vm):
    listen = 'IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 1)'
    script = f'$s = {listen}; fork and exit; print {{$s->accept}} "hello"'
    assert vm.run(f"perl -MIO::Socket::INET -e '{script}'") == ""
    with socket.create_connection(("127.0.0.1", PUBLISHED), timeout=300) as client:
        assert client.recv(10) == b"hello"


def test_limits_hold(vm):
    assert vm.run("nproc") == "1\n"
    assert int(vm.run("grep MemTotal /proc/meminfo").split()[1]) < 500_000
    for size, status in (("20M", 0), ("220M", 128 + signal.SIGKILL)):
        vm.run(f"dd if=/dev/zero of=/dev/null bs={size} count=1")
        assert vm.status == status
    assert int(vm.run("df -m --output=size /opt").split()[1]) == 200  # the image's layer
    forks = "$n++ while defined($p = fork) and ($p or sleep 5 and exit) and $n < 99; print $n"
    assert 20 < int(vm.run(f"perl -e '{forks}'")) < 30


def test_the_last_output_and_the_status_arrive_and_nothing_is_left(vm):
    with Processes(vm.process) as started:
        output, _ = vm.process.communicate("head -c 3000000 /dev/zero; exit 7\n", timeout=300)
        assert (output.count("\0"), vm.process.returncode) == (3_000_000, 7)
        assert len(started.ids) == 4 and started.running() == []


def test_busybox_on_a_terminal_keeps_its_home_and_leaves_nothing_when_killed(nacre, monkeypatch):
    """As root, on a kernel that needs modules."""
    monkeypatch.setattr(test_terminal, "PATIENCE", 300)
    nacre.env |= settings("6.1")
    screen = test_terminal.Screen(nacre)
    process = screen.start(*nacre.argv(*in_a_vm("busybox"), "--", "sh"))
    screen.until(r"\$ ")
    screen.type("uname -r; stty size; echo kept >~/note; : >file; echo do''ne; sleep 999\r")
    assert "6.1." in (text := screen.until("done")) and "31 97" in text
    termios.tcsetwinsize(screen.master, (20, 50))
    for _ in range(100):
        screen.type("\x03stty size\r")
        if "20 50" in screen.until(r"\n\d+ \d+\r"):
            break
    else:
        pytest.fail("the new size never arrived")
    status = (process_named(process.pid, "qemu") / "status").read_text()
    assert "Uid:\t0" not in status and (nacre.work / "file").stat().st_uid == 0
    with Processes(process) as started:
        process.kill()
        assert len(started.ids) == 4 and started.running(wait=60) == []
    again = nacre.run("--from", box.archive("busybox"), "--", "sh", "-c", "cat ~/note")
    assert again.stdout == "kept\n"


@pytest.mark.parametrize("victim", ["launcher", "qemu"])
def test_nothing_is_left_when_a_part_is_killed_during_the_boot(nacre, victim):
    process = nacre.popen("--driver", "vm", "--", "true", env=settings("6.12"))
    while len(descendants(process.pid)) < 4:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    with Processes(process) as started:
        os.kill(started.ids[0 if victim == "launcher" else 3], signal.SIGKILL)
        assert started.running(wait=60) == []
    assert process.wait(60) == 125 and "Traceback" not in process.stderr.read()


def test_what_cannot_be_had_is_refused(nacre):
    nacre.env |= settings("6.12")
    flags = in_a_vm("busybox")
    assert "not supported" in refusal(nacre, *flags, "--gpu")
    assert "/dev/kmsg in a virtual machine" in refusal(nacre, *flags, "--ro", "/dev/kmsg")
    kernel = Path(shutil.copy(nacre.env["NACRE_VM_KERNEL"], nacre.work))
    assert "could replace" in refusal(nacre, *flags, env={"NACRE_VM_KERNEL": kernel})
    cut = nacre.folder / "cut"
    cut.write_bytes(kernel.read_bytes()[:100_000])
    message = refusal(nacre, *flags, env={"NACRE_VM_KERNEL": cut}, timeout=600)
    assert "the virtual machine did not start" in message


def test_the_check_names_what_will_not_do(tmp_path):
    def failures(kernel):
        found = check({"NACRE_VM_EMULATE": "1", "NACRE_VM_KERNEL": str(kernel)})
        return "".join(text for state, text in found if state != "ok")

    good = box.kernel("6.1") / "vmlinuz"
    assert failures(good) == failures(box.kernel("6.12") / "vmlinuz") == ""
    assert "cannot read the guest kernel" in failures(tmp_path / "absent")
    assert "not an x86-64 Linux kernel" in failures("/bin/sh")
    (old := tmp_path / "old").write_bytes(good.read_bytes().replace(b"6.1.0", b"5.4.0"))
    assert "older than 5.19" in failures(old)
    write(tmp_path / "modules.builtin", "kernel/fs/ext4/ext4.ko\n")
    assert "has no virtio_pci" in failures(shutil.copy(good, tmp_path))
