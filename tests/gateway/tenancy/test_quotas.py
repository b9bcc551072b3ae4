"""Quotas, and that two workspaces share nothing by name."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from nacre._api import pb
from nacre._sdk.errors import NacreError
from tests.gateway.providers.issuers import CLIENT_SECRET, OAuth
from tests.gateway.tenancy.conftest import profile, provide, refused, status
from tests.lab.gateway import eventually

SETTINGS = """
[host]
ports = [443]
[quota]
sandboxes = 4
running = 2
gpus = 0
[quota.workspaces.small]
providers = 1
profiles = 1
templates = 1
[quota.workspaces.sized]
running = 9
cpu = 2.5
memory = "1Gi"
default_memory = "256Mi"
"""
exhausted = functools.partial(refused, "RESOURCE_EXHAUSTED")


@pytest.fixture(scope="module")
def guest(site):
    site.serve(SETTINGS)
    return site.guest()


@pytest.fixture(scope="module")
def small(site, guest):
    return site.guest("small")


@pytest.fixture(autouse=True)
def clean(site, guest):
    yield
    site.clear()


def use(user):
    return {u.resource: (u.used, u.limit) for u in user.call("GetQuota").uses}


def at_once(*works):
    def code(work):
        try:
            work()
        except NacreError as error:
            return error.code
        return "OK"

    with ThreadPoolExecutor(len(works)) as threads:
        return sorted(threads.map(code, works))


def template(user, name, **environment):
    spec = {"workload": {"environment": environment}}
    user.call("CreateSandboxTemplate", template={"metadata": {"name": name}, "spec": spec})


def test_creates_and_starts_at_once_get_only_what_is_left(site, guest, small):
    assert use(guest)["running"] == ("0", "2")
    codes = at_once(*[guest.create] * 5)
    assert codes == ["OK"] * 2 + ["RESOURCE_EXHAUSTED"] * 3
    assert "workspace 'default' uses 2 of 2 in quota.running" in exhausted(site.owner.create)
    small.create("elsewhere")

    def stop_all():
        names = [box.metadata.name for box in guest.call("ListSandboxes").sandboxes]
        return [guest.call("StopSandbox", name=name).sandbox.metadata.name for name in names]

    stop_all()
    guest.create(), guest.create()
    names = stop_all()
    assert "uses 4 of 4 in quota.sandboxes" in exhausted(guest.create)
    codes = at_once(*(functools.partial(guest.call, "StartSandbox", name=name) for name in names))
    assert codes == ["OK"] * 2 + ["RESOURCE_EXHAUSTED"] * 2
    assert sorted(status(guest, name)[0] for name in names) == ["READY"] * 2 + ["STOPPED"] * 2
    assert "running: 2 of 2" in " ".join(guest.ok("workspace", "get", "default").split())


def test_no_image_is_fetched_for_a_sandbox_past_the_quota(site):
    def fetch():
        create = {"workspace_scope": site.owner.connection.scope, "spec": {"template": absent}}
        list(site.owner.connection.rpc.FetchImage(pb.FetchImageRequest(launch={"create": create})))

    absent = {"image": f"{site.files}/absent.tar"}
    assert "absent.tar" in refused("FAILED_PRECONDITION", fetch)
    site.owner.create(), site.owner.create()
    assert "quota.running" in exhausted(fetch)
    assert "quota.running" in exhausted(site.owner.create, template=absent)


def test_subagents_restarts_and_gpus_count(site, guest):
    def child(name):
        create = pb.CreateSandboxRequest(name=name, workspace_scope=guest.connection.scope)
        guest.call("LaunchSandbox", create=create, parent="parent", wait=True)

    gpu = {"gpu": pb.GpuResourceRequirements()}
    assert "uses 0 of 0 in quota.gpus" in exhausted(site.owner.create, resource_requirements=gpu)
    guest.create("parent")
    spec = {"command": ["false"], "restart_policy": "SANDBOX_RESTART_POLICY_ALWAYS"}
    guest.call("CreateSandbox", name="looping", spec=spec)
    eventually(lambda: guest.call("GetSandbox", name="looping").sandbox.status.restart_count)
    assert "quota.running" in exhausted(child, "child")
    guest.call("StopSandbox", name="looping")
    child("child")
    exhausted(guest.call, "StartSandbox", name="looping")


def test_cpu_and_memory_are_enforced_and_counted_or_the_sandbox_does_not_start(site, guest):
    def launch(user, name, **limits):
        spec = pb.SandboxSpec(command=["sleep", "infinity"])
        spec.template.resources.update({"limits": limits} if limits else {})
        create = pb.CreateSandboxRequest(
            name=name, workspace_scope=user.connection.scope, spec=spec
        )
        return user.call("LaunchSandbox", create=create, wait=True)

    sized = site.guest("sized")
    assert "uses 0 of 2.5 in quota.cpu, and this needs 3" in exhausted(launch, sized, "a", cpu="3")
    assert "of 1Gi in quota.memory" in exhausted(launch, sized, "a", memory="1025Mi")
    unenforced = "not enforced" in "".join(launch(guest, "a", cpu="1", memory="256Mi").warnings)
    limits = launch(sized, "a").sandbox.spec.template.resources["limits"]
    assert dict(limits) == {"cpu": "1", "memory": "256Mi"}
    phase, why = status(sized, "a")
    if unenforced:  # as for a user who may make no cgroup
        assert phase == "ERROR" and "quota" in why.message
        return
    assert phase == "READY"
    assert (use(sized)["cpu"], use(sized)["memory"]) == (("1", "2.5"), ("256Mi", "1Gi"))
    assert "uses 1 of 2.5" in exhausted(launch, sized, "b", cpu="1501m")
    launch(sized, "b", cpu="1500m")


def test_two_workspaces_share_nothing_by_name(site, guest, small, serve):
    pair, servers, issuers = {"default": guest, "small": small}, {}, {}
    for name, user in pair.items():
        servers[name], issuers[name] = serve(f"{name}.example.org"), OAuth("read")
        refresh = {"strategy": "oauth2_client_credentials", "scopes": ["read"]}
        refresh["token_url"] = serve(f"id.{name}.example.org", issuers[name]).url
        user.put_profile(profile("api", servers[name].name, refresh=refresh))
        provide(user, "api", f"made-up-{name}", profile_workspace=name)
        template(user, "base", WHERE=name)
        user.call(
            "CreateSandbox", name="box", workload_template="base", spec={"providers": ["api"]}
        )

    def sent(name, to=None):
        server = servers[to or name]
        before = len(server.requests)
        script = f'curl -s -H "Authorization: Bearer $API_TOKEN" {server.url}/$WHERE'
        pair[name].run_in("box", "sh", "-c", script)
        return [(r.path, r.headers["Authorization"]) for r in server.requests[before:]]

    assert sent("default") == [("/default", "Bearer made-up-default")]
    assert sent("small") == [("/small", "Bearer made-up-small")]
    words = "provider refresh configure api --credential-key API_TOKEN --material client_id=diver"
    secret = f"--material=client_secret={CLIENT_SECRET}"
    small.ok(*words.split(), secret, "--strategy", "oauth2-client-credentials")
    assert sent("small") == [("/small", "Bearer made-up-access-1")]
    assert not guest.call("GetProviderRefreshStatus", provider="api").credentials
    assert sent("default") == [("/default", "Bearer made-up-default")]
    assert not sent("default", to="small") and not issuers["default"].issued

    assert refused("UNIMPLEMENTED", provide, small, "api", profile_workspace="default")
    for listing, name in (("provider list", "api"), ("sandbox template list", "base")):
        found = guest.ok(*listing.split(), "--all-workspaces", "--names").split()
        assert found == [f"default/{name}", f"small/{name}"]
        assert guest.ok(*listing.split(), "--workspace", "small", "--names").split() == [name]

    assert "uses 1 of 1 in quota.templates" in exhausted(template, small, "second")
    assert "quota.profiles" in exhausted(small.put_profile, profile("second", "b.example.org"))
    assert "quota.providers" in exhausted(provide, small, "github")
    template(guest, "second")

    site.clear()
    for kind in ("provider", "profile"):
        small.ok(kind, "delete", "api")
    assert guest.call("GetProvider", name="api").provider.type == "api"


def test_a_workspace_s_profile_hides_the_platform_s_only_there(guest, small, serve, tmp_path):
    real, other = serve("real.example.org"), serve("other.example.org")
    (file := tmp_path / "p.json").write_text(json.dumps(profile("common", real.name)))
    guest.ok("profile", "import", "--global", "-f", file)
    provide(guest, "common", profile_workspace="default")
    words = "provider create --name common --type common --credential API_TOKEN=made-up-key"
    small.ok(*words.split(), "--global-profile")
    small.put_profile(profile("common", other.name))

    for user, scope in ((guest, "platform"), (small, "workspace")):
        assert user.call("GetProviderProfile", id="common").profile.scope == scope
        user.create("box", providers=["common"])
        for server in (real, other):
            user.run_in(
                "box", "sh", "-c", f'curl -H "Authorization: Bearer $API_TOKEN" {server.url}'
            )
    assert [r.headers["Authorization"] for r in real.requests] == ["Bearer made-up-key"] * 2
    assert not other.requests
    assert "add --global" in refused(
        "FAILED_PRECONDITION", guest.call, "DeleteProviderProfile", id="common"
    )


def test_a_lower_quota_destroys_nothing(site, guest):
    guest.create("a"), guest.create("b")
    guest.put_profile(profile("kept", "a.example.org"))
    site.serve("[quota]\nrunning = 1\nprofiles = 0")
    assert [status(guest, name)[0] for name in "ab"] == ["READY"] * 2
    assert use(guest)["running"] == ("2", "1")
    guest.put_profile(profile("kept", "b.example.org") | {"resource_version": 1}, replace="kept")
    guest.call("StopSandbox", name="a")
    exhausted(guest.call, "StartSandbox", name="a")
    guest.call("StopSandbox", name="b")
    guest.call("StartSandbox", name="a")
    site.serve(SETTINGS)
