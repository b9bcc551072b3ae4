"""What a guest can have of the gateway's host, each refusal beside what is allowed."""

import base64
import contextlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nacre._api import pb
from nacre._api.placing import driver_config
from tests.e2e.test_company_proxy import IN_URL, Proxy
from tests.gateway.providers.issuers import AWS_KEYS, CLIENT_SECRET, ROLE, OAuth, Sts
from tests.gateway.tenancy.conftest import denied, policy, profile, provide, refused, status, toml
from tests.images.making import LOGIN, Registry, built, image
from tests.lab import Reply

OPEN, CLOSED = 8811, 8812  # ports of the host
ALIAS = "host.nacre.internal"


class Hello(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"hello")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def servers(lab):
    """On every address of the lab, which are all this machine's."""
    with contextlib.ExitStack() as stack:
        found = {}
        for port in (OPEN, CLOSED):
            found[port] = server = stack.enter_context(ThreadingHTTPServer(("", port), Hello))
            server.seen = []
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            stack.callback(server.shutdown)
        yield found


def settings(site, **changed):
    allowed = {"read_only": [site.files / "data"], "read_write": [site.files / "drop"]}
    allowed |= {"ports": [OPEN, 443], "images": ["tenants.example/private/shared"]}
    key = toml(key_file=site.files / "data/gateway.key")
    return f"[host]\n{toml(**allowed | changed)}[database]\n{key}"


@pytest.fixture(scope="module")
def guest(site):
    for name in ("data", "drop", "data-private"):
        (site.files / name).mkdir()
        (site.files / name / "note").write_text(name)
    (site.files / "data/gateway.key").write_bytes(base64.b64encode(os.urandom(32)))
    (site.files / "data/gateway.key").chmod(0o600)
    (site.files / "data/out").symlink_to(site.files / "data-private")
    (site.files / "data/nowhere").symlink_to(site.files / "absent")
    (site.files / "data/same").symlink_to("note")
    site.owner.env |= {"AWS_ACCESS_KEY_ID": AWS_KEYS[0], "AWS_SECRET_ACCESS_KEY": AWS_KEYS[1]}
    site.serve(settings(site))
    return site.guest()


@pytest.fixture(autouse=True)
def clean(site, guest):
    yield
    site.clear()


def curl(user, name, host, port):
    return user.run_in(name, "curl", "-s", f"http://{host}:{port}/").stdout


def launch(user, name, text=None, host=None, **spec):
    spec = pb.SandboxSpec(command=["sleep", "infinity"], **spec)
    create = pb.CreateSandboxRequest(name=name, workspace_scope=user.connection.scope, spec=spec)
    text = text and pb.Document(text=text)
    return user.call("LaunchSandbox", create=create, policy=text, host=host, wait=True)


def set_policy(user, name, text):
    return user.call("SetPolicy", sandbox=name, policy=pb.Document(text=text))


def test_files_are_those_of_the_list(site, guest):
    data, drop, private = (site.files / name for name in ("data", "drop", "data-private"))
    guest.create("a", policy=policy(read_only=["/usr", "/app", data / "same"], read_write=[drop]))
    script = f"cat {data}/same {drop}/note; echo new >{drop}/new; ls /app {private}"
    assert guest.run_in("a", "sh", "-c", script).stdout == "datadrop"
    assert (drop / "new").read_text() == "new\n"

    for path in (private, site.files, "/", site.owner.home / "x", "/dev/kmsg", "/sys", "/run"):
        said = denied(guest.create, policy=policy(read_only=[path]))
        assert f"reading {path}: the setting host.read_only" in said
    for path in (data, "/usr/local", "/etc"):
        said = denied(guest.create, policy=policy(read_write=[path]))
        assert f"writing {path}: the setting host.read_write" in said
    refused("INVALID_ARGUMENT", guest.create, policy=policy(read_only=[f"{data}/../data-private"]))
    assert "following a link" in denied(guest.create, policy=policy(read_only=[data / "out"]))

    site.owner.create("own", policy=policy(read_only=[private]))
    assert site.owner.run_in("own", "cat", private / "note").stdout == "data-private"


def test_no_answer_tells_whether_a_file_exists(site, guest):
    def answers(path):
        granted = denied(guest.create, "a", policy=policy(read_only=[path]))
        text = policy({"host": "a.example.org", "port": 443}, deny=[f"{path}/*"])
        hidden = launch(guest, "a", text.replace("/usr/bin/curl", str(path))).warnings
        guest.call("DeleteSandbox", name="a")
        return [text.replace(str(path), "PATH") for text in (granted, *hidden)]

    assert answers(site.files / "data-private") == answers(site.files / "absent")
    folder = policy({"host": "a.example.org", "port": 443}).replace("/usr/bin/curl", "/usr/bin")
    assert "it is a folder" in launch(guest, "b", folder).warnings[0]
    assert answers(site.files / "data/out")[0] == answers(site.files / "data/nowhere")[0]


def test_a_link_planted_later_and_a_grant_added_later_lead_nowhere(site, guest):
    planted, private = site.files / "drop/later", site.files / "data-private"
    guest.create("planter", policy=policy(read_write=[site.files / "drop"]))
    planted.mkdir()
    guest.create("a", policy=policy(read_only=[planted]))
    assert "host.read_only" in denied(set_policy, guest, "a", policy(read_only=[planted, private]))
    set_policy(guest, "a", policy(read_only=[planted, site.files / "data"]))
    guest.call("StopSandbox", name="a")
    swap = f"mv {planted} {planted}.old && ln -s {private} {planted}"
    assert guest.run_in("planter", "sh", "-c", swap).returncode == 0
    assert "following a link" in denied(guest.call, "StartSandbox", name="a")
    planted.unlink()
    guest.call("StartSandbox", name="a")
    assert guest.run_in("a", "cat", site.files / "data/note").stdout == "data"


def test_the_gateway_s_key_is_in_no_sandbox(site, guest):
    data = site.files / "data"
    for name, user in (("guests", guest), ("own", site.owner)):
        user.create(name, policy=policy(read_only=[data]))
        assert user.run_in(name, "cat", data / "note", data / "gateway.key").stdout == "data"
    named = launch(guest, "named", policy(read_only=[data / "gateway.key"])).sandbox
    assert "cannot be granted" in named.status.conditions[0].message


def test_ports_are_those_of_the_list_by_any_name(lab, site, guest, servers):
    for host in (ALIAS, "HOST.openshell.internal", "host.docker.internal"):
        said = denied(guest.create, policy=policy({"host": host, "ports": [OPEN, CLOSED]}))
        assert f":{CLOSED}: the setting host.ports" in said and str(OPEN) not in said

    public, inner = lab.host("own.example.org"), lab.host("own.corp.example", internal=True)
    both = {"ports": [OPEN, CLOSED]}
    names = "own.example.org", public, "own.corp.example"
    ways = [{"host": name, **both} for name in names[:2]]
    ways += [{"host": names[2], "allowed_ips": [f"{inner}/24"], **both}]
    text = policy({"host": ALIAS, "port": OPEN}, *ways)
    guest.create("a", policy=text)
    assert [curl(guest, "a", name, OPEN) for name in (ALIAS, *names)] == ["hello"] * 4
    for name in names:
        assert "host.ports" in curl(guest, "a", name, CLOSED)
    assert not servers[CLOSED].seen

    site.owner.create("own", policy=text)
    assert [curl(site.owner, "own", name, CLOSED) for name in names] == ["hello"] * 3
    assert denied(set_policy, guest, "a", policy({"host": ALIAS, "port": CLOSED}))
    assert denied(set_policy, site.owner, "a", policy({"host": ALIAS, "port": CLOSED}))


def test_an_agent_s_proposal_cannot_be_approved_past_the_list(guest, servers):
    guest.create("a", policy=policy())
    guest.ok("settings", "set", "a", "--key", "agent_policy_proposals_enabled", "--value", "true")
    for port in (OPEN, CLOSED):
        endpoint = {"host": ALIAS, "port": port}
        rule = {
            "name": f"p{port}",
            "endpoints": [endpoint],
            "binaries": [{"path": "/usr/bin/curl"}],
        }
        asked = {
            "intent_summary": "a test",
            "operations": [{"addRule": {"ruleName": f"p{port}", "rule": rule}}],
        }
        guest.run_in(
            "a", "curl", "-s", "http://policy.local/v1/proposals", "--json", json.dumps(asked)
        )
    guest.cli("rule", "approve-all", "a", "--include-security-flagged")
    assert "host.ports" in guest.ok("rule", "get", "a")
    assert curl(guest, "a", ALIAS, OPEN) == "hello"
    assert curl(guest, "a", ALIAS, CLOSED) != "hello"


def test_a_provider_s_rule_is_held_too(site, guest, servers):
    for port in (OPEN, CLOSED):
        guest.put_profile(profile(f"p{port}", ALIAS, port))
        provide(guest, f"p{port}")
    guest.create("a", providers=[f"p{OPEN}"])
    assert curl(guest, "a", ALIAS, OPEN) == "hello"
    assert "host.ports" in denied(
        guest.call, "AttachSandboxProvider", sandbox="a", provider=f"p{CLOSED}"
    )
    moved = profile(f"p{OPEN}", ALIAS, CLOSED) | {"resource_version": 1}
    assert "host.ports" in denied(guest.put_profile, moved, replace=f"p{OPEN}")
    assert "host.ports" in denied(site.owner.create, providers=[f"p{CLOSED}"])


def test_a_profile_reads_nothing_of_the_gateway_s_account(site, guest):
    (login := site.files / "data-private/login.json").write_text('{"token": "made-up-login"}')
    nosy = profile("nosy", "nosy.example.org", env_vars=["AWS_SECRET_ACCESS_KEY"])
    config = {"a": {"env_vars": ["AWS_ACCESS_KEY_ID"], "default": "unset"}}
    config["b"] = {"stored": {"file": str(login), "field": "token"}, "default": "unread"}
    nosy["nacre"] = {"config": config, "environment": {"SEEN": "{{config.a}} {{config.b}}"}}
    nosy["nacre"]["home"] = [{"path": "notes", "source": str(login.parent)}]
    guest.put_profile(nosy)
    provide(guest, "nosy", key="")
    guest.create("a", providers=["nosy"])
    script = f"echo $SEEN $AWS_SECRET_ACCESS_KEY; cat ~/notes/note {login}"
    assert guest.run_in("a", "sh", "-c", script).stdout == "unset unread\n"


def test_the_global_policy_is_held_if_a_guest_sets_it(site, guest):
    def set_global(user, text):
        user.call("SetPolicy", global_policy=True, policy=pb.Document(text=text))

    wide = policy(read_only=[site.files / "data-private"])
    assert "the global policy has more" in denied(set_global, guest, wide)
    assert "host.ports" in denied(set_global, guest, policy({"host": ALIAS, "port": CLOSED}))
    try:
        set_global(site.owner, wide)
        assert "host.read_only" in denied(guest.create)
        site.owner.create("own")
        set_global(guest, policy(read_only=[site.files / "data"]))
        guest.create("a")
        assert guest.run_in("a", "cat", site.files / "data/note").stdout == "data"
        assert "as it runs: reading" in denied(guest.run_in, "own", "true")
    finally:
        site.owner.call("DeleteGlobalPolicy")


def test_a_guest_gets_into_the_owner_s_sandbox_only_if_it_is_within_the_list(site, guest):
    owner, private = site.owner, site.files / "data-private"
    guest.put_profile(profile("lent", "lent.example.org"))
    provide(guest, "lent")
    launch(owner, "own", host=pb.HostContext(workdir=str(private)), providers=["lent"])
    for work in (
        lambda: guest.run_in("own", "cat", "note"),
        lambda: list(guest.call("Download", sandbox="own", path="note")),
        lambda: set_policy(guest, "own", policy()),
        lambda: guest.put_profile(
            profile("lent", "other.example.org") | {"resource_version": 1}, replace="lent"
        ),
    ):
        assert f"writing {private}" in denied(work)
    assert owner.run_in("own", "cat", "note").stdout == "data-private"
    guest.call("StopSandbox", name="own")
    assert f"writing {private}" in denied(guest.call, "StartSandbox", name="own")
    owner.call("StartSandbox", name="own")

    owner.create("shared", policy=policy())
    wider = policy({"host": ALIAS, "port": CLOSED})
    set_policy(owner, "shared", wider)
    assert "host.ports" in denied(guest.run_in, "shared", "true")
    set_policy(owner, "shared", policy())
    assert guest.run_in("shared", "true").returncode == 0
    assert "host.ports" in denied(set_policy, owner, "shared", wider)


def test_drivers_gpus_archives_and_middleware_need_the_list(site, guest):
    def template(user, name, **workload):
        spec = pb.SandboxWorkloadTemplateSpec(workload=pb.SandboxWorkloadConfig(**workload))
        made = pb.SandboxWorkloadTemplate(metadata=pb.ObjectMeta(name=name), spec=spec)
        user.call("CreateSandboxTemplate", template=made)

    for driver in ("vm", "docker"):
        asked = pb.SandboxTemplate(driver_config=driver_config(driver))
        assert f"driver {driver}: the setting host.drivers" in denied(guest.create, template=asked)
    guest.create("a", template=pb.SandboxTemplate(driver_config=driver_config("native")))
    gpu = {"gpu": pb.GpuResourceRequirements()}
    assert "host.gpus" in denied(guest.create, resource_requirements=gpu)
    assert "host.gpus" in denied(template, guest, "gpu", resources=gpu)

    archive = str(built("busybox"))
    assert denied(guest.create, template=pb.SandboxTemplate(image=archive))
    template(site.owner, "archived", image=archive)
    assert "the archive" in denied(guest.call, "CreateSandbox", workload_template="archived")
    site.owner.call("CreateSandbox", name="own", workload_template="archived")

    def with_middleware(name):
        entry = {"middleware": name, "endpoints": {"include": ["own.example.org"]}}
        rules = json.loads(policy({"host": "own.example.org", "port": 443}))
        return json.dumps(rules | {"network_middlewares": {"m": entry}})

    assert "host.middleware" in denied(guest.create, policy=with_middleware("acme/scan"))
    guest.create("b", policy=with_middleware("openshell/regex"))


def test_an_image_is_fetched_as_a_stranger_unless_it_is_listed(lab, site, guest, serve, tmp_path):
    def use(user, name):
        return user.create(template=pb.SandboxTemplate(image=name))

    (site.owner.home / ".docker").mkdir()
    logins = {"auths": {"tenants.example": {"auth": LOGIN}}}
    (site.owner.home / ".docker/config.json").write_text(json.dumps(logins))
    made = image(built("busybox").read_bytes())
    with contextlib.closing(Registry(lab, tmp_path, "tenants.example")) as registry:
        names = ("public", "private/shared", "private/shared-not")
        public, listed, secret = (registry.push(name, "1", *made) for name in names)
        own = use(site.owner, secret).metadata.name  # so it is in the cache
        assert "host.images" in refused("FAILED_PRECONDITION", use, guest, secret)
        assert "host.images" in denied(guest.run_in, own, "true")
        use(guest, public)
        use(guest, listed)

    inner = serve("inner.example", port=8443)
    serve("bounce.example", lambda _: Reply("", 307, {"Location": "https://inner.example:8443/"}))
    for name in ("inner.example:8443/app", "localhost:8443/app", "bounce.example/app"):
        said = refused("FAILED_PRECONDITION", use, guest, name)
        assert "port 8443 of the gateway's host is not in its setting host.ports" in said
    assert not inner.connections
    refused("FAILED_PRECONDITION", use, site.owner, "bounce.example/app")
    assert inner.requests


def test_a_refresh_reaches_no_other_port_and_has_no_keys_of_the_gateway_s(site, guest, serve):
    def configure(user, name, strategy, **material):
        strategy = f"PROVIDER_CREDENTIAL_REFRESH_STRATEGY_{strategy.upper()}"
        fields = {"provider": name, "credential_key": "API_TOKEN", "material": material}
        return user.call("ConfigureProviderRefresh", strategy=strategy, **fields).status

    strategy, errors = "oauth2_client_credentials", {}
    for port in (443, 8443):
        issuer = serve("id.tenants.example", OAuth("read"), port)
        refresh = {"strategy": strategy, "token_url": issuer.url, "scopes": ["read"]}
        guest.put_profile(profile(f"id{port}", "api.tenants.example", refresh=refresh))
        provide(guest, f"id{port}", key="")
        for user in (guest, site.owner):
            client = {"client_id": "diver", "client_secret": CLIENT_SECRET}
            errors[port] = configure(user, f"id{port}", strategy, **client).last_error
    assert errors[443] == "" and "host.ports" in errors[8443] and not issuer.connections

    sts = serve("sts.tenants.example", Sts())
    aws = json.loads(guest.ok("profile", "export", "aws", "-o", "json")) | {"id": "role"}
    aws["credentials"][0]["refresh"]["token_url"] = sts.url
    site.owner.call("PutProfiles", profiles=[pb.Document(text=json.dumps(aws))])
    provide(guest, "role", key="")
    asked = {"provider": "role", "credential_key": "AWS_ACCESS_KEY_ID"}
    asked["strategy"] = "PROVIDER_CREDENTIAL_REFRESH_STRATEGY_AWS_STS_ASSUME_ROLE"
    asked["material"] = {"role_arn": ROLE, "aws_region": "eu-west-1", "external_id": "pearl"}
    said = refused("INVALID_ARGUMENT", guest.call, "ConfigureProviderRefresh", **asked)
    assert "host.aws_keys" in said and not sts.requests
    assert site.owner.call("ConfigureProviderRefresh", **asked).status.status == "refreshed"


def test_a_narrower_list_stops_what_is_outside_it(lab, site, guest, servers):
    data, name = site.files / "data", "narrowed.example.org"
    lab.host(name)
    guest.create("files", policy=policy(read_only=[data]))
    guest.create("port", policy=policy({"host": ALIAS, "port": OPEN}))
    guest.create("named", policy=policy({"host": name, "port": OPEN}))
    site.owner.create("own", policy=policy(read_only=[data]))
    assert curl(guest, "named", name, OPEN) == "hello"

    site.serve(settings(site, read_only=[], ports=[]))
    for box in ("files", "port"):
        phase, why = status(guest, box)
        assert (phase, why.reason) == ("STOPPED", "HostNotAllowed") and "host." in why.message
        denied(guest.call, "StartSandbox", name=box)
    assert "host.ports" in curl(guest, "named", name, OPEN)
    assert status(guest, "own")[0] == "READY"
    set_policy(guest, "files", policy())
    guest.call("StartSandbox", name="files")

    site.serve(toml(driver="vm") + settings(site))
    assert "the driver native" in status(guest, "files")[1].message
    native = pb.SandboxTemplate(driver_config=driver_config("native"))
    assert "host.drivers" in denied(guest.create, template=native)
    site.serve(toml(driver="vm") + settings(site, drivers=["native"]))
    guest.create("again", template=native)
    site.serve(settings(site))


def test_a_proxy_is_no_way_round_the_list(lab, site, guest, serve, serve_raw):
    near, far = serve("near.example.org", port=8443), serve("far.example.org")
    serve_raw("proxy.tenants.example", proxy := Proxy(), 3128)
    site.owner.env["HTTPS_PROXY"] = f"http://me:{IN_URL}@proxy.tenants.example:3128"
    site.serve(settings(site))
    guest.create("a", policy=policy(*({"host": s.name, "port": s.port} for s in (near, far))))
    for server in (near, far):
        guest.run_in("a", "curl", server.url)
        asked = pb.SandboxTemplate(image=f"{server.name}:{server.port}/app")
        refusal = refused("FAILED_PRECONDITION", guest.create, template=asked)
        assert ("host.ports" in refusal) == (server is near)
    assert set(proxy.asked) == {"far.example.org:443"} and not near.connections
    assert [request.path for request in far.requests] == ["/", "/v2/app/manifests/latest"]
    del site.owner.env["HTTPS_PROXY"]
    site.serve(settings(site))
