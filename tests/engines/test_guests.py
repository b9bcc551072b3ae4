"""The host's allow-list and quotas, on an engine and in a virtual machine."""

import contextlib

import pytest

from nacre.api import pb
from tests.engines import box
from tests.gateway.tenancy.conftest import Site, denied, policy, refused, status, toml
from tests.images.making import Registry, built, image


@pytest.fixture
def site(lab, tmp_path_factory):
    with contextlib.closing(Site(lab, tmp_path_factory)) as made:
        yield made


def test_an_engine_s_own_images_are_not_a_guest_s(lab, site, docker, tmp_path):
    site.owner.env |= docker.env
    settings = toml(driver="docker", image=box.BUSYBOX)
    site.serve(f'{settings}[host]\nports = [443]\n[quota]\nmemory = "8Gi"')
    guest = site.guest()
    (site.files / "note").write_text("the host's")
    guest.create("usual", policy=policy(read_only=["/bin", site.files]))
    assert guest.run_in("usual", "sh", "-c", f"echo ran; cat {site.files}/note").stdout == "ran\n"

    local = pb.SandboxTemplate(image=box.DEBIAN)
    refused("FAILED_PRECONDITION", guest.create, template=local)
    site.owner.create("own", template=local)
    with contextlib.closing(Registry(lab, tmp_path, "guests.example")) as registry:
        name = registry.push("public", "1", *image(built("busybox").read_bytes()))
        guest.create("public", template=pb.SandboxTemplate(image=name))
    assert guest.run_in("public", "true").returncode == 0


def test_an_engine_that_ignores_limits_starts_nothing_under_a_quota(site, rootless_podman):
    site.owner.env |= rootless_podman.env
    site.serve(toml(driver="podman", image=box.BUSYBOX) + '[quota]\nmemory = "8Gi"')
    site.owner.call(
        "LaunchSandbox",
        create={"name": "a", "workspace_scope": {"workspace": "default"}},
        wait=True,
    )
    phase, why = status(site.owner, "a")
    if (box.CGROUPS / "cgroup.controllers").exists():
        assert "cannot enforce" not in why.message
    else:
        assert phase == "ERROR" and "cannot enforce --memory" in why.message


def test_a_machine_has_only_the_listed_files(site):
    kernel = box.kernel("6.12") / "vmlinuz"
    site.owner.env |= {"NACRE_VM_EMULATE": "1", "NACRE_VM_KERNEL": str(kernel)}
    (data := site.files / "data").mkdir()
    for name in ("note", "headers"):
        (data / name).write_text(f"x-{name}: made-up")
    otlp = toml(endpoint="http://127.0.0.1:9", headers_file=data / "headers")
    site.serve(f"{toml(driver='vm')}[host]\n{toml(read_only=[data])}[otlp]\n{otlp}")
    guest = site.guest()
    assert "host.read_only" in denied(guest.create, policy=policy(read_only=[site.files]))
    guest.create("a", policy=policy(read_only=[data]))
    assert guest.run_in("a", "cat", data / "note", data / "headers").stdout == "x-note: made-up"
