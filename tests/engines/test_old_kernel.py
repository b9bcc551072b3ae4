"""The native driver's own tests, run by an ordinary user on Linux 6.1 (Landlock ABI 2).

The guest is no sandbox: it has no network device, and sees this checkout and the system's folders
read-only. Emulation is slow, so it runs the tests that lean hardest on the kernel.
"""

import compileall
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from nacre._drivers.vm.kernel import find_kernel
from tests.engines import box
from tests.lab import need

CHECKOUT = Path(__file__).parents[2]
TESTS = [f"tests/e2e/test_{name}.py" for name in ("boundary", "files", "process", "connections")]
CHOSEN = """test_boundary.py only_granted policy_file rw_opens state_is_hidden signal opened_by_name
    half_close reset named_port host_alias just_before_the_exit"""

INIT = """#!/busybox sh
/busybox mkdir -p /tools /share /new; /busybox --install -s /tools; PATH=/tools
for pass in 1 2; do for module in /*.ko; do insmod $module 2>/dev/null; done; done
set -e
mount -t virtiofs share /share; mount -t tmpfs -o mode=755 root /new; cd /new
mkdir proc sys dev run; mkdir -m 1777 tmp
mount -t proc proc proc; mount -t sysfs sys sys; mount -t devtmpfs dev dev
mkdir dev/pts dev/shm; mount -t devpts pts dev/pts; ln -s /proc/self/fd dev/fd
for path in {shared}; do mkdir -p .$path; mount --bind /share$path .$path; done
exec switch_root . /usr/bin/env -i PATH=/usr/bin:/bin LANG=C.UTF-8 HOME=/tmp sh -c {job}
"""


def shared_folders():
    wanted = ("/bin", "/sbin", "/lib", "/lib64", "/usr", "/etc", CHECKOUT, sys.prefix)
    return shlex.join(str(path) for path in (*wanted, sys.base_prefix) if Path(path).exists())


def build_initrd(folder, kernel):
    pytest_run = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--color=no", "-v"]
    user = ["setpriv", "--reuid=4242", "--regid=4242", "--clear-groups"]
    pytest_run += ["--assert=plain", "--timeout=600", "-k", " or ".join(CHOSEN.split())]
    command = shlex.join([*user, *pytest_run, *TESTS])
    job = f"uname -r; cd {shlex.quote(str(CHECKOUT))}; {command} </dev/null 2>&1 | cat; sleep 1"
    (root := folder / "root").mkdir()
    (root / "init").write_text(INIT.format(shared=shared_folders(), job=shlex.quote(job)))
    (root / "init").chmod(0o755)
    for file in (need("busybox"), *kernel.modules):
        shutil.copy(file, root)
    subprocess.run("find . | cpio --quiet -oH newc >../initrd", shell=True, cwd=root, check=True)
    return folder / "initrd"


def serve_files(folder, listener):
    (share := folder / "share").mkdir()
    program = shutil.which("virtiofsd", path="/usr/libexec:/usr/lib/qemu")
    script = f"""
        for path in {shared_folders()}; do
            mkdir -p "{share}$path"; mount --bind -o ro "$path" "{share}$path"
        done
        for part in src tests; do mount --bind -o ro {folder}/$part "{share}{CHECKOUT}/$part"; done
        exec {program} --fd={listener} --rlimit-nofile=0 -o source={share},cache=always
    """
    return subprocess.Popen(["unshare", "--mount", "sh", "-ec", script], pass_fds=[listener])


@pytest.mark.timeout(2400)
def test_the_native_driver_holds_on_linux_6_1(tmp_path):
    kernel = find_kernel(str(box.kernel("6.1") / "vmlinuz"))
    for part in ("src", "tests"):  # the guest caches what it reads, and can keep no bytecode
        compileall.compile_dir(shutil.copytree(CHECKOUT / part, tmp_path / part), quiet=1)
    address = str(tmp_path / "fs")
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        files = serve_files(tmp_path, listener.fileno())
    options = f"""
        -accel tcg -machine q35,memory-backend=memory -m 2048 -smp 1
        -object memory-backend-memfd,id=memory,size=2048M,share=on
        -nodefaults -no-user-config -no-reboot -display none -nic none
        -serial file:{tmp_path}/console -kernel {kernel.path}
        -initrd {build_initrd(tmp_path, kernel)}
        -chardev socket,id=files,path={address} -device vhost-user-fs-pci,chardev=files,tag=share
        -append "console=ttyS0 loglevel=0 panic=-1 reboot=t mitigations=off"
    """
    try:
        subprocess.run([need("qemu-system-x86_64"), *shlex.split(options)], check=True)
    finally:
        files.kill()
        files.wait()
    output = (tmp_path / "console").read_text(errors="replace")
    assert re.search(r"(?m)^6\.1\.", output), output
    assert re.search(r"(?m)^=+ \d\d+ passed(, \d skipped)?, \d+ deselected in ", output), output
