"""The host's allow-list and quotas, on an engine and in a virtual machine."""

import contextlib
import tempfile
from pathlib import Path

import pytest

from nacre._api import pb
from tests.conformance import sites
from tests.engines import box
from tests.gateway.tenancy.conftest import Site, denied, policy, refused, toml
from tests.gateway.test_serve import serving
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


def test_an_engine_that_ignores_limits_starts_nothing_under_a_quota(lab, rootless_podman):
    folder, engine = Path(tempfile.mkdtemp(dir=box.folder())), rootless_podman
    with contextlib.closing(sites.Site(lab, folder, "podman", box.BUSYBOX, engine.uid)) as user:
        user.env |= engine.env
        (settings := folder / "gateway.toml").write_text('version = 1\n[quota]\nmemory = "8Gi"')
        user.own_files()
        serving(user, *user._as_owner, user.program, "gateway", "serve", "--config", settings)
        made = user.cli("sandbox", "create", *user.flags)
    ignores = not (box.CGROUPS / "cgroup.controllers").exists()
    assert ("cannot enforce --memory" in made.stderr and made.returncode != 0) == ignores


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
