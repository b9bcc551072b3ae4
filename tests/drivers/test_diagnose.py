"""Hosts that this machine is not: each refusal names its cause and one fix."""

import errno

import pytest

from nacre._drivers.native.diagnose import apparmor_profile, check_host, explain
from nacre._drivers.spec import DriverError

UBUNTU = {"kernel/apparmor_restrict_unprivileged_userns": "1"}


@pytest.mark.parametrize(
    ("release", "machine", "settings", "message"),
    [
        ("5.15.0-91-generic", "x86_64", {}, "upgrade to Linux 5.19"),
        ("5.9", "aarch64", {}, "too old"),
        ("6.8.0", "riscv64", {}, "use x86-64 or arm64"),
        ("6.8.0", "x86_64", {"kernel/yama/ptrace_scope": "3"}, "set it to 2 or lower"),
    ],
)
def test_a_host_where_a_sandbox_would_not_work_is_refused(release, machine, settings, message):
    check_host("5.19.0", "aarch64", {"kernel/yama/ptrace_scope": "2"}.get)
    with pytest.raises(DriverError, match=message):
        check_host(release, machine, settings.get)


@pytest.mark.parametrize(
    ("detail", "settings", "fix"),
    [
        ("/proc/self/setgroups: Permission denied", UBUNTU, "apparmor_parser -r"),
        ("/proc/self/uid_map: Operation not permitted", UBUNTU, "apparmor_parser -r"),
        ("unshare(namespaces): Operation not permitted", UBUNTU, "apparmor_parser -r"),
        ("unshare(user namespace): no", {"kernel/unprivileged_userns_clone": "0"}, "clone=1"),
        ("unshare(user namespace): no", {}, "seccomp=unconfined"),
    ],
)
def test_a_refused_namespace_is_explained_by_the_setting_that_forbids_it(detail, settings, fix):
    failure, _cause, advice = str(explain(errno.EPERM, detail, settings.get)).split("\n")
    assert failure.endswith(detail)
    assert fix in advice


def test_another_failure_is_not_blamed_on_a_setting():
    error = explain(errno.EACCES, "openat2(/data): Permission denied", UBUNTU.get)
    assert str(error) == "cannot build the sandbox: openat2(/data): Permission denied"


def test_the_apparmor_profile_matches_one_path_literally():
    assert r'profile nacre "/opt/a b/\[\*\]\"/nacre" ' in apparmor_profile('/opt/a b/[*]"/nacre')
