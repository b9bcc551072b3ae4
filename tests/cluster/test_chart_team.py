"""The chart as a team would set it: the guide's values, PostgreSQL, OIDC, its own certificate and
key, sandboxes in a namespace apart, and a uid that the cluster assigns."""

import base64
import contextlib
import json
import os
import re

import httpx
import pytest
import yaml

from nacre._api import pb
from nacre._sdk.connection import Connection
from nacre.sdk import NacreError
from tests.cluster.images import TOP
from tests.cluster.release import Release, until
from tests.gateway import test_telemetry as telemetry
from tests.gateway.interceptors import service as interceptor
from tests.gateway.middleware import service as middleware
from tests.lab import HttpServer, Reply, oidc
from tests.lab.inside import rest
from tests.lab.postgres import PASSWORD, Postgres

pytestmark = pytest.mark.timeout(900)

UID = 1000680000


@contextlib.contextmanager
def assigning_uids(cluster, lab, *spaces):
    """As OpenShift's admission does: a pod that names a user or a volume's group is refused."""

    def admit(request):
        review = json.loads(request.body)
        asked = review.pop("request")
        ids = {"runAsUser": UID, "fsGroup": UID}
        patch = [{"op": "add", "path": f"/spec/securityContext/{n}", "value": UID} for n in ids]
        answer = {
            "uid": asked["uid"],
            "allowed": not any(f'"{name}"' in json.dumps(asked["object"]["spec"]) for name in ids),
            "patchType": "JSONPatch",
            "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
        }
        return Reply.json(review | {"response": answer})

    with HttpServer(lab, "chart-admission.example", admit) as server:
        names = {"key": "kubernetes.io/metadata.name", "values": [space.name for space in spaces]}
        pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        roots = base64.b64encode(lab.ca_file.read_bytes()).decode()
        hook = {
            "name": "uids.test.nacre.dev",
            "clientConfig": {"url": f"https://{server.address}", "caBundle": roots},
            "namespaceSelector": {"matchExpressions": [names | {"operator": "In"}]},
            "rules": [pods | {"operations": ["CREATE"]}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        kind, name = "MutatingWebhookConfiguration", spaces[0].name
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind}
        cluster.apply(head | {"metadata": {"name": name}, "webhooks": [hook]})
        try:
            yield
        finally:
            cluster.kubectl("delete", kind, name)


@pytest.fixture(scope="module")
def provider(lab):
    with contextlib.closing(oidc.Provider(lab)) as made:
        made.account("robot", [oidc.ADMIN])
        yield made


@pytest.fixture(scope="module")
def team(cluster, lab, provider, tmp_path_factory):
    with (
        contextlib.closing(Postgres(lab.host("chart-database.example", internal=True))) as postgres,
        cluster.namespace() as space,
        cluster.namespace() as sandboxes,
        assigning_uids(cluster, lab, space, sandboxes),
        contextlib.closing(Release(lab, tmp_path_factory.mktemp("team"), space, sandboxes)) as made,
    ):
        made.host = provider.gateway_host
        issued = lab.ca.issue_cert(made.host)
        issued.cert_chain_pems[0].write_to_path(made.work / "tls.crt")
        issued.private_key_pem.write_to_path(made.work / "tls.key")
        (made.work / "database-url").write_text(postgres.fresh() + "\n")
        key = f"--from-literal=key={base64.b64encode(os.urandom(32)).decode()}"
        space.kubectl("create", "secret", "generic", "own-key", key)
        secret = f"--from-literal=client-secret={oidc.SECRET}"
        space.kubectl("create", "secret", "generic", "nacre-console", secret)

        (text,) = re.findall(r"(?s)```yaml\n(.*?)```", (TOP / "docs/operating.md").read_text())
        for example, real in {
            "https://id.example.org": provider.issuer,
            "nacre.example.org": made.host,
            "nacre-sandboxes": sandboxes.name,
            "LoadBalancer": "NodePort",
        }.items():
            text = text.replace(example, real)
        values = yaml.safe_load(text) | {
            "image": cluster.nacre_image,
            "uid": "assigned",
            "key": {"secret": "own-key"},
            "files": {"ca.pem": lab.ca_file.read_text()},
            "env": {"SSL_CERT_FILE": "/etc/nacre/ca.pem"},
        }
        made.values(**values)
        made.follow("For a team")
        made.resolve()
        made.env["NACRE_OIDC_CLIENT_SECRET"] = oidc.SECRET
        login = ("--oidc-issuer", provider.issuer, "--oidc-client-id=robot")
        made.ok("gateway", "add", f"https://{made.host}:17670", *login)
        made.postgres = postgres
        yield made


@pytest.fixture(scope="module")
def boxes(team):
    team.follow("Single sign-on", {"nacre gateway add": "# ", "SUBJECT": "alice"})
    for name, workspace in (("one", "default"), ("two", "research")):
        team.create(name, "--workspace", workspace)
        team.inside(name, f"echo {name} >/tmp/note", "--workspace", workspace)
    return team.objects()


def assert_running(team, boxes):
    team.await_gateway()
    assert team.inside("one", "cat /tmp/note; id -u").split() == ["one", str(UID)]
    assert team.inside("two", "cat /tmp/note", "--workspace=research") == "two\n"
    assert team.space.kubectl("exec", "deploy/nacre", "--", "id", "-u").stdout == f"{UID}\n"
    assert team.objects() == boxes


def test_only_a_token_with_a_role_gets_in(team, provider, boxes, lab):
    def sandboxes(subject, *roles):
        token = provider.token(subject, roles)
        with Connection(url, token=token, workspace="research", environ=team.env) as caller:
            listed = caller.rpc.ListSandboxes(pb.ListSandboxesRequest(workspace_scope=caller.scope))
            return [sandbox.metadata.name for sandbox in listed.sandboxes]

    url = f"https://{team.host}:17670"
    assert "robot" in team.ok("whoami")
    assert sandboxes("alice", oidc.USER) == ["two"]
    for stranger in (("alice",), ("bob", oidc.USER)):
        with pytest.raises(NacreError, match=r"role|member"):
            sandboxes(*stranger)


def test_the_console_and_the_metrics_are_served(team, provider):
    with provider.browser() as page:
        page.base_url = page.headers["origin"] = provider.console_url
        begun = page.post("/api/begin", json={}).json()
        provider.account("alice", [oidc.USER])
        returned = httpx.URL(provider.sign_in(begun["url"], "alice")).params
        page.post("/api/login", json={n: returned[n] for n in ("code", "state")}).raise_for_status()
    assert "nacre_build_info" in monitored(team, "/metrics")


def monitored(team, path):
    address = team.space.get("service", "nacre-monitor")["spec"]["clusterIP"]
    return httpx.get(f"http://{address}:9090{path}", trust_env=False, timeout=60).text


def test_the_gateway_keeps_nothing_on_a_disk_and_has_no_rights_beside_its_secrets(team, boxes):
    assert not team.space.get("persistentvolumeclaims")
    who = f"--as=system:serviceaccount:{team.space.name}:nacre"
    for space, answer in ((team.space, "no\n"), (team.sandboxes, "yes\n")):
        assert space.kubectl("auth", "can-i", "create", "pods", who, check=False).stdout == answer
    assert PASSWORD not in team.log() + team.space.helm("get", "all", "nacre").stdout


def test_a_killed_gateway_finds_every_sandbox(team, boxes):
    team.kill_gateway()
    assert_running(team, boxes)


def test_a_moved_gateway_finds_every_sandbox(team, boxes):
    before = team.gateway_pod()
    team.space.kubectl("delete", "pod", before["metadata"]["name"], "--force", "--grace-period=0")
    until(lambda: team.space.get("pods"))
    assert_running(team, boxes)
    assert team.gateway_pod()["status"]["podIP"] != before["status"]["podIP"]


def test_the_gateway_is_not_ready_without_its_database(team, boxes):
    team.postgres.crash()
    team.space.kubectl("wait", "--for=condition=Ready=false", "pod", "--all", "--timeout=300s")
    team.postgres.start()
    assert_running(team, boxes)


def test_deleting_the_sandboxes_leaves_nothing(team, boxes):
    team.ok("sandbox", "delete", "one")
    team.ok("sandbox", "delete", "two", "--workspace=research")
    team.await_objects({})


def test_an_interceptor_middleware_a_collector_and_a_quota_are_set_by_values(
    team, lab, serve, request
):
    team.folder_of_state = team.folder  # where the middleware service looks for the keys
    (team.folder / "jwks.json").write_text(monitored(team, "/.well-known/jwks.json"))
    guard = middleware.Service(lab, team, guard=middleware.manifest(middleware.REQUESTS))
    request.addfinalizer(guard.close)
    guard.on_request = lambda asked: (
        middleware.ALLOW | {"body": asked.body.upper(), "has_body": True}
    )
    bound = interceptor.manifest(interceptor.binding("CreateSandbox", "validate"))
    rules = interceptor.Service(place := f"{lab.host('chart-rules.example')}:50051", bound)
    request.addfinalizer(rules.close)
    rules.on("CreateSandbox", "validate", lambda asked: {"allowed": asked.content["name"] != "bad"})
    serve("chart-collector.example", collector := telemetry.Collector())
    headers = f"--from-literal=headers=authorization: {telemetry.SECRET}"
    team.space.kubectl("create", "secret", "generic", "collector", headers)

    values = yaml.safe_load((team.work / "values.yaml").read_text())
    values["secrets"].append("collector")
    values["settings"] |= yaml.safe_load(f"""
        quota: {{sandboxes: 1}}
        interceptors:
          - name: rules
            grpc_endpoint: http://{place}
            allow_insecure_transport: true
            timeout: 30s
        middleware:
          - name: guard
            grpc_endpoint: https://{middleware.HOST}:{middleware.PORT}
            tls_ca_cert_path: /etc/nacre/ca.pem
            timeout: 30s
        otlp:
          endpoint: https://chart-collector.example/otlp/
          protocol: http/protobuf
          ca: /etc/nacre/ca.pem
          headers_file: /etc/secrets/collector/headers
    """)
    team.install(**values)
    team.await_gateway()

    server = serve("chart-docs.example")
    rule = {"binaries": [{"path": "/usr/bin/curl"}], "endpoints": [rest(server.name, port=443)]}
    entry = {"middleware": "guard", "endpoints": {"include": [server.name]}}
    policy = {"version": 1, "network_policies": {"a": rule}, "network_middlewares": {"a": entry}}
    assert "interceptor" in team.cli("sandbox", "create", "--name=bad", "--detach").stderr
    team.create("good", "--policy", team.policy(policy))
    assert "quota" in team.cli("sandbox", "create", "--name=more", "--detach").stderr
    team.inside("good", f"curl -fsS -d word {server.url}")
    assert server.requests[0].body == b"WORD"
    until(lambda: collector.events(server.name) and collector.named("sandbox.start"))
